//! The I2C controller, and the INA231 that watches the dock's 12 V supply.

use super::events::Event;
use super::regs::*;
use super::state::Chip;
use crate::sim::spec::Supply;
use crate::sim::timing::{I2C_TRANSACTION, MILLISECOND};

const MONITOR_ADDRESS: u8 = 0x45;
const DEFAULT_CONFIGURATION: u16 = 0x4127;
const SHUNT_MICROOHMS: u32 = 2197;

const POINTER_WRITTEN: u8 = 0x42;
const WRITE_DONE: u8 = 0x44;
const READ_DONE: u8 = 0x48;
const READ_REFUSED: u8 = 0x58;
const WRITE_REFUSED: u8 = 0x60;

impl Chip {
    pub(super) fn command_i2c(&mut self, command: u8) {
        if command == 0x01 {
            self.agenda.set(Event::I2c, self.now + I2C_TRANSACTION);
        } else {
            self.memory.clear_bits(I2C_CSR, command);
        }
    }

    pub(super) fn finish_i2c(&mut self) {
        let address = self.memory.get(I2C_ADDR);
        let answers = self.dock.has_monitor && address >> 1 == MONITOR_ADDRESS;
        let result = match (address & 1 != 0, answers) {
            (true, false) => READ_REFUSED,
            (false, false) => WRITE_REFUSED,
            (true, true) => {
                // Unrouted, the data never reaches the buffer.
                if self.memory.get(BUF_ROUTE) & 0x10 != 0 {
                    let len = usize::from(self.memory.get(I2C_READ_LEN)).min(2);
                    self.memory.store(I2C_BUFFER, &self.monitor_register().to_be_bytes()[..len]);
                }
                READ_DONE
            }
            (false, true) => self.write_monitor(),
        };
        self.memory.set(I2C_CSR, result);
    }

    fn write_monitor(&mut self) -> u8 {
        self.monitor.pointer = self.memory.get(I2C_FIRST);
        if self.memory.get(I2C_WRITE) == 0 || self.memory.get(I2C_READ_LEN) != 0 {
            return POINTER_WRITTEN;
        }
        if self.monitor.pointer == 0 {
            self.monitor.configuration = Some(self.memory.word(I2C_BUFFER) as u16);
        }
        WRITE_DONE
    }

    /// The readings are those published for a dock with a GPU: 87 W running and 0.5 W off.
    fn monitor_register(&self) -> u16 {
        let (millivolts, milliamps) = match self.is_supply_on() {
            false => (50, 0),
            true if !self.fabric.has_card() => (13_700, 0),
            // Made up: the load changes each second, and the card keeps working.
            true if self.is_slot_powered() && self.dock.supply == Supply::Sag => {
                [(10_800, 8_050), (9_900, 12_000)][(self.now / (1000 * MILLISECOND) % 2) as usize]
            }
            true if self.is_slot_powered() => (13_700, 6_350),
            true => (13_700, 36),
        };
        match self.monitor.pointer {
            0 => self.monitor.configuration.unwrap_or(DEFAULT_CONFIGURATION),
            // In steps of 2.5 µV across the shunt, and of 1.25 mV.
            1 => (milliamps * SHUNT_MICROOHMS / 2500) as u16,
            2 => (millivolts * 100 / 125) as u16,
            _ => 0,
        }
    }
}
