//! Firmware images: a body of 8051 code between a length and its checksums.
//!
//! An image is its code's length (32 bits, little-endian), the code, the marker A5, and the code's
//! 8-bit sum and CRC-32. It lies at 0x100 in the flash.

use std::fmt;

use super::layout::{IMAGE_END, IMAGE_START};
use crate::asm24::Firmware;
use crate::{Error, Layer, Result};

pub(super) const HEADER: usize = 4;
/// The marker, the sum and the CRC.
pub(super) const FOOTER: usize = 6;
const MARKER: u8 = 0xa5;
/// The instruction with which 8051 programs begin.
pub(super) const LONG_JUMP: u8 = 0x02;
const VERSION_OFFSET: usize = 0x200;
pub(super) const LONGEST_BODY: usize = IMAGE_END - IMAGE_START - HEADER - FOOTER;

const BUILT_IN: &[u8] = include_bytes!("../../firmware/usbpci.bin");

/// Whole-file MD5s that tinygrad's `extra/usbgpu/patch.py` checks and produces. The first is
/// ASMedia's release and the second is what tinygrad ran its GPUs on.
const RUN_ON_HARDWARE: [(&str, &str); 2] = [
    ("5284e618d96ef804c06f47f3b73656b7", "ASMedia's stock firmware 240417_85_00_00"),
    ("a5ab9a2086547862b0f6576f0e5a4961", "stock firmware 240417_85_00_00 with tinygrad's patch"),
];

/// The chip that an image is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Chip {
    /// The ASM2464PD, the only one that can be flashed.
    Asm2464,
    /// The older ASM2362.
    Asm2362,
    /// The older ASM2364.
    Asm2364,
}

impl fmt::Display for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_uppercase())
    }
}

/// A firmware image whose length and checksums are right.
#[derive(Clone, PartialEq, Eq)]
pub struct Image {
    chip: Chip,
    bytes: Vec<u8>,
}

impl Image {
    /// This release's usbpci firmware. It has run only in simulation: [`load`](super::load) it
    /// into RAM, or install it by a [`Trial`](super::Trial).
    pub fn builtin() -> Self {
        Self::pack(BUILT_IN).expect("the built-in firmware fits an image")
    }

    /// Wraps 8051 code, linked at address 0, as an ASM2464 image.
    ///
    /// ```
    /// let image = usbpci::flash::Image::pack(&[0x80, 0xfe])?;
    /// assert_eq!(image.bytes()[..7], [2, 0, 0, 0, 0x80, 0xfe, 0xa5]);
    /// # Ok::<(), usbpci::Error>(())
    /// ```
    pub fn pack(body: &[u8]) -> Result<Self> {
        if !(1..=LONGEST_BODY).contains(&body.len()) {
            let length = body.len();
            return Err(damaged(format!("an image holds 1 to {LONGEST_BODY} bytes, not {length}")));
        }
        let length = (body.len() as u32).to_le_bytes();
        let crc = crc32fast::hash(body).to_le_bytes();
        let bytes = [&length, body, &[MARKER, sum(body)], &crc].concat();
        Ok(Self { chip: Chip::Asm2464, bytes })
    }

