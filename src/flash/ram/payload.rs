//! Code that may be run from RAM.

use std::fmt;

use super::simulation;
use crate::asm24::Firmware;
use crate::flash::image::{Image, LONG_JUMP};
use crate::flash::layout::ERASED;
use crate::flash::{FirmwareFile, Job};
use crate::{Error, Layer, Result};

/// The chip's RAM between what firmware uses and the mailbox.
const LONGEST: usize = 0x4f00;
const PAGE: usize = 0x100;
/// `firmware/hook/warm.asm`, which ends in a jump.
const WARM_START: &[u8] = include_bytes!("../../../firmware/hook/warm.bin");

/// Firmware that fits the chip's RAM and leaves the flash alone, for [`load`](super::load).
#[derive(Clone)]
pub struct Payload {
    /// Whole pages.
    code: Vec<u8>,
}

impl Payload {
    /// This release's usbpci firmware.
    pub fn builtin() -> Self {
        Self::lay_out(&Image::builtin()).expect("the built-in firmware fits the chip's RAM")
    }

    /// The code in `file`: at most 20,224 bytes, linked at address 0 and starting with a jump.
    /// It is booted on the simulated CPU, and refused if it tries to write the flash there.
    /// Firmware other than ours gets a warm start of USB put in front, if 299 more bytes fit.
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

    /// Asks only that the stub can copy and start `image`.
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
        if image.firmware() != Some(Firmware::Usbpci) && length + WARM_START.len() <= LONGEST {
            code[1..3].copy_from_slice(&(length as u16).to_be_bytes());
            code.extend([&WARM_START[..WARM_START.len() - 2], &[high, low]].concat());
        }
        code.resize(code.len().next_multiple_of(PAGE), ERASED);
        Ok(Self { code })
    }

    pub(super) fn code(&self) -> &[u8] {
        &self.code
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Payload({} bytes)", self.code.len())
    }
}
