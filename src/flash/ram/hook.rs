//! Hooking an image: putting the stub of `firmware/hook/stub.asm` into it, and taking it out again.
//!
//! The stub is the code that copies other firmware into the chip's code RAM, from address 0 upward.
//! It must run before the image's own code, and lie above all that such a load overwrites. So it
//! is added at address 0x5000, and the image's first jump is led there:
//!
//! ```text
//!  before   | jump to start | code | checksums |
//!  after    | jump to stub  | code | old checksums, and what followed them | stub | checksums |
//! ```
//!
//! The stub keeps the old jump and the old length. With the old checksums, those give back the
//! original image and prove it right.

use std::ops::Range;

use crate::asm24::Firmware;
use crate::flash::image::{FOOTER, HEADER, Image, LONG_JUMP};
use crate::flash::layout::IMAGE_START;
use crate::{Error, Layer, Result};

const STUB: &[u8] = include_bytes!("../../../firmware/hook/stub.bin");
const STUB_ADDRESS: usize = 0x5000;
const JUMP_TO_STUB: [u8; 3] = [LONG_JUMP, (STUB_ADDRESS >> 8) as u8, 0];
/// Where the stub keeps the target of the image's first jump, and then its length.
const ORIGINAL: Range<usize> = 3..7;
/// The image's own checksums stay in place, below the stub.
const LONGEST_BODY: usize = STUB_ADDRESS - FOOTER;

const STUB_IN_FLASH: usize = IMAGE_START + HEADER + STUB_ADDRESS;
/// The part of the flash that holds the stub and the new checksums.
pub const ADDED: Range<usize> = STUB_IN_FLASH..STUB_IN_FLASH + STUB.len() + FOOTER;

impl Image {
    /// Whether this image carries the hook, by which a dock can run other firmware from RAM.
    pub fn is_hooked(&self) -> bool {
        self.unhooked().is_some()
    }

    /// The image as it was before it was hooked, proven by its old checksums.
    pub(in crate::flash) fn unhooked(&self) -> Option<Self> {
        let (code, stub) = self.body().split_at_checked(STUB_ADDRESS)?;
        let &[high, low, length_high, length_low] = stub.get(ORIGINAL)? else { return None };
        let rest = code.strip_prefix(&JUMP_TO_STUB)?;
        // The original's length field and first jump. Its checksums still follow its code.
        let start = [length_low, length_high, 0, 0, LONG_JUMP, high, low];
        let is_ours = stub == stub_with([high, low, length_high, length_low]);
        Self::parse(&[&start, rest].concat()).ok().filter(|_| is_ours)
    }
}

/// Returns `image` with the hook. `flash` is the flash that holds `image`. The gap up to the stub
/// is filled with what `flash` has there, so that only two sectors change.
pub fn add(image: &Image, flash: &[u8]) -> Result<Image> {
    let refusal = |why: String, advice: &str| {
        let message = format!("the dock's image cannot be hooked: {why}");
        Err(Error::unsupported(Layer::Flash, message).advise(advice))
    };
    let body = image.body();
    let (Some(Firmware::Field | Firmware::Usbpci), &[LONG_JUMP, high, low, ..]) =
        (image.firmware(), body)
    else {
        let why = "it is not field firmware that starts with a jump".into();
        return refusal(why, "run `usbpci firmware switch field` first");
    };
    if body.len() > LONGEST_BODY {
        let why = format!("it is too large, with {} bytes of at most {LONGEST_BODY}", body.len());
        return refusal(why, "flash a build of the field firmware without USB4 first");
    }
    let [length_high, length_low] = (body.len() as u16).to_be_bytes();
    let kept = &flash[IMAGE_START + HEADER + JUMP_TO_STUB.len()..STUB_IN_FLASH];
    Image::pack(&[&JUMP_TO_STUB, kept, &stub_with([high, low, length_high, length_low])].concat())
}

/// The stub, with the image's own jump target and length filled in.
fn stub_with(original: [u8; 4]) -> Vec<u8> {
    [&STUB[..ORIGINAL.start], &original, &STUB[ORIGINAL.end..]].concat()
}
