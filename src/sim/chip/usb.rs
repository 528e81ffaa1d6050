//! The USB controller: attachment, its interrupt line, and the host's way in.

use super::blocks::{RawEndpoints, Stage};
use super::events::Event;
use super::regs::*;
use super::state::Chip;
use super::{bulk, control};
use crate::sim::port::{Client, PIPES, Transfer};
use crate::sim::spec::WarmUsb;
use crate::sim::timing::{self, NEVER};
use crate::sim::tlp::Nanos;
use crate::usb::{Fault, Pipe, Speed};

const SUPERSPEED_UP: u8 = 0x02;
const SUPERSPEED_FAILED: u8 = 0x04;
/// The soonest that a link has been seen to die of an event that firmware ignored.
const LINK_EVENT_PATIENCE: Nanos = 30_000 * timing::MILLISECOND;

impl Chip {
    /// The speed of the link, while the device is on the bus.
    pub fn usb_speed(&self) -> Option<Speed> {
        self.usb.speed
    }

    /// A number that is different for each stay on the bus.
    pub fn usb_session(&self) -> u64 {
        self.usb.departures
    }

    pub fn is_plugged(&self) -> bool {
        !self.usb.unplugged
    }

    /// The level of the CPU's external interrupt 0.
    pub fn usb_interrupt(&self) -> bool {
        self.usb_pending() != 0
            && self.memory.get(IRQ_ENABLE) & 1 != 0
            && self.memory.get(USB_CFG) == 0xE0
    }

    pub(super) fn usb_pending(&self) -> u8 {
        let any = |register: u16| (self.memory.bank0[register as usize] != 0) as u8;
        any(USB_BUS_EVENT)
            | any(EP0_EVENT) << 1
            | any(BULK_EVENT) << 2
            | (any(SS_EVENT2) | any(SS_EVENT3)) << 3
            | any(SS_EVENT) << 4
            | any(EP_DONE) << 5
            | any(CBW_EVENT) << 6
    }

    pub fn set_plugged(&mut self, plugged: bool) {
        self.usb.unplugged = !plugged;
        if plugged { self.start_training() } else { self.leave_bus() }
    }

    /// Takes the device off the bus until firmware starts the controller again.
    pub(super) fn detach_usb(&mut self) {
        self.leave_bus();
        self.usb.started = false;
        self.usb.whole_transfers = false;
    }

    /// As [`detach_usb`](Self::detach_usb), and the controller forgets everything.
    pub fn stop_usb(&mut self) {
        self.detach_usb();
        self.leftovers = None;
        self.bulk = RawEndpoints::default();
        for register in [USB_CFG, USB2_PHY, EP0_EVENT, BULK_EVENT, USB_BUS_EVENT, SS_EVENT] {
            self.memory.set(register, 0);
        }
    }

    /// Joins the bus for a firmware that works with [`offered`](Self::offered) and
    /// [`finish_transfer`](Self::finish_transfer) in place of the endpoint registers.
    pub fn start_usb_for_whole_transfers(&mut self) {
        // The ROM and stock firmware restart on real docks, by means that are unknown.
        self.leftovers = None;
        self.usb.started = true;
        self.usb.whole_transfers = true;
        self.start_training();
    }

    pub(super) fn configure_usb(&mut self, register: u16) {
        self.usb.started |= register == USB_CFG;
        self.start_training();
    }

    /// Only a rise is known to cycle the controller's power.
    pub(super) fn cycle_usb(&mut self, value: u8) {
        let rises = value & !self.memory.get(USB_CYCLE) & 1 != 0;
        self.memory.set(USB_CYCLE, value);
        if rises {
            self.leave_bus();
            self.memory.set(EP0_EVENT, 0);
            self.start_training();
        }
    }

    fn start_training(&mut self) {
        if self.usb.started && self.is_plugged() && self.usb.speed.is_none() {
            self.agenda.set(Event::UsbLink, self.now + timing::USB_TRAINING);
        }
    }

