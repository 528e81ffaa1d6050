//! The contents of an expansion ROM: images with real headers and no code.

use super::spec::FunctionSpec;

const BLOCK: u64 = 512;
const X86: u32 = 0;
const EFI: u32 = 3;
const LAST_IMAGE: u32 = 1 << 15;

/// The dword at `offset`. A PC image fills the first half, an EFI one the next quarter, and the
/// rest is erased. After its headers, each dword of an image holds its own offset.
pub(super) fn read(spec: &FunctionSpec, offset: u64) -> u32 {
    let size = spec.rom_size.unwrap_or(0);
    let (start, len, kind) = match offset {
        _ if offset < size / 2 => (0, size / 2, X86),
        _ if offset < size / 4 * 3 => (size / 2, size / 4, EFI | LAST_IMAGE),
        _ => return !0,
    };
    match offset - start {
        0x00 => 0xaa55,
        0x18 => 0x20,
        0x20 => u32::from_le_bytes(*b"PCIR"),
        0x24 => u32::from(spec.id.1) << 16 | u32::from(spec.id.0),
        0x28 => 0x18 << 16,
        0x2c => spec.class << 8,
        0x30 => 1 << 16 | (len / BLOCK) as u32,
        0x34 => kind,
        within if within < 0x40 => 0,
        _ => offset as u32,
    }
}
