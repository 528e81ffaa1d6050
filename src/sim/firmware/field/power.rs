//! Boot, slot power and telemetry. The PHY tuning tables are left out: the model has no PHY.

use super::{Field, Step, print, reply, reply_with, write_each};
use crate::sim::chip::Chip;
use crate::sim::chip::regs::*;
use crate::sim::firmware::interface::Wake;
use crate::sim::spec::Build;

const LINK_READINGS: u8 = 20;
const STABLE_READINGS: u8 = 3;

/// The pin of each LED.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Led {
    Red = 0,
    Green = 8,
    Blue = 14,
}

impl Field {
    pub(super) fn boot(&mut self, chip: &mut Chip) -> Option<Wake> {
        chip.modify(UART_LINE, 0xC7, 0x00);
        print(chip, "field firmware model: booting");
        write_each(chip, &[(CPU_EVENT, 0x04), (BUF_ROUTE, 0x02), (SPI_DIV, 0x04)]);
        if self.build == Build::April {
            chip.modify(CLOCK_CTRL, 0xFF, 0x01);
        }
        write_each(chip, &[(TLP_LEN, 0x01), (TLP_TAG, 0x20)]);
        self.power_off(chip);
        self.power_on(chip);
        None
    }

    pub(super) fn power_off(&mut self, chip: &mut Chip) {
        write_each(chip, &[(SLOT_RESET, 0x01), (LINK_CTRL, 0x00), (TRAIN_CTRL, 0x00)]);
        chip.modify(SLOT_AUX, 0xFE, 0x00);
        chip.modify(SLOT_3V3, 0xDF, 0x00);
        self.light(chip, Led::Blue);
    }

    pub(super) fn power_on(&mut self, chip: &mut Chip) {
        write_each(chip, &[(SLOT_RESET, 0x01), (SPEED_CAP, 0x01)]);
        chip.modify(LINK_CTRL, 0xFE, 0x00);
        let route = chip.read_banked(1, BANK1_TLP_ROUTE);
        chip.write_banked(1, BANK1_TLP_ROUTE, route | 0x80);
        chip.modify(SLOT_3V3, 0xFF, 0x20);
        if self.build == Build::August {
            start_100_ms(chip);
            self.step = Step::SlotSettling;
            return;
        }
        chip.write(LANE_DISABLE, 0x0C);
        chip.modify(SLOT_AUX, 0xFF, 0x01);
        write_each(chip, &[(TRAIN_CTRL, 0x1C), (BRIDGE_CTRL, 0x10), (SLOT_RESET, 0x00)]);
        self.read_link(chip, 0, 0);
    }

    pub(super) fn continue_power_on(&mut self, chip: &mut Chip) -> Option<Wake> {
        if chip.read(TIMER_CSR) & 0x02 == 0 {
            return Some(Wake::Event);
        }
        match self.step {
            Step::LinkPolling { up_in_a_row: STABLE_READINGS, .. } => self.end_power_on(chip, true),
            Step::LinkPolling { readings: LINK_READINGS, .. } => self.end_power_on(chip, false),
            Step::LinkPolling { readings, up_in_a_row } => {
                self.read_link(chip, readings, up_in_a_row);
            }
            _ => {
                write_each(chip, &[(CLOCK_CTRL, 0x0E), (BOOT_MODE, 0x21), (LANE_DISABLE, 0x0C)]);
                chip.write(TRAIN_CTRL, 0x1C);
                chip.modify(SLOT_AUX, 0xFF, 0x01);
                chip.modify(BRIDGE_CTRL, 0xFF, 0x10);
                chip.write(SLOT_RESET, 0x00);
                self.read_link(chip, 0, 0);
            }
        }
        None
    }

    fn read_link(&mut self, chip: &mut Chip, readings: u8, up_in_a_row: u8) {
        let up_in_a_row = if chip.read(LTSSM) == 0x78 { up_in_a_row + 1 } else { 0 };
        self.step = Step::LinkPolling { readings: readings + 1, up_in_a_row };
        start_100_ms(chip);
    }

    fn end_power_on(&mut self, chip: &mut Chip, is_up: bool) {
        print(chip, &format!("field firmware model: LTSSM {:02X}", chip.read(LTSSM)));
        self.light(chip, if is_up { Led::Green } else { Led::Red });
        self.step = Step::Idle;
        if std::mem::replace(&mut self.usb_started, true) {
            return reply(chip, 0);
        }
        chip.modify(USB_POWER, 0xBF, 0x00);
        write_each(chip, &[(IRQ_ENABLE, 0x01), (USB_CFG, 0xE0), (BULK_IRQ_CFG, 0xF0)]);
        write_each(chip, &[(EP_CFG_A, 0x00), (EP_CFG_B, 0x00), (SS_EVENT_CFG, 0x33)]);
        if self.build == Build::August {
            write_each(chip, &[(GPIO_MODE + 9, 0x13), (GPIO_MODE + 10, 0x14), (I2C_MODE, 0xC4)]);
            chip.store(I2C_CLK, &[0x18, 0x4A]);
            chip.store(I2C_BUFFER, &[0x41, 0x27]);
            i2c(chip, [0x8A, 0, 1, 0]);
        }
    }

    fn light(&self, chip: &mut Chip, lit: Led) {
        if self.build == Build::August {
            for led in [Led::Red, Led::Green, Led::Blue] {
                chip.write(GPIO_MODE + led as u16, if led == lit { 0x02 } else { 0x03 });
            }
        }
    }
}

pub(super) fn send_telemetry(chip: &mut Chip) {
    let millivolts = u32::from(u16::from_be_bytes(read_monitor(chip, 2))) * 125 / 100;
    let milliamps = i32::from(i16::from_be_bytes(read_monitor(chip, 1))) * 2500 / 2197;
    let ([v0, v1, ..], [i0, i1, ..]) = (millivolts.to_le_bytes(), milliamps.to_le_bytes());
    let fault = chip.read(GPIO_LEVEL) & 0x02 == 0;
    reply_with(chip, &[v0, v1, i0, i1, fault.into()]);
}

/// A failed read gives zero.
fn read_monitor(chip: &mut Chip, register: u8) -> [u8; 2] {
    chip.modify(BUF_ROUTE, 0xFF, 0x10);
    let answered = i2c(chip, [0x8A, register, 0, 1]) == 0x42 && i2c(chip, [0x8B, 0, 0, 2]) == 0x48;
    chip.modify(BUF_ROUTE, 0xEF, 0x00);
    if answered { chip.array(I2C_BUFFER) } else { [0; 2] }
}

fn i2c(chip: &mut Chip, [address, first, write, read_len]: [u8; 4]) -> u8 {
    write_each(chip, &[(I2C_ADDR, address), (I2C_FIRST, first), (I2C_WRITE, write)]);
    write_each(chip, &[(I2C_READ_LEN, read_len), (I2C_CSR, 0xFF), (I2C_CSR, 0x01)]);
    while chip.read(I2C_CSR) & 0x40 == 0 {
        chip.advance_to(chip.next_event());
    }
    let result = chip.read(I2C_CSR);
    chip.write(I2C_CSR, 0x40);
    result
}

fn start_100_ms(chip: &mut Chip) {
    write_each(chip, &[(TIMER_CSR, 0x04), (TIMER_CSR, 0x02)]);
    chip.modify(TIMER_MODE, 0xF8, 0x04);
    chip.store(TIMER_COUNT, &200_u16.to_be_bytes());
    chip.write(TIMER_CSR, 0x01);
}
