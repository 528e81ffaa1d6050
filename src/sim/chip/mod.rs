//! The ASM2464PD as its firmware sees it: XDATA, and the blocks behind the registers.
//!
//! `state.rs` and `blocks.rs` hold the data. Each block's behaviour is an `impl Chip` in a file of
//! its own, and this file passes register accesses and due events to the right one.

mod assumptions;
mod authors;
mod blocks;
mod board;
mod bulk;
mod control;
mod events;
mod i2c;
mod link;
mod memory;
mod probe;
pub(super) mod regs;
mod restart;
mod spi;
mod sram;
mod sram_map;
mod state;
mod tlp_engine;
mod usb;

use self::blocks::{Attachment, Engine, Link, Monitor, RawEndpoints, Stage};
use self::events::{Agenda, Event};
use self::memory::Memory;
use self::probe::Probe;
pub use self::probe::RegisterWrite;
use self::regs::*;
pub(super) use self::state::Chip;
use super::fabric::Fabric;
use super::flash::Nor;
use super::hazards::Hazards;
use super::port::Port;
use super::spec::Spec;
use super::timing::NEVER;
use super::tlp::{Nanos, Upstream};
use super::violations::Violations;
use crate::usb::Pipe;

const RAM_SIZE: usize = 0x6000;

impl Chip {
    pub fn new(spec: &Spec, mut fabric: Fabric, flash: Nor, violations: Violations) -> Self {
        fabric.set_strict(spec.strict);
        fabric.set_hazards(spec.hazards, spec.seed);
        let mut chip = Self {
            port: Port::default(),
            fabric,
            flash,
            hazards: Hazards::new(spec.hazards, spec.seed),
            memory: Memory::new(violations.clone()),
            violations,
            tlps_sent: 0,
            lost_starts: 0,
            probe: Probe::default(),
            restart_requested: false,
            is_wedged: false,
            strict: spec.strict,
            dock: spec.dock,
            now: 0,
            agenda: Agenda::new(),
            events_seen: 0,
            usb: Attachment::default(),
            leftovers: None,
            restart: None,
            slot_switched_off: None,
            control: Stage::Idle,
            bulk: RawEndpoints::default(),
            answer: None,
            posting_until: 0,
            sram: Engine::default(),
            link: Link::default(),
            monitor: Monitor::default(),
            spi_faults: fastrand::Rng::with_seed(spec.seed),
            buffer_settles: 0,
            ram_noise: fastrand::Rng::with_seed(spec.seed),
            uart_line: Vec::new(),
        };
        chip.power_on_reset();
        chip
    }

    /// Removes all power and applies it again: only the cable stays as it is.
    pub fn power_on_reset(&mut self) {
        self.stop_usb();
        self.flash.power_up();
        self.agenda = Agenda::new();
        self.memory = Memory::new(self.violations.clone());
        self.ram_noise.fill(&mut self.memory.bank0[..RAM_SIZE]);
        self.answer = None;
        self.is_wedged = false;
        (self.restart, self.slot_switched_off) = (None, None);
        self.sram = Engine::default();
        self.monitor = Monitor::default();
        for (address, value) in [
            (ADMIN_SUBMISSION_BASE, [0x08, 0x00].as_slice()),
            (ADMIN_COMPLETION_BASE, &[0x08, 0x02]),
            (IO_SUBMISSION_BASE, &[0x08, 0x20]),
            (IO_COMPLETION_BASE, &[0x08, 0x22]),
            (BRIDGE_CTRL, &[0x01]),
            (SPI_FORMAT, &[0x04]),
            (USB3_ENABLE, &[0x01]),
            (POWER_DOMAINS, &[0x80]),
            (UART_TX_FREE, &[16]),
            (UART_LINE, &[0x0B]),
        ] {
            self.memory.store(address, value);
        }
        self.reset_link();
        self.fabric.reset_ports();
        for (start, len) in memory::windows() {
            self.show_card(start, len);
        }
    }

    /// Lets time pass. This costs one comparison unless an event is due.
    pub fn advance_to(&mut self, time: Nanos) {
        while self.agenda.next <= time {
            self.now = self.now.max(self.agenda.next);
            self.events_seen += 1;
            match self.agenda.pop() {
                Event::Fabric => self.run_fabric(),
                Event::Completion => self.complete_tlp(),
                Event::Landing => self.land_upload(),
                Event::Control => self.next_control_stage(),
                Event::ControlExpiry => self.expire_control(),
                Event::BulkOut => self.move_bulk(Pipe::BulkOut),
                Event::BulkIn => self.move_bulk(Pipe::BulkIn),
                Event::LatePacket => self.report_packet(),
                Event::UsbLink => self.train_usb(),
                Event::LinkEventsOverdue => self.require_link_events_served(),
                Event::PcieLink => self.update_link(),
                Event::Timer => self.memory.set_bits(TIMER_CSR, 0x02),
                Event::Timer2 => self.memory.set_bits(TIMER2_CSR, 0x02),
                Event::I2c => self.finish_i2c(),
                Event::Spi => self.finish_spi(),
            }
        }
        if time > self.now {
            self.now = time;
        }
    }

