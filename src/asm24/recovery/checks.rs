//! Making sure that a function answers and decodes, where an access itself does not show it.

use super::slot::{Slot, Unflushed, not_up};
use crate::asm24::link::{config, memory};
use crate::asm24::protocol::{Protocol, repeat};
use crate::pci::registers::{COMMAND, COMMAND_BUS_MASTER, COMMAND_MEMORY};
use crate::pci::{Address, Verdict, power};
use crate::{Error, ErrorKind, Layer, Result};

/// Registers from here on can move a BAR, close a window, or reset the function or put it to sleep.
const FIRST_BAR: u16 = 0x10;
const BRIDGE_CLASS: u32 = 0x0604;
const DISPLAY_CLASS: u32 = 0x03;
const AMD: u16 = 0x1002;

impl Slot {
    /// Notes what a driver's configuration write, which may have `failed`, can have changed.
    pub fn note_config_write(&mut self, function: Address, offset: u16, data: &[u8], failed: bool) {
        let (vendor, class) =
            self.function(Some(function)).map_or((0, 0), |found| (found.vendor, found.class));
        let decoding = &mut self.decoding;
        decoding.in_doubt |= class >> 8 == BRIDGE_CLASS || offset + data.len() as u16 > FIRST_BAR;
        let Some(&command) = COMMAND.checked_sub(offset).and_then(|at| data.get(usize::from(at)))
        else {
            return;
        };
        let is_off = |bit| u16::from(command) & bit == 0;
        decoding.in_doubt |= failed;
        decoding.switched_off.retain(|other| *other != function);
        decoding.switched_off.extend(is_off(COMMAND_MEMORY).then_some(function));
        if (vendor, class >> 16) == (AMD, DISPLAY_CLASS) {
            decoding.gpu_without_dma = is_off(COMMAND_BUS_MASTER).then_some(function);
            decoding.may_be_resetting = false;
        }
    }

    /// Refuses a BAR that the driver's own configuration writes have put out of reach.
    pub fn require_decoding(&mut self, function: Address, bar: u8) -> Result<()> {
        let refuse = |kind, problem: &str, advice| {
            Err(Error::new(Layer::Pcie, kind, format!("BAR {bar} of {function} {problem}"))
                .advise(advice))
        };
        if self.decoding.switched_off.contains(&function) {
            let advice = "set bit 1 of the command register, at config offset 4";
            return refuse(ErrorKind::Device, "is not enabled", advice);
        }
        if self.decoding.in_doubt {
            let layout = self.layout.as_ref().ok_or_else(not_up)?;
            self.decoding.asleep = match config::confirm(&mut *self.protocol, layout)? {
                Verdict::Intact => Vec::new(),
                Verdict::Asleep(asleep) => asleep,
                Verdict::Changed => {
                    let problem = "is not routed as assigned since a config write";
                    return refuse(
                        ErrorKind::Stale,
                        problem,
                        "undo it, or bring the card up again",
                    );
                }
            };
            self.decoding.in_doubt = false;
        }
        let Some(sleeper) = self.sleeper_above(function, &self.decoding.asleep) else {
            return Ok(());
        };
        let problem = format!("does not answer, since a config write has put {sleeper} in D3hot");
        refuse(ErrorKind::Device, &problem, "undo it, or bring the card up again")
    }

    /// The one of `asleep` that is `function`, or a bridge on the way to it.
    fn sleeper_above(&self, function: Address, asleep: &[Address]) -> Option<Address> {
        asleep.iter().copied().find(|&at| {
            let bridge = self.function(Some(at)).ok().and_then(|found| found.bridge.as_ref());
            at == function || bridge.is_some_and(|bridge| bridge.leads_to(function.bus))
        })
    }

    /// Checks that `function` answers. Call it after a read of all ones, which a dead card gives,
    /// but so do a live one's unpowered blocks.
    pub fn check_alive(&mut self, function: Address) -> Result<()> {
        self.wait_out_self_reset();
        self.ask_card(|protocol| read_command(protocol, function).map(drop))
    }

    /// Checks that accesses still reach `function`. Call it after a read that could not have
    /// reported a failure.
    pub fn check_route(&mut self, function: Address) -> Result<()> {
        self.wait_out_self_reset();
        let layout = self.layout.as_ref().ok_or_else(not_up)?;
        match config::confirm(&mut *self.protocol, layout)? {
            Verdict::Intact => Ok(()),
            Verdict::Asleep(asleep) if self.sleeper_above(function, &asleep).is_none() => Ok(()),
            _ => Err(self.investigate(not_decoding(function))),
        }
    }

    /// Checks that earlier writes have arrived, by reading from the same function. A read cannot
    /// overtake them.
    pub fn check_arrival(&mut self, accesses: Unflushed) -> Result<()> {
        let Unflushed { function, memory } = accesses;
        let must_decode = self.decoding.is_as_assigned();
        let power_control = self.function(Some(function))?.power_control;
        let check = |protocol: &mut dyn Protocol| {
            if let Some(address) = memory.filter(|_| must_decode) {
                let mut dword = [0; 4];
                repeat(protocol, |it| memory::read_patiently(it, address & !3, &mut dword))?;
                if dword != [0xff; 4] {
                    return Ok(());
                }
            }
            let is_enabled = read_command(protocol, function)? & COMMAND_MEMORY != 0;
            let mut state = [0; 2];
            if let Some(offset) = power_control.filter(|_| must_decode && is_enabled) {
                config::read(protocol, function, offset, &mut state)?;
            }
            let decodes = is_enabled && u16::from_le_bytes(state) & power::STATE == 0;
            if decodes || !must_decode { Ok(()) } else { Err(not_decoding(function)) }
        };
        match check(&mut *self.protocol) {
            Err(error) if error.layer() == Layer::Pcie && self.wait_out_self_reset() => {
                self.ask_card(check)
            }
            outcome => outcome.map_err(|error| self.investigate(error)),
        }
    }
}

fn read_command(protocol: &mut dyn Protocol, function: Address) -> Result<u16> {
    let mut command = [0; 2];
    config::read(protocol, function, COMMAND, &mut command)?;
    if command == [0xff; 2] {
        return Err(Error::new(
            Layer::Pcie,
            ErrorKind::Device,
            format!("{function} does not answer"),
        )
        .advise("run `usbpci reset bus`"));
    }
    Ok(u16::from_le_bytes(command))
}

fn not_decoding(function: Address) -> Error {
    Error::new(Layer::Pcie, ErrorKind::Stale, format!("{function} no longer decodes its BARs"))
        .advise("run `usbpci up`")
}
