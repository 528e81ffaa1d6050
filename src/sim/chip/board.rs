//! The timers, the UART, and the pins with what the dock wires to them.

use super::regs::*;
use super::{Chip, Event};
use crate::sim::spec::Supply;
use crate::sim::timing::{MILLISECOND, NEVER};
use crate::text::printable;

const SUPPLY_FAULT_PIN: u16 = 1;
const PINS: u16 = 28;
pub(super) const ATX_PIN_MODE: u16 = GPIO_MODE + 15;
const DRIVE_LOW: u8 = 0x02;
const DRIVE_HIGH: u8 = 0x03;

const HALF_MILLISECOND_TICK: u8 = 4;
const LONGEST_UART_LINE: usize = 200;

impl Chip {
    /// The mode register lies before a timer's control register, and its count after.
    pub(super) fn command_timer(&mut self, register: u16, command: u8) {
        let event = if register == TIMER_CSR { Event::Timer } else { Event::Timer2 };
        if command & 0x04 != 0 {
            self.agenda.set(event, NEVER);
        }
        self.memory.clear_bits(register, command & 0x02);
        if command & 0x01 != 0 {
            let tick = self.memory.get(register - 1) & 0x07;
            if tick != HALF_MILLISECOND_TICK {
                self.violations.record("not-modelled", format_args!("timer tick {tick}"));
            }
            let ticks = self.memory.word(register + 1) as u64;
            self.agenda.set(event, self.now + ticks * MILLISECOND / 2);
        }
    }

    pub(super) fn transmit(&mut self, byte: u8) {
        if !matches!(byte, b'\r' | b'\n') {
            self.uart_line.push(byte);
        }
        let is_complete = byte == b'\n' || self.uart_line.len() == LONGEST_UART_LINE;
        if is_complete && !self.uart_line.is_empty() {
            tracing::info!("uart: {}", printable(&String::from_utf8_lossy(&self.uart_line)));
            self.uart_line.clear();
        }
    }

    /// The levels of pins `8 * group` and up. Inputs are pulled high.
    pub(super) fn gpio_levels(&self, group: u16) -> u8 {
        let is_high = |pin: u16| match self.memory.get(GPIO_MODE + pin) {
            DRIVE_LOW => false,
            DRIVE_HIGH => true,
            _ => pin != SUPPLY_FAULT_PIN || self.dock.supply != Supply::Fault,
        };
        let pins = (8 * group..PINS).take(8);
        pins.fold(0, |levels, pin| levels | u8::from(is_high(pin)) << (pin % 8))
    }

    pub(super) fn is_supply_on(&self) -> bool {
        match self.dock.supply {
            Supply::On => true,
            Supply::Off | Supply::Fault => false,
            Supply::Atx => self.memory.get(ATX_PIN_MODE) == DRIVE_HIGH,
        }
    }
}
