//! Stock firmware: XDATA by vendor SCSI commands, and TLPs by poking the engine's registers.

use std::time::Duration;

use super::interface::Protocol;
use super::journal::Journal;
use super::repeat::Connection;
use super::scsi::{Data, QUICK_COMMAND, Scsi, is_refusal};
use crate::asm24::wire::identity::Firmware;
use crate::asm24::wire::registers::{
    Bank, LTSSM_UP, TLP_ADDRESS, TLP_COMPLETED, TLP_FAILED, TLP_STATUS,
};
use crate::asm24::wire::tlp::{Reply, Tlp};
use crate::usb::Port;
use crate::{Error, ErrorKind, Layer, Result};

const READ_XDATA: u8 = 0xe4;
const WRITE_XDATA: u8 = 0xe5;
const ASM2464_SELECTOR: u8 = 0x50;
const ASM236X_SELECTOR: u8 = 0x00;
const INQUIRY: [u8; 6] = [0x12, 0, 0, 0, 36, 0];
const PROBE_ATTEMPTS: usize = 4;
const LONGEST_READ: usize = 255;
/// The XDATA address of the firmware's version: six bytes, the first three a date.
const VERSION: u16 = 0x07f0;
/// Stock firmware's link has been seen to rest in this state too.
const LTSSM_ALSO_UP: u8 = 0x48;

const TLP_TYPE: u16 = 0xb210;
const TLP_LENGTH: u16 = 0xb213;
const TLP_ENABLES: u16 = 0xb217;
const TLP_ADDRESS_HIGH: u16 = 0xb21c;
/// The dword to write, or the one that was read. The completion's header follows this register.
const TLP_DATA: u16 = 0xb220;
const COMPLETION_STATUS: u16 = 0xb22a;
const TLP_GO: u16 = 0xb254;
const TLP_SENT: u8 = 0x04;
const REQUEST_REGISTERS: usize = (TLP_DATA + 4 - TLP_TYPE) as usize;

const COMPLETION_TIMEOUT: Duration = Duration::from_millis(500);

/// A bridge that runs stock firmware. Every register byte costs a SCSI command.
pub(crate) struct Stock {
    scsi: Scsi,
    journal: Journal,
    /// What the request registers are known to hold, so that unchanged bytes can be skipped.
    loaded: [Option<u8>; REQUEST_REGISTERS],
}

/// Finds out by SCSI commands what a mass-storage device runs, where its descriptors only say what
/// it `seems` to. A device that shows itself as the ROM is not asked.
pub(crate) fn probe(scsi: &mut Scsi, seems: Firmware) -> Result<Firmware> {
    if seems == Firmware::Rom {
        return Ok(seems);
    }
    let may_be_rom = seems == Firmware::RomOrStock;
    for (selector, firmware) in
        [(ASM2464_SELECTOR, Firmware::Stock), (ASM236X_SELECTOR, Firmware::Asm236x)]
    {
        if answers(scsi, selector, may_be_rom)? {
            return Ok(firmware);
        }
    }
    if may_be_rom {
        return Ok(Firmware::Rom);
    }
    let message = format!("{} is a disk, but no ASM24xx bridge", scsi.port().info().location);
    Err(Error::unsupported(Layer::Bridge, message).advise("`usbpci list` shows the bridges"))
}

/// Whether the device gives its version under `selector`. What a ROM makes of that command is
/// unknown: it may refuse, answer with no version, or break the exchange every time.
fn answers(scsi: &mut Scsi, selector: u8, may_be_rom: bool) -> Result<bool> {
    let mut version = [0; 6];
    for _ in 0..PROBE_ATTEMPTS {
        match read(scsi, selector, VERSION, &mut version) {
            Ok(()) => return Ok(!may_be_rom || (1..=0x12).contains(&version[1])),
            Err(error) if is_refusal(&error) => break,
            Err(error) if !may_be_rom || error.kind() == ErrorKind::Disconnected => {
                return Err(error);
            }
            // If a standard command fails too, the cable is at fault and not the ROM.
            Err(_) => scsi.command(&INQUIRY, Data::In(&mut [0; 36]), QUICK_COMMAND)?,
        }
    }
    Ok(false)
}

fn read(scsi: &mut Scsi, selector: u8, address: u16, data: &mut [u8]) -> Result<()> {
    let [high, low] = address.to_be_bytes();
    let cdb = [READ_XDATA, data.len() as u8, selector, high, low, 0];
    scsi.command(&cdb, Data::In(data), QUICK_COMMAND)
}

impl Stock {
    pub fn new(scsi: Scsi) -> Self {
        Self { scsi, journal: Journal::default(), loaded: [None; REQUEST_REGISTERS] }
    }

