//! The event loop that takes the host, the chip and the firmware through modelled time.

use super::chip::Chip;
use super::chip::regs::BOOT_MODE;
use super::firmware::{self, Firmware, Wake};
use super::flash::contents::{self, Program};
use super::mishap::{Mishap, Mishaps};
use super::port::Client;
use super::spec::Spec;
use super::timing::{self, NEVER};
use super::tlp::Nanos;
use crate::usb::{Completion, DeviceInfo, Pipe};

/// How far firmware runs in one go. Nothing that it does reaches a waiting caller sooner.
const TURN: Nanos = timing::HOST_COMPLETE;
const FROM_CODE_RAM: u8 = 0x01;

/// What the host's operating system knows about the dock. `os.rs` keeps it up to date.
#[derive(Default)]
pub(super) struct Os {
    pub transfers: u64,
    pub waits: u64,
    clients: u64,
    /// The stay on the bus that has been enumerated, and what came of it.
    pub enumerated: Option<(u64, Option<DeviceInfo>)>,
    pub owner: Option<Client>,
}

impl Os {
    pub fn new_client(&mut self) -> Client {
        self.clients += 1;
        Client(self.clients)
    }
}

pub(super) struct World {
    pub spec: Spec,
    pub chip: Chip,
    pub os: Os,
    pub mishaps: Mishaps,
    /// The host's time.
    pub now: Nanos,
    /// Whether nobody has waited for the dock since it got power.
    pub is_just_powered: bool,
    program: Program,
    firmware: Box<dyn Firmware>,
    wake: Wake,
    /// The chip's count of events when the firmware last ran.
    events_seen: u64,
    in_reset: bool,
    strap_high: bool,
}

impl World {
    pub fn new(spec: Spec, mut chip: Chip) -> Self {
        let program = run_rom(&mut chip);
        Self {
            firmware: firmware::start(&program, &spec, &chip),
            mishaps: Mishaps::new(&spec),
            spec,
            chip,
            os: Os::default(),
            now: 0,
            is_just_powered: true,
            program,
            wake: Wake::At(0),
            events_seen: 0,
            in_reset: false,
            strap_high: false,
        }
    }

    pub fn power_cycle(&mut self) {
        self.chip.power_on_reset();
        self.chip.flash.set_strapped(self.strap_high);
        self.is_just_powered = true;
        self.boot(0);
    }

    /// Sets the debug port's two pins. The strap counts when reset ends.
    pub fn drive_pins(&mut self, reset: bool, strap: bool) {
        let is_booting =
            !self.in_reset && self.chip.is_plugged() && self.chip.usb_speed().is_none();
        if self.strap_high && !strap && is_booting {
            self.chip.violations.record("strap-dropped", "before the ROM had enumerated");
        }
        self.strap_high = strap;
        let was_in_reset = std::mem::replace(&mut self.in_reset, reset);
        if reset {
            self.chip.power_on_reset();
        } else if was_in_reset {
            self.power_cycle();
        }
    }

    fn boot(&mut self, delay: Nanos) {
        self.program = run_rom(&mut self.chip);
        self.firmware = firmware::start(&self.program, &self.spec, &self.chip);
        self.wake = Wake::At(self.chip.now() + delay);
    }

    /// Code RAM is kept, unless the firmware has asked for the ROM.
    fn restart_cpu(&mut self) {
        self.chip.restart_cpu();
        let asks_for_rom = self.chip.read(BOOT_MODE) & FROM_CODE_RAM == 0;
        if asks_for_rom || self.chip.readings().restart_reloads {
            return self.boot(timing::CPU_RESTART);
        }
        if !self.firmware.restart() {
            self.firmware = firmware::start(&self.program, &self.spec, &self.chip);
        }
        self.wake = Wake::At(self.chip.now() + timing::CPU_RESTART);
    }

    /// Lets the host's time pass until `deadline`, or until the time that `sooner` names.
    pub fn run(&mut self, deadline: Nanos, sooner: impl Fn(&Chip) -> Nanos) {
        loop {
            let stop = deadline.min(sooner(&self.chip));
            let event = self.chip.next_event();
            let wake = match self.wake {
                _ if self.in_reset || self.chip.flash.power_failed => NEVER,
                Wake::At(time) => time,
                Wake::Interrupt if self.chip.usb_interrupt() => self.chip.now(),
                Wake::Event if self.chip.events_seen() != self.events_seen => self.chip.now(),
                Wake::Interrupt | Wake::Event => NEVER,
            };
            if event <= wake && event <= stop {
                self.chip.advance_to(event);
            } else if wake < stop {
                self.chip.advance_to(wake);
                self.wake = self.firmware.run(&mut self.chip, stop.min(wake + TURN));
                self.events_seen = self.chip.events_seen();
                if self.chip.restart_requested {
                    self.restart_cpu();
                }
            } else {
                self.chip.advance_to(stop);
                self.now = self.now.max(stop);
                return;
            }
        }
    }

    pub fn sleep_until(&mut self, deadline: Nanos) {
        self.run(deadline, |_| NEVER);
    }

    /// Waits for the oldest transfer of `client` on `pipe`, and says when it came back.
    pub fn reap(&mut self, client: Client, pipe: Pipe, deadline: Nanos) -> Option<Completion> {
        self.run(deadline, |chip| chip.port.delivery(client, pipe));
        let delivery = self.chip.port.delivery(client, pipe);
        if delivery > self.now {
            return None;
        }
        self.chip.port.collect(client, pipe)
    }

    pub fn suffer(&mut self, mishap: Mishap) {
        tracing::debug!("mishap: {mishap:?}");
        self.mishaps.count += 1;
        match mishap {
            Mishap::DeadHostController => self.mishaps.host_is_dead = true,
            Mishap::Unplug => self.chip.set_plugged(false),
            Mishap::Sleep(duration) => self.mishaps.sleep = Some(duration),
            Mishap::LinkLoss(duration) => self.chip.lose_link(timing::nanos(duration)),
            Mishap::CardReset => self.chip.as_card(|fabric, _, _| fabric.reset_card_unasked()),
            Mishap::AllOnes => self.chip.fabric.stun_card(),
            Mishap::BrownOut => self.power_cycle(),
            Mishap::WedgedTlpEngine => self.chip.is_wedged = true,
            Mishap::CardAsleep => self.chip.fabric.put_card_to_sleep(),
            Mishap::DecodingOff => self.chip.fabric.stop_decoding(false),
            Mishap::ForwardingOff => self.chip.fabric.stop_decoding(true),
            Mishap::LostCompletion => self.chip.fabric.upsets.lost_completions += 1,
            Mishap::SelfReset => self.chip.fabric.start_self_reset(self.now),
            _ => self.mishaps.strike_next_transfer(mishap),
        }
    }

    /// Causes what is due as a transfer starts, and returns what strikes that transfer itself.
    pub fn next_turn(&mut self) -> Option<Mishap> {
        self.mishaps.start_turn().into_iter().for_each(|mishap| self.suffer(mishap));
        self.mishaps.for_this_transfer(self.now)
    }
}

/// What the ROM does at reset: it loads the image, if that is valid and the strap is low.
fn run_rom(chip: &mut Chip) -> Program {
    let is_strapped = chip.flash.is_strapped();
    let in_flash = contents::program(chip.flash.cells(), chip.readings().rom_checks);
    let program = if is_strapped { Program::Rom } else { in_flash };
    if program != Program::Rom {
        chip.modify(BOOT_MODE, 0xFF, FROM_CODE_RAM);
    }
    program
}
