//! Telling the kinds of firmware file apart.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::config::{BLOCK, BlockState, Config};
use super::image::{self, Chip, Image, LONG_JUMP, LONGEST_BODY, damaged};
use super::layout::{ERASED, IMAGE_START, LARGEST_FLASH};
use super::{Backup, intel_hex};
use crate::text::Size;
use crate::{Error, Layer, Result};

/// How files begin that are easily taken for firmware.
const LOOKALIKES: [(&[u8], &str, &str); 7] = [
    (b"PK\x03\x04", "a ZIP archive", UNPACK),
    (b"\x1f\x8b\x08", "a gzip archive", UNPACK),
    (b"7z\xbc\xaf\x27\x1c", "a 7-Zip archive", UNPACK),
    (b"Rar!\x1a\x07", "a RAR archive", UNPACK),
    (b"\xfd7zXZ\0", "an xz archive", UNPACK),
    (b"MZ\x90\0", "a Windows program", "use the .bin file that comes with it"),
    (b"\xff\xfe:\0", "Intel HEX in UTF-16", "save it as UTF-8"),
];
const UNPACK: &str = "unpack it, and use the .bin file inside";
const GET_AGAIN: &str = "get or build the file again";

/// What a file holds, judged by its contents.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FirmwareFile {
    /// An image, ready to flash.
    Image(Image),
    /// A copy of a flash.
    Backup(Backup),
    /// Code without a length or checksums; see [`Image::pack`].
    Binary(Vec<u8>),
    /// Intel HEX, decoded to the code from address 0.
    IntelHex(Vec<u8>),
}

impl FirmwareFile {
    /// Reads and checks a file of up to 16 MiB.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(LARGEST_FLASH as u64 + 1).read_to_end(&mut bytes))
            .map_err(|cause| {
                Error::io(Layer::Flash, format_args!("reading {}", path.display()), cause)
            })?;
        Self::parse(&bytes).map_err(|error| error.context(path.display()))
    }

    /// Recognises `bytes`. Something that has the shape of an image or a backup, but is
    /// truncated or corrupt, is an error and not a bare binary.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Self::recognise(bytes)
            .map_err(|error| if error.advice().is_some() { error } else { error.advise(GET_AGAIN) })
    }

    /// The image in an image file or a backup.
    pub fn image(&self) -> Result<Image> {
        match self {
            Self::Image(image) => Ok(image.clone()),
            Self::Backup(backup) => backup.image().map_err(|error| error.context("in the backup")),
            Self::Binary(_) | Self::IntelHex(_) => {
                Err(damaged(format!("this is {}, with no length or checksums", self.kind()))
                    .advise("if it is code for the ASM2464, wrap it with `usbpci firmware pack`"))
            }
        }
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Image(_) => "a firmware image",
            Self::Backup(_) => "a backup",
            Self::Binary(_) => "a bare binary",
            Self::IntelHex(_) => "Intel HEX",
        }
    }

    fn recognise(bytes: &[u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Err(damaged("the file is empty"));
        }
        if let Some(text) = intel_hex::as_text(bytes) {
            return intel_hex::decode(text).map(Self::IntelHex);
        }
        let asm2464 = Image::parse(bytes);
        if let Ok(image) = asm2464 {
            return match bytes.len() - image.bytes().len() {
                _ if is_padded(&image, bytes) => Ok(Self::Image(image)),
                extra => Err(damaged(format!("{extra} bytes of something else follow the image"))),
            };
        }
        if let Some(backup) = as_backup(bytes) {
            return backup.map(Self::Backup);
        }
        if image::has_footer(bytes) {
            return Err(damaged("the image is corrupt: its length field does not match its size"));
        }
        match Image::parse_asm236x(bytes) {
            Some(Ok(image)) if is_padded(&image, bytes) => return Ok(Self::Image(image)),
            Some(Err(error)) if ends_like_asm236x(bytes) => return Err(error),
            _ => {}
        }
        if let Some((what, advice)) = lookalike(bytes) {
            return Err(damaged(format!("this is {what}, not firmware")).advise(advice));
        }
        match asm2464 {
            Err(error) if starts_like_asm2464(bytes) => Err(error),
            _ if bytes.len() <= LONGEST_BODY => Ok(Self::Binary(bytes.to_vec())),
            _ => Err(damaged("this is neither an image nor a backup, and too large for code")),
        }
    }
}

impl Backup {
    /// Reads a backup file.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        match FirmwareFile::load(path)? {
            FirmwareFile::Backup(backup) => Ok(backup),
            other => Err(damaged(format!("{} is {}, not a backup", path.display(), other.kind()))
                .advise("`usbpci firmware backup` makes backups, and `flash` writes images")),
        }
    }
}

/// Recognises common files that are not firmware. Bare code has no checksum, so a failed download
/// would otherwise be packed into a valid image that hangs.
fn lookalike(bytes: &[u8]) -> Option<(&'static str, &'static str)> {
    let is_text = str::from_utf8(bytes).is_ok_and(|text| {
        text.contains(char::is_whitespace)
            && text.chars().all(|letter| letter.is_whitespace() || !letter.is_control())
    });
    let known = LOOKALIKES.iter().find(|(start, ..)| bytes.starts_with(start));
    let text = is_text.then_some(("text, such as a saved web page", GET_AGAIN));
    known.map(|&(_, what, advice)| (what, advice)).or(text)
}

fn is_padded(image: &Image, file: &[u8]) -> bool {
    file[image.bytes().len()..].iter().all(|&byte| byte == 0 || byte == ERASED)
}

/// ASM236x images are padded to a multiple of 16 bytes.
fn ends_like_asm236x(bytes: &[u8]) -> bool {
    let total = usize::from(u16::from_le_bytes([bytes[0], bytes[1]])) + 4;
    (total..total + 16).contains(&bytes.len())
}

/// Whether `bytes` start with an image's length field. Bare code starts with a jump, which can look
/// like a length, but in an image a jump also follows that field.
fn starts_like_asm2464(bytes: &[u8]) -> bool {
    image::stated_length(bytes).is_some_and(|length| {
        bytes[0] != LONG_JUMP || bytes.get(4) == Some(&LONG_JUMP) || bytes.len() == length + 10
    })
}

/// `None` if `bytes` do not look like a copy of a flash, and an error if they are a truncated one.
fn as_backup(bytes: &[u8]) -> Option<Result<Backup>> {
    let has_image = Image::parse(bytes.get(IMAGE_START..)?).is_ok();
    let config = Config::new(bytes);
    let [first_block, _] = config.states();
    if first_block == BlockState::Valid
        && !(has_image || config.is_valid(1))
        && let Some(Ok(image)) = Image::parse_asm236x(&bytes[BLOCK..])
    {
        return Some(Ok(Backup::new(image.chip(), bytes.to_vec())));
    }
    let is_flash = has_image || first_block == BlockState::Valid;
    if Backup::is_possible_size(bytes.len()) {
        let is_flash = is_flash || first_block == BlockState::Blank;
        return is_flash.then(|| Ok(Backup::new(Chip::Asm2464, bytes.to_vec())));
    }
    let size = Size(bytes.len() as u64);
    is_flash.then(|| Err(damaged(format!("the backup is truncated: no flash has {size}"))))
}