    fn poke(&mut self, bank: Bank, address: u16, byte: u8) -> Result<()> {
        let [high, low] = address.to_be_bytes();
        let cdb = [WRITE_XDATA, byte, ASM2464_SELECTOR | bank as u8, high, low, 0];
        let outcome = self.scsi.command(&cdb, Data::None, QUICK_COMMAND);
        outcome.map_err(|error| error.context(format_args!("writing XDATA {address:#06x}")))
    }

    fn load(&mut self, register: u16, bytes: &[u8]) -> Result<()> {
        for (&byte, address) in bytes.iter().zip(register..) {
            let index = usize::from(address - TLP_TYPE);
            if self.loaded[index].take() != Some(byte) {
                self.poke(Bank::Main, address, byte)?;
            }
            self.loaded[index] = Some(byte);
        }
        Ok(())
    }

    fn issue(&mut self, tlp: Tlp) -> Result<()> {
        if tlp.format_type.has_data() {
            self.load(TLP_DATA, &tlp.data.to_be_bytes())?;
        }
        self.load(TLP_ADDRESS, &(tlp.address as u32).to_be_bytes())?;
        self.load(TLP_ADDRESS_HIGH, &((tlp.address >> 32) as u32).to_be_bytes())?;
        self.load(TLP_ENABLES, &[tlp.byte_enables])?;
        self.load(TLP_TYPE, &[tlp.format_type.byte()])?;
        self.load(TLP_LENGTH, &[1])?;
        self.poke(Bank::Main, TLP_GO, 0x0f)?;
        self.poke(Bank::Main, TLP_STATUS, TLP_SENT)
    }

    fn exchange(&mut self, tlp: Tlp) -> Result<Reply> {
        // Clears the flags, or those of the last request would be taken for this one's.
        self.poke(Bank::Main, TLP_STATUS, TLP_FAILED | TLP_COMPLETED | TLP_SENT)?;
        self.issue(tlp)?;
        // The completion overwrites the data register.
        self.loaded[usize::from(TLP_DATA - TLP_TYPE)..].fill(None);
        let flags = self.port().clock().clone().poll(COMPLETION_TIMEOUT, || {
            let mut flags = [0];
            self.read_xdata(Bank::Main, TLP_STATUS, &mut flags)?;
            Ok(Some(flags[0] & (TLP_FAILED | TLP_COMPLETED)).filter(|&flags| flags != 0))
        })?;
        if flags != Some(TLP_COMPLETED) {
            self.loaded.fill(None);
            return Ok(Reply::Lost);
        }
        let mut answer = [0; (COMPLETION_STATUS + 1 - TLP_DATA) as usize];
        self.read_xdata(Bank::Main, TLP_DATA, &mut answer)?;
        let [d3, d2, d1, d0, .., status] = answer;
        Ok(Reply::from_completion(status, u32::from_le_bytes([d0, d1, d2, d3])))
    }

    /// Forgets the registers after a failure, since the firmware may have used the TLP engine for a
    /// recovery of its own.
    fn settle<T>(&mut self, tlp: Tlp, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|_| self.loaded.fill(None)).map_err(|error| error.context(tlp))
    }
}

impl Connection for Stock {
    fn port(&mut self) -> &mut Port {
        self.scsi.port()
    }

    fn journal(&mut self) -> &mut Journal {
        &mut self.journal
    }
}

impl Protocol for Stock {
    fn read_xdata(&mut self, bank: Bank, address: u16, data: &mut [u8]) -> Result<()> {
        for (index, piece) in data.chunks_mut(LONGEST_READ).enumerate() {
            let at = address + (index * LONGEST_READ) as u16;
            read(&mut self.scsi, ASM2464_SELECTOR | bank as u8, at, piece)
                .map_err(|error| error.context(format_args!("reading XDATA {at:#06x}")))?;
        }
        Ok(())
    }

    fn write_xdata(&mut self, bank: Bank, address: u16, data: &[u8]) -> Result<()> {
        self.loaded.fill(None);
        data.iter().zip(address..=u16::MAX).try_for_each(|(&byte, at)| self.poke(bank, at, byte))
    }

    fn post(&mut self, tlp: Tlp) -> Result<()> {
        let outcome = self.issue(tlp);
        self.settle(tlp, outcome)
    }

    fn request(&mut self, tlp: Tlp) -> Result<Reply> {
        let outcome = self.exchange(tlp);
        self.settle(tlp, outcome)
    }

    fn set_power(&mut self, on: bool) -> Result<()> {
        // The firmware powers the slot and trains the link by itself.
        if on {
            return Ok(());
        }
        Err(Error::unsupported(Layer::Bridge, "stock firmware cannot switch the slot off")
            .advise("flash the field firmware with `usbpci firmware flash`"))
    }

    fn is_link_up(&self, ltssm: u8) -> bool {
        matches!(ltssm, LTSSM_UP | LTSSM_ALSO_UP)
    }
}
