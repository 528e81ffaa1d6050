//! The two configuration blocks at the start of the flash: the enclosure's identity and settings.

use std::fmt::Display;
use std::ops::Range;

use super::image::{damaged, sum};
use super::layout::{ERASED, IMAGE_START, is_erased};
use crate::Result;
use crate::usb::DeviceInfo;

pub(super) const BLOCK: usize = 0x80;
const MARKERS: [u8; 2] = [0x5a, 0xa5];
const MARKER_OFFSET: usize = 0x7e;
const SUMMED: Range<usize> = 0x04..0x7f;

/// Whether a configuration block can be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockState {
    /// Its marker and checksum are right.
    Valid,
    /// It is erased.
    Blank,
    /// It is neither.
    Damaged,
}

/// The USB identity in block 0, under which the ROM and stock firmware enumerate. The strings may
/// hold control characters, so escape them before showing them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UsbIdentity {
    /// `idVendor`.
    pub vendor_id: u16,
    /// `idProduct`.
    pub product_id: u16,
    /// The manufacturer string.
    pub manufacturer: String,
    /// The product string.
    pub product: String,
    /// The serial number string.
    pub serial: String,
}

/// Both configuration blocks, byte for byte. Much of them is undocumented, so they are only
/// ever copied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config([u8; IMAGE_START]);

impl Config {
    /// The blocks at the start of `flash`. Any that it is too short for are blank.
    pub(super) fn new(flash: &[u8]) -> Self {
        Self(std::array::from_fn(|offset| flash.get(offset).copied().unwrap_or(ERASED)))
    }

    /// Block 0, then block 1.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The state of block 0 (USB identity and settings) and block 1 (USB4 identity).
    pub fn states(&self) -> [BlockState; 2] {
        [0, 1].map(|index| match self.block(index) {
            block if is_erased(block) => BlockState::Blank,
            block if block[MARKER_OFFSET..] == [MARKERS[index], sum(&block[SUMMED])] => {
                BlockState::Valid
            }
            _ => BlockState::Damaged,
        })
    }

    /// The identity in block 0, if that is valid.
    pub fn identity(&self) -> Option<UsbIdentity> {
        let number = |at: usize| u16::from_le_bytes([self.0[at], self.0[at + 1]]);
        let text = |field: Range<usize>| {
            let used = self.0[field].iter().take_while(|&&byte| byte != ERASED && byte != 0);
            used.map(|&byte| char::from(byte)).collect::<String>().trim().to_owned()
        };
        self.is_valid(0).then(|| UsbIdentity {
            vendor_id: number(0x74),
            product_id: number(0x76),
            manufacturer: text(0x18..0x3c),
            product: text(0x44..0x64),
            serial: text(0x04..0x18),
        })
    }

    pub(super) fn block(&self, index: usize) -> &[u8] {
        &self.0[index * BLOCK..][..BLOCK]
    }

    pub(super) fn is_valid(&self, index: usize) -> bool {
        self.states()[index] == BlockState::Valid
    }

    /// `owner` names the file or the dock that has these blocks.
    pub(super) fn require_undamaged(&self, owner: impl Display) -> Result<()> {
        let index = self.states().iter().position(|&state| state == BlockState::Damaged);
        index.map_or(Ok(()), |index| {
            Err(damaged(format!("configuration block {index} of {owner} is damaged")))
        })
    }

    /// These blocks, with any damaged one blank.
    pub(super) fn without_damage(&self) -> Self {
        let is_damaged = self.states().map(|state| state == BlockState::Damaged);
        Self(std::array::from_fn(|at| if is_damaged[at / BLOCK] { ERASED } else { self.0[at] }))
    }

    /// Whether the ROM or stock firmware would enumerate as `device` with these blocks.
    pub(super) fn describes(&self, device: &DeviceInfo) -> bool {
        self.identity().is_some_and(|identity| {
            (identity.vendor_id, identity.product_id) == (device.vendor_id, device.product_id)
                && identity.serial == device.serial.trim()
                && identity.product == device.product.trim()
        })
    }

    /// Whether these blocks could be what an interrupted write has left of `original`: each is
    /// either the same, or no longer valid.
    pub(super) fn could_be_left_of(&self, original: &Self) -> bool {
        let same = |index| self.block(index)[SUMMED] == original.block(index)[SUMMED];
        (0..2).all(|index| !self.is_valid(index) || same(index))
    }
}
