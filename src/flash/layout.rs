//! Where things lie in the ASM2464's SPI flash.

/// The smallest unit that can be erased. The first holds both the configuration and the start
/// of the image.
pub(super) const SECTOR: usize = 0x1000;
/// Two configuration blocks come before the image.
pub(super) const IMAGE_START: usize = 0x100;
/// The end of the image area. Beyond it lies a second copy, which the ROM is not known to use.
pub(super) const IMAGE_END: usize = 0x2_0000;
/// The controller sends three address bytes.
pub(super) const LARGEST_FLASH: usize = 1 << 24;
pub(super) const ERASED: u8 = 0xff;

pub(super) fn is_erased(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == ERASED)
}

/// The length of `bytes` without the erased ones at their end.
pub(super) fn used_length(bytes: &[u8]) -> usize {
    bytes.iter().rposition(|&byte| byte != ERASED).map_or(0, |last| last + 1)
}
