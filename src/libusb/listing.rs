//! One dock under either of the IDs that programs look for.
//!
//! tinygrad 0.13.0 looks for one pair alone, and later versions search for each in turn and add up
//! what they find. So tinygrad sees the dock under both until it has taken one entry. Any other
//! program, which may count its docks, sees one.

use std::ops::Range;

use crate::asm24::Firmware;
use crate::usb::DeviceInfo;

/// The IDs that docks ship with, and those of older field firmware and of ours.
pub(super) const DOCK_IDS: [(u16, u16); 2] = [(0x3801, 1), (0xadd1, 1)];

/// Entry 0 has the dock's own IDs, and entry 1 the other pair.
#[derive(Default)]
pub(super) struct Listing {
    taken: Option<usize>,
}

impl Listing {
    pub fn entries(&self, dock: &DeviceInfo) -> Range<usize> {
        match self.taken {
            _ if other_ids(dock).is_none() => 0..1,
            Some(entry) => entry..entry + 1,
            None if is_tinygrad() => 0..2,
            None => 0..1,
        }
    }

    /// Notes that the program keeps or opens `entry`, and returns the one that it took first.
    pub fn take(&mut self, entry: usize) -> usize {
        *self.taken.get_or_insert(entry)
    }

    /// An entry that is no longer listed may still be in the program's list, and matches nothing.
    pub fn ids(&self, dock: &DeviceInfo, entry: usize) -> (u16, u16) {
        match other_ids(dock) {
            Some(_) if !self.entries(dock).contains(&entry) => (0, 0),
            Some(other) if entry == 1 => other,
            _ => (dock.vendor_id, dock.product_id),
        }
    }
}

/// By the variable that sends tinygrad to a dock.
fn is_tinygrad() -> bool {
    std::env::var("DEV").is_ok_and(|device| device.to_uppercase().contains("USB"))
}

pub(super) fn other_ids(dock: &DeviceInfo) -> Option<(u16, u16)> {
    let own = DOCK_IDS.iter().position(|&ids| ids == (dock.vendor_id, dock.product_id))?;
    matches!(Firmware::of(dock), Some(Firmware::Field | Firmware::Usbpci))
        .then(|| DOCK_IDS[1 - own])
}
