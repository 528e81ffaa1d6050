//! Installing the usbpci firmware by way of a trial boot, so that a build that hangs does not stay.
//!
//! [`Trial`] lists the steps, and `firmware/trial.h` has the firmware's side.

use super::Image;
use super::ram::mailbox::PASSED_TRIAL_ADDRESS;
use crate::asm24::protocol::extensions;
use crate::asm24::{Bank, Bridge, LinkState, Options};
use crate::pci::Address;
use crate::usb::{DeviceInfo, Port, Transport};
use crate::{Error, ErrorKind, Layer, Result};

// The header that firmware/header.asm lays out, after the jump at address 0. The *fuse* is
// `INTACT_FUSE` in a trial image, and zeros in a permanent one.
const HEADER_VERSION: usize = 3;
const FUSE: std::ops::Range<usize> = 4..8;
const NAME: std::ops::Range<usize> = 8..30;
const NAME_PREFIX: &str = "custom usbpci ";
const INTACT_FUSE: &[u8] = b"TRY!";

const ASMEDIA: u32 = 0x1b21;
/// The start of the SRAM that also appears in XDATA, and so can be read back.
const FRONT_PAGE: usize = 4096;
/// RAM that no firmware uses.
const SPARE_XDATA: u16 = 0x5000;

/// The two images by which a build of the usbpci firmware is installed with a way back.
///
/// 1. Flash the build. The plan [`is_trial`](super::Plan::is_trial): it writes the
///    [`trial_image`](Self::trial_image), and leaves the flash unprotected. Start that by a power
///    cycle or by [`Flasher::start_trial`](super::Flasher::start_trial). Its first act is to void
///    its own copy in flash, so that the next power cycle ends in the ROM.
/// 2. Once it [`is_running`](Self::is_running), run the [`self_test`](Self::self_test).
/// 3. Flash the build again. Only now is the [`permanent_image`](Self::permanent_image) written.
#[derive(Clone, Debug)]
pub struct Trial {
    trial: Image,
    permanent: Image,
    name: String,
}

impl Trial {
    /// `None` unless `image` is a build of the usbpci firmware, in either form.
    pub fn of(image: &Image) -> Option<Self> {
        let body = image.body();
        let name = str::from_utf8(body.get(NAME)?).ok()?;
        if body[HEADER_VERSION] != 1 || !name.starts_with(NAME_PREFIX) {
            return None;
        }
        let with_fuse = |fuse: &[u8]| {
            Image::pack(&[&body[..FUSE.start], fuse, &body[FUSE.end..]].concat()).ok()
        };
        let (trial, permanent) = (with_fuse(INTACT_FUSE)?, with_fuse(&[0; 4])?);
        Some(Self { trial, permanent, name: name.into() })
    }

    /// The image that boots once.
    pub fn trial_image(&self) -> &Image {
        &self.trial
    }

    /// The image that stays.
    pub fn permanent_image(&self) -> &Image {
        &self.permanent
    }

    /// Whether `device` was started from the trial image.
    pub fn is_running(&self, device: &DeviceInfo) -> bool {
        device.product.strip_suffix(" trial") == Some(&self.name)
    }

    /// Whether `device` was started from the permanent image.
    pub fn is_installed(&self, device: &DeviceInfo) -> bool {
        device.product == self.name
    }

    /// Tries the field requests, command lists, an upload and the link, on connections from
    /// `connect`. It overwrites the start of the SRAM, and leaves the card alone.
    pub fn self_test(
        &self,
        connect: &dyn Fn() -> Result<Box<dyn Transport>>,
        options: &Options,
    ) -> Result<()> {
        let mut port = Port::new(connect()?);
        if !self.is_running(port.info()) {
            return Err(failed("it is not running"));
        }
        if !extensions::has_voided_itself(&mut port)? {
            return Err(failed("it could not make sure that its copy in flash is void"));
        }
        drop(port);
        for field_requests in [true, false] {
            let options = Options { field_requests, self_rearm: false, ..options.clone() };
            let way = if field_requests { "field requests" } else { "command lists" };
            exercise(&Bridge::open(connect()?, options)?, field_requests.into())
                .map_err(|error| error.context(format_args!("testing its {way}")))?;
        }
        // The pass is noted in the chip's RAM, where the write of the permanent image looks for it.
        let bridge = Bridge::open(connect()?, Options { field_requests: true, ..options.clone() })?;
        bridge.write_xdata(Bank::Main, PASSED_TRIAL_ADDRESS, &self.permanent.crc32().to_le_bytes())
    }
}

fn failed(why: &str) -> Error {
    Error::new(Layer::Flash, ErrorKind::Device, why)
}

fn exercise(bridge: &Bridge, seed: u8) -> Result<()> {
    let pattern = Vec::from_iter((0..FRONT_PAGE).map(|index| (index % 251) as u8 ^ seed));
    let mut seen = vec![0; FRONT_PAGE];
    let require = |holds: bool, fault| if holds { Ok(()) } else { Err(failed(fault)) };

    bridge.write_xdata(Bank::Main, SPARE_XDATA, &pattern[..16])?;
    bridge.read_xdata(Bank::Main, SPARE_XDATA, &mut seen[..16])?;
    require(seen[..16] == pattern[..16], "the chip's RAM reads back wrong")?;

    bridge.write_sram(0, &pattern)?;
    bridge.read_sram(0, &mut seen)?;
    require(seen == pattern, "an upload to the SRAM reads back wrong")?;

    // An empty slot is no fault, but a card that does not train may be this firmware's.
    if let Err(error) = bridge.power_on() {
        return if bridge.link()?.state == LinkState::Detect { Ok(()) } else { Err(error) };
    }
    let ids = bridge.read_config(Address::new(0, 0, 0), 0)?;
    require(ids & 0xffff == ASMEDIA, "the chip's own PCIe port reads wrong")
}