    pub fn spend(&mut self, duration: Nanos) {
        self.advance_to(self.now + duration);
    }

    /// Lets the card catch up with the chip's time and see what has changed in its memory.
    pub fn run_fabric(&mut self) {
        self.fabric.advance(self.now, &mut self.memory);
        self.after_fabric();
    }

    /// Lets `access` use the chip's memory as the card, now.
    pub fn as_card<T>(
        &mut self,
        access: impl FnOnce(&mut Fabric, Nanos, &mut dyn Upstream) -> T,
    ) -> T {
        self.run_fabric();
        let outcome = access(&mut self.fabric, self.now, &mut self.memory);
        self.after_fabric();
        outcome
    }

    fn after_fabric(&mut self) {
        // The card may have written memory that firmware polls.
        self.events_seen += 1;
        let next = self.fabric.next_event().map_or(NEVER, |at| at.max(self.now + 1));
        self.agenda.set(Event::Fabric, next);
        if std::mem::take(&mut self.memory.completion_written) {
            self.trigger_download();
        }
    }

    /// A read by the CPU with the bank register at `bank`. No read has a side effect.
    pub fn read_banked(&mut self, bank: u8, address: u16) -> u8 {
        match bank {
            0 => self.read(address),
            1 => self.memory.bank1[usize::from(address)],
            _ => {
                self.unknown_bank(bank, address);
                0
            }
        }
    }

    pub fn write_banked(&mut self, bank: u8, address: u16, value: u8) {
        match bank {
            0 => self.write(address, value),
            1 => self.memory.bank1[usize::from(address)] = value,
            _ => self.unknown_bank(bank, address),
        }
    }

    fn unknown_bank(&self, bank: u8, address: u16) {
        self.violations.record("unknown-bank", format_args!("{address:04X} in bank {bank}"));
    }

    pub fn read(&self, address: u16) -> u8 {
        match address {
            USB_PENDING => self.usb_pending(),
            IRQ_PENDING => (self.usb_pending() != 0).into(),
            USB_CFG => self.memory.get(USB_CFG) & 0x3F,
            SRAM_STATUS => u8::from(self.sram.is_busy()) << 1,
            GPIO_LEVEL..=GPIO_LEVEL_LAST => self.gpio_levels(address - GPIO_LEVEL),
            _ => self.memory.get(address),
        }
    }

    pub fn write(&mut self, address: u16, value: u8) {
        self.follow_warm_start(address, value);
        match address {
            0x6000..=0x6FFF | CPU_EVENT => {}
            USB_CYCLE => self.cycle_usb(value),
            USB_SPEED | LTSSM | LINK_STATUS | REVISION | UART_TX_FREE => {}
            EP0_EVENT => self.acknowledge_control(value),
            BULK_EVENT | EP_DONE | CBW_EVENT | USB_BUS_EVENT | SS_EVENT | SS_EVENT2 | SS_EVENT3 => {
                self.memory.clear_bits(address, value);
            }
            TLP_STATUS => self.acknowledge_tlp(value),
            EP0_CMD => self.command_control(value),
            BULK_CMD => self.command_bulk(value),
            TLP_GO => self.send_tlp(value),
            BRIDGE_CTRL => self.memory.set(address, value & 0x15),
            TIMER_CSR | TIMER2_CSR => self.command_timer(address, value),
            UART_TX => self.transmit(value),
            I2C_CSR => self.command_i2c(value),
            SPI_GO => self.start_spi(value),
            CPU_RESTART => self.restart_requested |= value & 1 != 0,
            _ => {
                self.memory.set(address, value);
                self.after_write(address);
            }
        }
    }

    /// The effects of registers that keep what is written to them.
    fn after_write(&mut self, address: u16) {
        match address {
            USB_CFG | USB2_PHY => self.configure_usb(address),
            BULK_OUT_BUFFER..BULK_IN_BUFFER => self.buffer_settles = self.now + spi::SETTLING,
            USB_ADDR | MSC_CTRL => self.plan_bulk(),
            SRAM_SLOT => self.arm_sram(),
            SRAM_RESET => self.reset_sram_if_asked(),
            SPEED_CAP
            | LINK_CTRL
            | LANE_DISABLE
            | SLOT_RESET
            | SLOT_3V3
            | SLOT_AUX
            | BOOT_MODE
            | CLOCK_CTRL
            | TRAIN_CTRL
            | board::ATX_PIN_MODE => self.update_link(),
            I2C_FORBIDDEN => self.violations.record("i2c-hang", "a write to C87A"),
            0xA000..=0xB1FF | 0xB800..=0xBFFF | SRAM_WINDOW.. => self.show_card(address.into(), 1),
            _ => {}
        }
    }

    /// `new = (old & keep) | set`, in bank 0.
    pub fn modify(&mut self, address: u16, keep: u8, set: u8) {
        self.write(address, self.read(address) & keep | set);
    }
}
