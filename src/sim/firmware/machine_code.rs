//! Runs an image on the register model, keeping the CPU's clock and the chip's time in step.

use super::interface::{Firmware, Wake};
use crate::sim::chip::regs::*;
use crate::sim::chip::{Chip, RegisterWrite};
use crate::sim::cpu::{Bus, Cpu, Effect, clock_at, image, nanos};
use crate::sim::flash::contents;
use crate::sim::spec::Readings;
use crate::sim::timing::MILLISECOND;
use crate::sim::tlp::Nanos;

/// A program that runs this many instructions with neither an idle loop nor any output has most
/// likely hung. The longest honest wait known, the field firmware's for a completion, is shorter.
const RUNAWAY: u64 = 12_000_000;
/// From then on it gets this many instructions after each event or pause, to spare real time.
const RUNAWAY_SLICE: u64 = 2_000;
const RUNAWAY_PAUSE: Nanos = 10 * MILLISECOND;

const SPI_START: u16 = 0xC8A9;

/// Makes the model that takes over where the code is only a stand-in for the field firmware.
type MakeModel = Box<dyn Fn() -> Box<dyn Firmware> + Send>;

/// The firmware that an image's body is, just out of reset.
pub(super) fn start(body: &[u8], readings: Readings, make_model: MakeModel) -> Box<dyn Firmware> {
    let mut cpu = Cpu::new(&image::lay_out(body), 0);
    cpu.loads_follow_code_write = readings.loads_follow_code_write;
    Box::new(Program { cpu, fruitless: 0, make_model, model: None })
}

struct Program {
    cpu: Cpu,
    /// Instructions since the last idle loop or output.
    fruitless: u64,
    make_model: MakeModel,
    model: Option<Box<dyn Firmware>>,
}

impl Firmware for Program {
    fn run(&mut self, chip: &mut Chip, until: Nanos) -> Wake {
        if let Some(model) = &mut self.model {
            return model.run(chip, until);
        }
        self.cpu.clock = self.cpu.clock.max(clock_at(chip.now()));
        loop {
            let events = chip.events_seen();
            let is_idle = self.run_to(chip, until.min(chip.next_event()));
            chip.advance_to(nanos(self.cpu.clock));
            if self.model.is_some() {
                return Wake::At(chip.now());
            }
            if is_idle && chip.events_seen() == events && !chip.awaits_completion() {
                return Wake::Event;
            }
            if self.fruitless >= RUNAWAY {
                return Wake::At(chip.next_event().min(chip.now() + RUNAWAY_PAUSE));
            }
            if chip.now() >= until || chip.restart_requested {
                return Wake::At(chip.now());
            }
        }
    }

    fn restart(&mut self) -> bool {
        self.cpu.restart();
        (self.fruitless, self.model) = (0, None);
        true
    }
}

impl Program {
    /// Runs while the chip stands still, at most until `time`. Says if the program is idle.
    fn run_to(&mut self, chip: &mut Chip, time: Nanos) -> bool {
        let cpu = &mut self.cpu;
        let (clock, skipped, instructions) = (cpu.clock, cpu.skipped, cpu.instructions);
        let waits_for_card = chip.awaits_completion();
        let budget = RUNAWAY.saturating_sub(self.fruitless).max(RUNAWAY_SLICE);
        cpu.set_int0(chip.usb_interrupt());
        let mut xdata = Xdata { chip, has_output: false };
        let is_idle = cpu.run(&mut xdata, clock_at(time).max(clock + 1), budget);

        let before = self.fruitless;
        let has_progressed = is_idle || xdata.has_output;
        self.fruitless = if has_progressed { 0 } else { before + cpu.instructions - instructions };
        if before < RUNAWAY && self.fruitless >= RUNAWAY {
            let detail = format_args!("at {:04X}: never idle, so now slowed down", cpu.state.pc);
            chip.violations.record("cpu-runaway", detail);
        }
        if let Some((fault, address)) = cpu.fault.take() {
            if contents::is_field_model(&cpu.code[address.into()..]) {
                self.model = Some((self.make_model)());
            } else {
                chip.violations.record(fault.rule(), format_args!("at {address:04X}: {fault}"));
            }
            return false;
        }
        let idled = if waits_for_card { 0 } else { cpu.skipped - skipped };
        chip.probe.clocks += cpu.clock - clock - idled;
        is_idle
    }
}

struct Xdata<'a> {
    chip: &'a mut Chip,
    has_output: bool,
}

impl Bus for Xdata<'_> {
    fn read(&mut self, clock: u64, bank: u8, address: u16) -> u8 {
        self.chip.advance_to(nanos(clock));
        self.chip.read_banked(bank, address)
    }

    fn write(&mut self, clock: u64, bank: u8, address: u16, value: u8) -> Effect {
        let chip = &mut *self.chip;
        chip.advance_to(nanos(clock));
        if bank == 0 && matches!(address, ..0x9000 | CONTROL_BUFFER..0xA000) {
            let effect = if chip.read(address) == value { Effect::None } else { Effect::Memory };
            chip.write(address, value);
            return effect;
        }
        chip.probe.record(RegisterWrite { clock, bank, address, value });
        self.has_output |= matches!(address, EP0_CMD | BULK_CMD | TLP_GO | SPI_START);
        chip.write_banked(bank, address, value);
        // Streams write these most, and they only hold a value.
        if let TLP_TYPE..TLP_GO | TLP_STATUS = address { Effect::Memory } else { Effect::Hardware }
    }
}
