//! The SPI controller, with the faults that have been reported from hardware.

use super::events::Event;
use super::regs::*;
use super::state::Chip;
use crate::sim::tlp::Nanos;

const LONGEST: usize = 0x1000;
/// Assumed: the clock rate is not published.
const TIME_PER_BYTE: Nanos = 80;
/// Assumed: how long "just before a read" is, in which a store races with the controller.
pub(super) const SETTLING: Nanos = 5_000;
/// A bit of the format that has no known effect.
const IGNORED: u8 = 0x04;
const NO_ADDRESS: u8 = 0x00;
const THREE_ADDRESS_BYTES: u8 = 0x03;
const READ: u8 = 0x03;
const PROGRAM: u8 = 0x02;
const CORRUPTED_CHUNKS: f64 = 0.013;

impl Chip {
    pub(super) fn start_spi(&mut self, command: u8) {
        if command & 1 == 0 {
            return;
        }
        if self.memory.get(SPI_GO) != 0 {
            self.violations.record("spi-busy", "a transaction began before the last had ended");
        }
        let fills_buffer = self.memory.get(SPI_MODE) == 0 && self.memory.word(SPI_LEN) != 0;
        if fills_buffer && self.now < self.buffer_settles {
            self.violations.record("spi-buffer-race", "a store to 7000 just before a read");
        }
        self.memory.set(SPI_GO, 1);
        let bytes = self.memory.word(SPI_LEN).min(LONGEST) as Nanos + 4;
        self.agenda.set(Event::Spi, self.now + bytes * TIME_PER_BYTE);
    }

    pub(super) fn finish_spi(&mut self) {
        self.memory.set(SPI_GO, 0);
        let [opcode, format, mode] = [SPI_OPCODE, SPI_FORMAT, SPI_MODE].map(|r| self.memory.get(r));
        let len = self.memory.word(SPI_LEN);
        let alters = matches!(opcode, 0x01 | PROGRAM | 0x20 | 0xD8);
        let is_set_up = self.memory.get(SPI_DIV) == 0x04
            && self.memory.get(BUF_ROUTE) & 0x06 == 0x02
            && (!alters || self.memory.get(CLOCK_CTRL) & 1 != 0);
        let is_known = matches!(format & !IGNORED, NO_ADDRESS | THREE_ADDRESS_BYTES)
            && mode <= 1
            && len <= LONGEST
            && (len == 0 || self.memory.word(SPI_OFFSET) == 0);
        if !is_set_up || !is_known {
            let rule = if is_set_up { "spi-settings" } else { "spi-not-set-up" };
            let detail =
                format_args!("{opcode:02X}, format {format:02X}, mode {mode}, {len} bytes");
            return self.violations.record(rule, detail);
        }
        let [low, middle, high] = SPI_ADDR.map(|register| usize::from(self.memory.get(register)));
        let address =
            (format & !IGNORED == THREE_ADDRESS_BYTES).then_some(high << 16 | middle << 8 | low);
        let mut data = self.memory.load(BULK_OUT_BUFFER, len).to_vec();
        if mode == 1 || len == 0 {
            if opcode == PROGRAM && len > 0 {
                self.spoil_staged(&mut data);
            }
            self.flash.command(self.now, opcode, address, &data);
            return self.check_power();
        }
        self.flash.query(self.now, opcode, address, &mut data);
        if opcode == READ && !self.flash.is_in_otp() {
            self.spoil_read(&mut data);
        }
        if !self.is_buffer_held() {
            self.memory.store(BULK_OUT_BUFFER, &data);
        }
    }

    /// Takes the chip off the bus if the flash's last change was the one that `cut=N` names.
    pub fn check_power(&mut self) {
        if self.flash.power_failed {
            self.stop_usb();
        }
    }

    fn spoil_staged(&mut self, data: &mut [u8]) {
        let came_by_bulk = self.memory.word(BULK_OUT_LEN) == data.len().next_multiple_of(4);
        let is_usb2 = self.usb_speed().is_some_and(|speed| !speed.is_super());
        let dependable = if came_by_bulk && is_usb2 { 64 } else { 128 };
        if data.len() > dependable {
            let detail = format_args!("{} bytes, of which {dependable} are sound", data.len());
            self.violations.record("spi-staged-too-much", detail);
            self.spi_faults.fill(&mut data[dependable..]);
        }
        if self.spi_faults.f64() < CORRUPTED_CHUNKS {
            data[self.spi_faults.usize(..data.len())] ^= self.spi_faults.u8(1..);
        }
    }

    /// Leaves in place what the buffer held: often its first byte, and the end of a short read.
    fn spoil_read(&mut self, data: &mut [u8]) {
        let old = self.memory.load(BULK_OUT_BUFFER, data.len());
        if self.spi_faults.bool() {
            data[0] = old[0];
        }
        if data.len() < LONGEST && self.spi_faults.bool() {
            let filled = self.spi_faults.usize(..data.len());
            data[filled..].copy_from_slice(&old[filled..]);
        }
    }
}
