//! What a CPU restart leaves in the USB controller, and the warm start that clears it.
//!
//! Nobody knows which steps of that start matter, so the model wants them all, in order.

use super::Chip;
use super::regs::*;
use crate::sim::spec::WarmUsb;
use crate::sim::timing::MILLISECOND;
use crate::sim::tlp::Nanos;

/// From the first register to the last: the bits that count, and their value.
type Step = (u16, u16, u8, u8);

/// Steps 1 to 8. A cycle of the controller must follow.
const WARM_START: [Step; 22] = [
    (0xC8D4, 0xC8D4, 0xFF, 0x00),
    (EP0_LEN, EP0_LEN + 1, 0xFF, 0x00),
    (0x9006, 0x9006, 0xFF, 0x00),
    (EP0_CMD, EP0_CMD, 0xFF, 0x00),
    (EP0_EVENT, EP0_EVENT, 0xFF, 0x1F),
    (MSC_CTRL, MSC_CTRL, 0xFF, 0x00),
    (0x901A, 0x901A, 0xFF, 0x00),
    (0x900C, 0x9011, 0xFF, 0x00),
    (0x905A, 0x905C, 0xFF, 0x00),
    (EP_CFG_B, EP_CFG_B, 0xFF, 0x00),
    (USB_ADDR, USB_ADDR, 0xFF, 0x80),
    (BULK_EVENT, BULK_EVENT, 0xFF, 0x0F),
    (BULK_CMD, BULK_CMD, 0xFF, 0x01),
    (BULK_CMD, BULK_CMD, 0xFF, 0x08),
    (0x9097, 0x909D, 0xFF, 0xFF),
    (0x909E, 0x909E, 0xFF, 0x03),
    (CBW_EVENT, CBW_EVENT, 0xFF, 0x01),
    (USB_CFG, USB_CFG, 0xFF, 0xE0),
    (USB3_ENABLE, USB3_ENABLE, 0xFF, 0x01),
    (USB2_PHY, USB2_PHY, 0x01, 0x01),
    (USB2_PHY, USB2_PHY, 0x01, 0x00),
    (USB_CYCLE, USB_CYCLE, 0xFF, 0x00),
];
/// After this many of them the endpoints are stopped.
const ENDPOINT_STEPS: usize = 14;
/// The only pause before the cycle that has been tried.
const BEFORE_CYCLE: Nanos = 25 * MILLISECOND;

/// The state of the last connection, and how far firmware has come in clearing it.
#[derive(Clone, Copy, Default)]
pub(super) struct Leftovers {
    step: usize,
    registers_done: u16,
    last_write: Nanos,
}

impl Chip {
    /// The device leaves the bus, and the controller keeps its registers and its endpoints.
    pub fn restart_cpu(&mut self) {
        self.restart_requested = false;
        if self.dock.readings.warm_usb == WarmUsb::Fine {
            return self.stop_usb();
        }
        self.detach_usb();
        self.leftovers = Some(Leftovers::default());
    }

    /// Takes note of a register write, before it has its effect.
    pub(super) fn follow_warm_start(&mut self, address: u16, value: u8) {
        let Some(left) = &mut self.leftovers else { return };
        let Some(&(first, last, bits, wanted)) = WARM_START.get(left.step) else {
            if (address, value) == (USB_CYCLE, 1) && self.now >= left.last_write + BEFORE_CYCLE {
                self.leftovers = None;
            }
            return;
        };
        if address == first + left.registers_done && value & bits == wanted {
            left.last_write = self.now;
            left.registers_done += 1;
            if address == last {
                (left.step, left.registers_done) = (left.step + 1, 0);
            }
        }
    }

    /// What the leftovers do to a link that trains now.
    pub(super) fn warm_usb(&self) -> WarmUsb {
        self.leftovers.map_or(WarmUsb::Fine, |_| self.dock.readings.warm_usb)
    }

    /// Whether a bulk OUT endpoint from before the restart keeps SPI reads out of its buffer.
    pub(super) fn is_buffer_held(&self) -> bool {
        self.bulk.out_armed && self.leftovers.is_some_and(|left| left.step < ENDPOINT_STEPS)
    }
}