    /// Checks the ASM2464 image at the start of `bytes`, and ignores whatever follows it.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let length = stated_length(bytes)
            .ok_or_else(|| damaged("there is no image: its length field is blank or impossible"))?;
        let total = HEADER + length + FOOTER;
        let Some(stored) = bytes.get(..total) else {
            let found = bytes.len();
            return Err(damaged(format!("the image is truncated: {found} of its {total} bytes")));
        };
        let image = Self::pack(&stored[HEADER..HEADER + length])?;
        let (found, due) = (&stored[total - FOOTER..], &image.bytes[total - FOOTER..]);
        let fields = [("end marker", 0..1), ("checksum", 1..2), ("CRC-32", 2..6)];
        match fields.into_iter().find(|(_, at)| found[at.clone()] != due[at.clone()]) {
            None => Ok(image),
            Some((field, at)) => {
                let number =
                    |bytes: &[u8]| hex::encode(Vec::from_iter(bytes.iter().rev().copied()));
                let (found, due) = (number(&found[at.clone()]), number(&due[at]));
                Err(damaged(format!("the image is corrupt: its {field} is {found}, not {due}")))
            }
        }
    }

    /// The ASM236x image at the start of `bytes`, if they have the shape of one.
    pub(super) fn parse_asm236x(bytes: &[u8]) -> Option<Result<Self>> {
        let length = usize::from(u16::from_le_bytes(*bytes.first_chunk()?));
        let stored = bytes.get(..length + 4).filter(|_| length > 0)?;
        let chip = match stored[length + 2] {
            0x5a => Chip::Asm2362,
            0x4b => Chip::Asm2364,
            _ => return None,
        };
        let (found, due) = (stored[length + 3], sum(&stored[2..length + 2]));
        Some(if found == due {
            Ok(Self { chip, bytes: stored.to_vec() })
        } else {
            let fault = format!("its checksum is {found:02x}, not {due:02x}");
            Err(damaged(format!("the {chip} image is corrupt: {fault}")))
        })
    }

    /// The chip that this image is for.
    pub fn chip(&self) -> Chip {
        self.chip
    }

    /// The whole image, as it is stored in a file and in the flash.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The code.
    pub fn body(&self) -> &[u8] {
        match self.chip {
            Chip::Asm2464 => &self.bytes[HEADER..self.marker_offset()],
            Chip::Asm2362 | Chip::Asm2364 => &self.bytes[2..self.bytes.len() - 2],
        }
    }

    /// ASMedia's version, such as `240417_85_00_00`. Other firmware has none.
    pub fn version(&self) -> Option<String> {
        let &[year, month, day, a, b, c] = self.body().get(VERSION_OFFSET..)?.first_chunk()?;
        let is_date = [(year, 0x15..=0x39), (month, 0x01..=0x12), (day, 0x01..=0x31)]
            .iter()
            .all(|(bcd, range)| range.contains(bcd) && bcd & 0xf < 10);
        is_date.then(|| format!("{year:02x}{month:02x}{day:02x}_{a:02x}_{b:02x}_{c:02x}"))
    }

    /// The USB product string in an image of the field firmware or ours, such as
    /// `custom ed4e39b7-CLEAN`.
    pub fn product(&self) -> Option<&str> {
        self.body().split(|&byte| byte == 0).find_map(|bytes| {
            let length = bytes.iter().rev().take_while(|byte| matches!(byte, b' '..=b'~')).count();
            let text = str::from_utf8(&bytes[bytes.len() - length..]).ok()?;
            // Two builds name themselves by their commit alone.
            let commit = text.strip_suffix("-CLEAN").or(text.strip_suffix("-DIRTY"));
            let start = text.find("custom ").or(commit.and_then(|it| it.len().checked_sub(8)));
            start.map(|start| &text[start..])
        })
    }

    /// The [`product`](Self::product) string, or else the [`version`](Self::version).
    pub fn name(&self) -> Option<String> {
        self.product().map(String::from).or_else(|| self.version())
    }

    /// Which firmware this is, going by its [`name`](Self::name).
    pub fn firmware(&self) -> Option<Firmware> {
        match self.product() {
            _ if self.chip != Chip::Asm2464 => Some(Firmware::Asm236x),
            Some(product) if product.starts_with("custom usbpci") => Some(Firmware::Usbpci),
            Some(_) => Some(Firmware::Field),
            None => self.version().map(|_| Firmware::Stock),
        }
    }

    /// The sum of the body, modulo 256.
    pub fn checksum(&self) -> u8 {
        sum(self.body())
    }

    /// The CRC-32 of the body. Only ASM2464 images store it.
    pub fn crc32(&self) -> u32 {
        crc32fast::hash(self.body())
    }

    /// The MD5 of the whole image in hexadecimal, which is how published images are named.
    pub fn md5(&self) -> String {
        format!("{:x}", md5::compute(&self.bytes))
    }

    /// The image's name, if others have published that exactly these bytes run on hardware.
    pub fn known_as(&self) -> Option<&'static str> {
        let md5 = self.md5();
        RUN_ON_HARDWARE.iter().find(|(known, _)| *known == md5).map(|(_, name)| *name)
    }

    /// Where an ASM2464 image has its end marker.
    pub(super) fn marker_offset(&self) -> usize {
        self.bytes.len() - FOOTER
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Image({}, {} bytes, CRC {:08x})", self.chip, self.bytes.len(), self.crc32())
    }
}

/// The body length in an ASM2464 header, if it is one that fits the flash.
pub(super) fn stated_length(bytes: &[u8]) -> Option<usize> {
    let length = u32::from_le_bytes(*bytes.first_chunk()?) as usize;
    (1..=LONGEST_BODY).contains(&length).then_some(length)
}

/// Whether `bytes` end in the right footer for what lies between it and the header.
pub(super) fn has_footer(bytes: &[u8]) -> bool {
    let body = bytes.get(HEADER..bytes.len().saturating_sub(FOOTER)).unwrap_or_default();
    Image::pack(body).is_ok_and(|image| image.bytes[HEADER..] == bytes[HEADER..])
}

pub(super) fn sum(bytes: &[u8]) -> u8 {
    bytes.iter().fold(0, |sum, byte| sum.wrapping_add(*byte))
}

pub(super) fn damaged(message: impl Into<String>) -> Error {
    Error::invalid(Layer::Flash, message)
}