    pub(super) fn train_usb(&mut self) {
        let tries_super = self.dock.speed.is_super() && self.memory.get(USB3_ENABLE) & 1 != 0;
        let warm = self.warm_usb();
        if warm == WarmUsb::Stuck {
            return;
        }
        let speed = if tries_super && warm == WarmUsb::Fine {
            self.memory.set_bits(SS_EVENT, SUPERSPEED_UP);
            self.dock.speed
        } else if self.usb.whole_transfers || self.memory.get(USB2_PHY) & 0x10 != 0 {
            Speed::High
        } else {
            return self.memory.set_bits(SS_EVENT, SUPERSPEED_FAILED);
        };
        let code = match speed {
            Speed::SuperPlus => 3,
            Speed::Super => 2,
            _ => 1,
        };
        self.memory.set(USB_SPEED, code);
        self.usb.speed = Some(speed);
    }

    fn leave_bus(&mut self) {
        self.agenda.set(Event::UsbLink, NEVER);
        self.agenda.set(Event::LinkEventsOverdue, NEVER);
        if self.usb.speed.take().is_some() {
            self.usb.departures += 1;
            self.fail_all(Fault::Disconnected);
        }
    }

    /// The host resets the port. The endpoints and the SRAM engine keep their state.
    pub fn reset_bus(&mut self) {
        self.fail_all(Fault::Io);
        self.events_seen += 1;
        self.memory.set_bits(USB_BUS_EVENT, 0x01);
        if self.usb.whole_transfers {
            return;
        }
        // What raises the others is not recorded. Firmware meets them all on real docks.
        self.memory.set_bits(EP_DONE, 0x01);
        self.memory.set_bits(CBW_EVENT, 0x01);
        if self.wire_speed().is_super() {
            self.memory.set_bits(SS_EVENT2, 0x01);
            if self.dock.raises_9302 {
                self.memory.set_bits(SS_EVENT3, control::BLOCKS_READS);
            }
        }
        self.agenda.set(Event::LinkEventsOverdue, self.now + LINK_EVENT_PATIENCE);
    }

    pub(super) fn require_link_events_served(&mut self) {
        for register in [USB_BUS_EVENT, SS_EVENT, SS_EVENT2, SS_EVENT3, EP_DONE, CBW_EVENT] {
            if self.memory.get(register) != 0 {
                let detail = format_args!("{register:04X} still holds the interrupt line");
                self.violations.record("link-event-ignored", detail);
            }
        }
    }

    fn fail_all(&mut self, fault: Fault) {
        for pipe in PIPES {
            self.port.fail(pipe, None, self.now, fault);
            self.restart_pipe(pipe);
        }
    }

    pub fn submit(&mut self, transfer: Transfer) {
        let pipe = transfer.request.pipe();
        let is_first = self.port.front(pipe).is_none();
        self.port.push(transfer);
        if is_first {
            self.restart_pipe(pipe);
        }
    }

    pub fn cancel(&mut self, client: Client, pipe: Pipe) {
        if self.port.fail(pipe, Some(client), self.now, Fault::Cancelled) {
            self.restart_pipe(pipe);
        }
    }

    /// The transfer that the host is offering on `pipe` now.
    pub fn offered(&mut self, pipe: Pipe) -> Option<&mut Transfer> {
        self.port.front(pipe).filter(|transfer| transfer.ready <= self.now)
    }

    /// Ends the transfer at the front of `pipe`.
    pub fn finish_transfer(&mut self, pipe: Pipe, status: Result<(), Fault>) {
        self.port.finish(pipe, self.now, status);
        self.restart_pipe(pipe);
    }

    /// Turns to the transfer that has come to the front of `pipe`, if any.
    fn restart_pipe(&mut self, pipe: Pipe) {
        let (ready, expiry) = match self.port.front(pipe) {
            Some(transfer) => (transfer.ready, transfer.expiry()),
            None => (NEVER, NEVER),
        };
        if pipe == Pipe::Control {
            self.control = Stage::Idle;
            self.agenda.set(Event::Control, ready);
            self.agenda.set(Event::ControlExpiry, expiry);
        } else if self.usb.whole_transfers {
            self.agenda.set(bulk::event(pipe), ready);
        } else {
            self.agenda.set(bulk::event(pipe), NEVER);
            self.plan_bulk();
        }
    }

    /// The speed at which packets move; it matters only while the device is on the bus.
    pub(super) fn wire_speed(&self) -> Speed {
        self.usb.speed.unwrap_or_default()
    }
}
