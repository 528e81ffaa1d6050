//! A payload: firmware that is laid out to be loaded into a hooked dock's RAM.
//!
//! A payload starts after a CPU restart, which leaves the USB controller as it was. Firmware that
//! was written for a cold boot may then stay off USB. So it gets a *warm start*, which resets the
//! controller and rejoins the bus. That code is appended, and the first jump is led through it:
//!
//! ```text
//!  | jump to the warm start | the firmware's code | warm start, jump to the firmware | padding |
//! ```

use std::fmt;
use std::ops::Range;

use byteorder::{BigEndian, ByteOrder};

use super::simulation;
use crate::asm24::Firmware;
use crate::flash::image::{Image, LONG_JUMP};
use crate::flash::layout::ERASED;
use crate::flash::{FirmwareFile, Job};
use crate::{Error, Layer, Result};

/// The room in XDATA for a payload on its way: from 0x1000 up to the mailbox at 0x5f00.
const LONGEST: usize = 0x4f00;
const PAGE: usize = 0x100;
/// `firmware/hook/warm.asm`, which brings USB back for firmware that cannot do that after a
/// restart.
const WARM_START: &[u8] = include_bytes!("../../../firmware/hook/warm.bin");
/// Where `WARM_START` holds the address of its table of steps, and that of the firmware's start-up.
const TABLE_OPERAND: Range<usize> = 1..3;
const START_OPERAND: Range<usize> = 6..8;
/// The first bytes of `stop_endpoints` in `firmware/usb.c`. They show that a build of our firmware
/// has a warm start of its own, which its first release lacks.
const OWN_WARM_START: &[u8] = &[0xd4, 0xc8, 0x00, 0x00, 0x03, 0x90];

/// Firmware that fits the chip's RAM and leaves the flash alone, for [`load`](super::load()).
#[derive(Clone)]
pub struct Payload {
    /// Padded to whole pages, since the stub copies by pages.
    code: Vec<u8>,
    /// Whether the firmware expects a restart, and so by itself rejoins USB and keeps the slot off
    /// until the card has lost its state.
    starts_warm: bool,
}

impl Payload {
    /// This release's usbpci firmware.
    pub fn builtin() -> Self {
        Self::lay_out(&Image::builtin()).expect("the built-in firmware fits the chip's RAM")
    }

    /// The code in `file`: at most 20,224 bytes, linked at address 0 and starting with a jump.
    /// It is booted on the simulated CPU, and refused if it tries to write the flash there.
    /// Firmware other than ours gets a warm start of USB put in front, if 684 more bytes fit.
    pub fn new(file: &FirmwareFile) -> Result<Self> {
        let image = match file {
            FirmwareFile::Binary(code) | FirmwareFile::IntelHex(code) => Image::pack(code)?,
            other => Job::Flash(&other.image()?).image()?,
        };
        let payload = Self::lay_out(&image)?;
        if simulation::boot(&image)?.writes_flash() {
            let message = "this image writes the flash when it starts, as a trial image does, \
                           and would damage the dock's own";
            return Err(Error::invalid(Layer::Flash, message)
                .advise("load a build that does not, such as the built-in firmware"));
        }
        Ok(payload)
    }

    /// Lays `image` out for the stub. Unlike [`new`](Self::new), it does not try the image in
    /// simulation.
    pub(super) fn lay_out(image: &Image) -> Result<Self> {
        let mut code = image.unhooked().as_ref().unwrap_or(image).body().to_vec();
        let length = code.len();
        if length > LONGEST {
            let message = format!("the image is too large for RAM: {length} bytes of {LONGEST}");
            return Err(Error::invalid(Layer::Flash, message)
                .advise("build a smaller one, or write it with `usbpci firmware flash`"));
        }
        let [LONG_JUMP, high, low, ..] = code[..] else {
            return Err(Error::invalid(Layer::Flash, "the code does not start with a long jump")
                .advise("link it at address 0, with an LJMP to its start-up there"));
        };
        let starts_warm = image.firmware() == Some(Firmware::Usbpci)
            && code.windows(OWN_WARM_START.len()).any(|bytes| bytes == OWN_WARM_START);
        if !starts_warm && length + WARM_START.len() <= LONGEST {
            code[1..3].copy_from_slice(&(length as u16).to_be_bytes());
            code.extend(warm_start_at(length as u16, [high, low]));
        } else if !starts_warm {
            tracing::warn!("the image leaves no room for a warm start, so it may stay off USB");
        }
        code.resize(code.len().next_multiple_of(PAGE), ERASED);
        Ok(Self { code, starts_warm })
    }

    pub(super) fn code(&self) -> &[u8] {
        &self.code
    }

    pub(super) fn starts_warm(&self) -> bool {
        self.starts_warm
    }
}

/// The warm start, made to run at `address` and to end with a jump to `start`.
fn warm_start_at(address: u16, start: [u8; 2]) -> Vec<u8> {
    let mut code = WARM_START.to_vec();
    let table = address + BigEndian::read_u16(&code[TABLE_OPERAND]);
    BigEndian::write_u16(&mut code[TABLE_OPERAND], table);
    code[START_OPERAND].copy_from_slice(&start);
    code
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload({} bytes)", self.code.len())
    }
}
