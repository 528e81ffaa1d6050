//! What the firmware does with each setup packet. It never stalls one.

use super::{Field, Step, power, reply, reply_with, write_each};
use crate::sim::chip::Chip;
use crate::sim::chip::regs::*;
use crate::sim::firmware::descriptors::{GET_DESCRIPTOR, Identity, Interface, SERIAL_STRING};
use crate::sim::firmware::interface::Wake;
use crate::sim::spec::Build;
use crate::sim::timing::LOOP_TURN;
use crate::sim::tlp::Nanos;
use crate::usb::Speed;

impl Field {
    pub(super) fn serve_request(&mut self, chip: &mut Chip) {
        let [kind, request, value_low, value_high, index_low, index_high, length_low, length_high] =
            chip.array(SETUP);
        let value = u16::from_le_bytes([value_low, value_high]);
        let length = usize::from(u16::from_le_bytes([length_low, length_high]));
        let is_august = self.build == Build::August;
        match (kind, request) {
            // The payload of an F0 OUT is used at its status stage.
            (0x40, 0xF0) => return,
            (0xC0, 0xF0) => return self.fetch_completion(chip),
            (0xC0, 0xE4) => return self.read_xdata(chip, index_high, value, length),
            (0xC0, 0xC0) if is_august => return power::send_telemetry(chip),
            (0x40, 0xF3) if value & 1 != 0 => return self.power_on(chip),
            GET_DESCRIPTOR => return self.send_descriptor(chip, value, length),
            (0x80..=0x82, 0x00) if is_august && value == 0 && length == 2 => {
                return reply_with(chip, &[(kind == 0x80).into(), 0]);
            }
            (0x40, 0xE5) => chip.write_banked(index_high, value, index_low),
            (0x40, 0xF2) => arm_sram(chip, value, index_low, index_high),
            (0x40, 0xF3) => self.power_off(chip),
            (0x00, 0x05) => write_each(chip, &[(USB_ADDR, 0x80 | value_low), (USB_ADDR_GO, 0x02)]),
            (0x02, 0x01) if value_low == 0 => match index_low {
                0x02 => self.cancel_stream(chip, &[0x08]),
                0x81 => self.cancel_stream(chip, &[0x01]),
                _ => self.cancel_stream(chip, &[]),
            },
            (0x01, 0x0B) => self.cancel_stream(chip, &[0x01, 0x08]),
            (0x00, 0x09) => {
                if is_august && chip.read(SRAM_STATUS) != 0 {
                    reset_sram_engine(chip);
                }
                chip.write(MSC_CTRL, 0x00);
                self.cancel_stream(chip, &[0x01, 0x08]);
            }
            _ => {
                // An unknown IN request is a fair probe, but a write looks as if it had worked.
                if kind & 0xE0 == 0x40 {
                    let detail = format_args!("type {kind:02X}, request {request:02X}");
                    chip.violations.record("unknown-request", detail);
                }
                if length != 0 {
                    return;
                }
            }
        }
        if !chip.restart_requested {
            reply(chip, 0);
        }
    }

    fn cancel_stream(&mut self, chip: &mut Chip, flushes: &[u8]) {
        flushes.iter().for_each(|&flush| chip.write(BULK_CMD, flush));
        self.stream_left = 0;
    }

    fn read_xdata(&mut self, chip: &mut Chip, bank: u8, address: u16, length: usize) {
        let limit = if self.is_usb2 { 64 } else { 512 };
        if length > limit {
            let detail = format_args!("{length} bytes at {address:04X}; the limit is {limit}");
            chip.violations.record("xdata-read-too-long", detail);
        }
        self.step = Step::Copying { bank, address, done: 0, len: length.min(limit) as u16 };
    }

    /// Copies a byte at a time while the card runs on, so a value that it changes can tear.
    pub(super) fn copy_bytes(&mut self, chip: &mut Chip, until: Nanos) -> Option<Wake> {
        let Step::Copying { bank, address, done, len } = &mut self.step else { return None };
        while *done < *len {
            let byte = chip.read_banked(*bank, address.wrapping_add(*done));
            chip.write(CONTROL_BUFFER + *done, byte);
            let pause = if *done == 0 && *len > 1 { chip.hazards.tear() } else { 0 };
            *done += 1;
            let next = chip.now() + LOOP_TURN + pause;
            if next >= until {
                return Some(Wake::At(next));
            }
            chip.advance_to(next);
        }
        reply(chip, usize::from(*len));
        self.step = Step::Idle;
        None
    }

    fn send_descriptor(&self, chip: &mut Chip, value: u16, length: usize) {
        let vendor_id = match self.build {
            Build::April => 0xADD1,
            Build::August => 0x3801,
        };
        let identity = Identity {
            vendor_id,
            product_id: 0x0001,
            version: 0x0001,
            manufacturer: "tiny".into(),
            product: self.build.product().into(),
            serial: if value == SERIAL_STRING { read_serial(chip) } else { String::new() },
            interface: Interface::Vendor,
        };
        let speed = if self.is_usb2 { Speed::High } else { Speed::Super };
        if let Some(bytes) = identity.descriptor(speed, value) {
            reply_with(chip, &bytes[..length.min(bytes.len())]);
        }
    }
}

/// The serial number comes from the flash each time, through the buffer that bulk OUT shares.
fn read_serial(chip: &mut Chip) -> String {
    for (opcode, format, len) in [(0xB1, 0x04, 0), (0x03, 0x07, 5), (0xC1, 0x04, 0)] {
        write_each(chip, &[(SPI_MODE, 0x00), (SPI_OPCODE, opcode), (SPI_FORMAT, format)]);
        write_each(chip, &SPI_ADDR.map(|register| (register, 0x00)));
        chip.store(SPI_LEN, &[0, len]);
        chip.write(SPI_GO, 0x01);
        while chip.read(SPI_GO) != 0 {
            chip.advance_to(chip.next_event());
        }
    }
    hex::encode(chip.bytes(BULK_OUT_BUFFER, 4))
}

fn arm_sram(chip: &mut Chip, value: u16, first: u8, slots: u8) {
    chip.write(SRAM_RESET, 0x00);
    chip.store(SECTOR_SIZE, &[0x02, 0x00]);
    write_each(chip, &[(SRAM_FIRST, 0x80 | first), (SRAM_END, first.wrapping_add(slots.max(1)))]);
    chip.store(SECTOR_COUNT, &(value & 0x7FFF).to_be_bytes());
    chip.write(SRAM_CMD, if value & 0x8000 == 0 { 0x03 } else { 0x02 });
    chip.write(SRAM_SLOT, first);
}

fn reset_sram_engine(chip: &mut Chip) {
    for (address, keep, set) in [
        (SRAM_RESET, 0xFF, 0x01),
        (MSC_CTRL, 0xFF, 0x01),
        (SRAM_RESET, 0xFF, 0x08),
        (SRAM_RESET, 0xFE, 0x00),
        (MSC_CTRL, 0xFE, 0x00),
        (SRAM_RESET, 0xF7, 0x00),
        (BRIDGE_CTRL, 0xFF, 0x04),
        (BRIDGE_CTRL, 0xFB, 0x00),
    ] {
        chip.modify(address, keep, set);
    }
}
