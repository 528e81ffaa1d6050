//! What a CPU restart leaves in the USB controller, and the warm start that clears it.
//!
//! Nobody knows which steps of that start matter, so the model wants them all, in order. It also
//! wants what surrounds them in the one sequence that has run on docks, that of tinygrad's
//! asm2464pd-firmware at 8f513a2 and bc88c5e. Any other order is a violation:
//!
//! ```text
//! tune the USB PHY -> warm start -> the USB link trains -> tune PCIe, and power the slot
//!                                                          once it has been off for 1 s
//! ```

use super::blocks::{Leftovers, Restart};
use super::events::Event;
use super::regs::*;
use super::state::Chip;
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

/// The first and the last register of the USB PHY's tuning, for each of its two lanes.
const PHY_TUNING: [u16; 4] = [0xC282, 0xC2DB, 0xC302, 0xC35B];
/// The second that is known to reset a card, less what a timer's first tick may cut off.
const SLOT_REST: Nanos = 995 * MILLISECOND;

impl Chip {
    /// The device leaves the bus, and the controller keeps its registers and its endpoints.
    pub fn restart_cpu(&mut self) {
        self.restart_requested = false;
        self.restart = Some(Restart::default());
        if self.dock.readings.warm_usb == WarmUsb::Fine {
            return self.stop_usb();
        }
        self.detach_usb();
        self.leftovers = Some(Leftovers::default());
    }

    /// Takes note of a register write, before it has its effect.
    pub(super) fn follow_warm_start(&mut self, address: u16, value: u8) {
        if address == SLOT_3V3 && value & 0x20 == 0 && self.is_slot_powered() {
            self.slot_switched_off = Some(self.now);
        }
        self.check_order_of_restart(address, value);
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

    fn check_order_of_restart(&mut self, address: u16, value: u8) {
        let Some(restart) = &mut self.restart else { return };
        restart.tuned += usize::from(PHY_TUNING.get(restart.tuned) == Some(&address));
        match address {
            USB_CYCLE if value & 1 != 0 => {
                restart.has_rejoined = true;
                if restart.tuned < PHY_TUNING.len() {
                    self.violations.record("usb-before-phy", "CC28 is set before the PHY is tuned");
                }
            }
            // Firmware with no warm start is not judged: `warm-usb` decides its fate.
            TLP_LEN | SLOT_RESET if restart.has_rejoined && self.agenda.has(Event::UsbLink) => {
                let detail = format_args!("{address:04X} is written while the USB link trains");
                self.violations.record("pcie-before-usb", detail);
            }
            SLOT_3V3 if value & 0x20 != 0 => {
                let has_rejoined =
                    std::mem::take(&mut self.restart).is_some_and(|it| it.has_rejoined);
                let rest = self.slot_switched_off.map(|since| self.now - since);
                if let Some(rest) = rest.filter(|&rest| has_rejoined && rest < SLOT_REST) {
                    let millis = rest / MILLISECOND;
                    let detail = format_args!("it was off for {millis} ms");
                    self.violations.record("slot-not-rested", detail);
                }
            }
            _ => {}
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
