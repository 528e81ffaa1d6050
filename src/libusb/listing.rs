//! Showing one dock under either of the two pairs of USB IDs that docks have had.
//!
//! tinygrad 0.13.0 looks for add1:0001 alone, so it would miss a dock with the other pair. Later
//! versions search for each pair in turn and add up what they find, so they would count a dock with
//! two entries twice. So tinygrad's device list has both *entries* until it has chosen one, by
//! keeping or opening it. From then on only that one matches. Any other program sees one entry.

use std::ops::Range;

use crate::asm24::Firmware;
use crate::usb::DeviceInfo;

/// The IDs that docks ship with, and those of older field firmware and of ours.
pub(super) const DOCK_IDS: [(u16, u16); 2] = [(0x3801, 1), (0xadd1, 1)];

/// Entry 0 has the dock's own IDs, and entry 1 the other pair.
#[derive(Default)]
pub(super) struct Listing {
    chosen: Option<usize>,
    /// For each entry, whether the program has read its IDs since it last asked for the list.
    was_read: [bool; 2],
}

impl Listing {
    /// The entries for a new device list.
    pub fn list(&mut self, dock: &DeviceInfo) -> Range<usize> {
        self.was_read = [false; 2];
        self.entries(dock)
    }

    /// The IDs that `entry` shows. The entry that was not chosen may still be in a list that the
    /// program holds, and shows 0:0 so that it matches nothing.
    pub fn read_ids(&mut self, dock: &DeviceInfo, entry: usize) -> (u16, u16) {
        self.was_read[entry] = true;
        match ids(dock) {
            (_, Some(_)) if !self.entries(dock).contains(&entry) => (0, 0),
            (_, Some(other)) if entry == 1 => other,
            (own, _) => own,
        }
    }

    /// Notes that the program has taken a reference to `entry`. That is a choice only if it has
    /// read the IDs: pyusb and python-libusb1 take one to every device before they look at it.
    pub fn keep(&mut self, entry: usize) {
        if self.was_read[entry] {
            self.choose(entry);
        }
    }

    /// Chooses `entry` unless one is chosen already, and returns the chosen one.
    pub fn choose(&mut self, entry: usize) -> usize {
        *self.chosen.get_or_insert(entry)
    }

    fn entries(&self, dock: &DeviceInfo) -> Range<usize> {
        match self.chosen {
            _ if ids(dock).1.is_none() => 0..1,
            Some(entry) => entry..entry + 1,
            None if is_tinygrad() => 0..2,
            None => 0..1,
        }
    }
}

/// Whether `DEV` names a USB device, which is how tinygrad is told to use a dock.
fn is_tinygrad() -> bool {
    std::env::var("DEV").is_ok_and(|device| device.to_uppercase().contains("USB"))
}

/// The IDs of entry 0, and those of entry 1 if there is one. Our firmware shows the IDs that docks
/// ship with.
pub(super) fn ids(dock: &DeviceInfo) -> ((u16, u16), Option<(u16, u16)>) {
    let [shipped, older] = DOCK_IDS;
    match (Firmware::of(dock), (dock.vendor_id, dock.product_id)) {
        (Some(Firmware::Usbpci), _) => (shipped, Some(older)),
        (Some(Firmware::Field), own) if own == shipped => (own, Some(older)),
        (Some(Firmware::Field), own) if own == older => (own, Some(shipped)),
        (_, own) => (own, None),
    }
}
