//! The timers, the UART, and the pins with what the dock wires to them.

use super::events::Event;
use super::regs::*;
use super::state::Chip;
use crate::sim::spec::Supply;
use crate::sim::timing::{MICROSECOND, NEVER};
use crate::sim::tlp::Nanos;
use crate::text::printable;

const SUPPLY_FAULT_PIN: u16 = 1;
const PINS: u16 = 28;
pub(super) const ATX_PIN_MODE: u16 = GPIO_MODE + 15;
const DRIVE_LOW: u8 = 0x02;
const DRIVE_HIGH: u8 = 0x03;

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
            let ticks = self.memory.word(register + 1) as u64;
            let tick = self.tick(self.memory.get(register - 1) & 0x07);
            self.agenda.set(event, tick.map_or(NEVER, |tick| self.now + ticks * tick));
        }
    }

    /// Stock firmware uses rates 2, 3 and 5, whose lengths nobody has measured. Here each differs
    /// tenfold from the next, so that a program which takes one for rate 4 goes plainly wrong.
    fn tick(&self, rate: u8) -> Option<Nanos> {
        match rate {
            4 => {}
            2 | 3 | 5 => self.record_tolerated("timer-rate", format_args!("rate {rate}")),
            _ => {
                self.violations.record("not-modelled", format_args!("timer rate {rate}"));
                return None;
            }
        }
        Some(5 * MICROSECOND * 10_u64.pow(u32::from(rate) - 2))
    }

    pub fn is_timer_running(&self) -> bool {
        self.agenda.has(Event::Timer) || self.agenda.has(Event::Timer2)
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
            Supply::On | Supply::Sag => true,
            Supply::Off | Supply::Fault => false,
            Supply::Atx => self.memory.get(ATX_PIN_MODE) == DRIVE_HIGH,
        }
    }
}
