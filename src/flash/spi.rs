//! The flash chip, driven through the bridge's SPI controller under custom firmware.
//!
//! The host pokes the controller's registers, one USB request for each byte. Data passes through a
//! 4 KiB buffer in XDATA: a read fills it, and bytes to program are first put, or *staged*, there.
//! This route allows for each fault that has been reported from hardware:
//!
//! | Fault | Remedy |
//! |---|---|
//! | Short reads fill the buffer unreliably, and the first byte can be stale | Read 4096 bytes, starting one early |
//! | Only 128 staged bytes are dependable, and at USB 2 only 64 | Program and fetch no more at once |
//! | About 1.3 % of staged chunks are corrupted | Read each back; erase and redo the sector, up to 40 times |
//! | A status read, a bulk transfer or a request for the serial string overwrites the buffer | None between staging and programming; strings come from the system's cache |
//! | The clock bit that writing needs stops the PCIe link from training | Restore the register, also after a failure |
//! | USB errors on a marginal cable | Repeat the register access, or the step if it was starting a transaction |

use std::time::Duration;

use super::Backup;
use super::layout::{ERASED, SECTOR};
use crate::asm24::Bank;
use crate::asm24::protocol::{Protocol, extensions, repeat};
use crate::{Clock, Error, ErrorKind, Layer, Result};

// The controller's buffer and registers, in XDATA.
const BUFFER: u16 = 0x7000;
const BUFFER_ROUTE: u16 = 0xc805;
const ADDRESS: [u16; 3] = [0xc8a1, 0xc8a2, 0xc8ab];
const LENGTH: [u16; 2] = [0xc8a3, 0xc8a4];
const DIVIDER: u16 = 0xc8a6;
const GO: u16 = 0xc8a9;
const OPCODE: u16 = 0xc8aa;
const FORMAT: u16 = 0xc8ac;
const MODE: u16 = 0xc8ad;
const BUFFER_OFFSET: [u16; 2] = [0xc8ae, 0xc8af];
const CLOCK_CONTROL: u16 = 0xca81;
const CPU_EVENT: u16 = 0xcc33;

// The flash chip's commands.
const WRITE_STATUS: u8 = 0x01;
const PROGRAM: u8 = 0x02;
const READ: u8 = 0x03;
const READ_STATUS: u8 = 0x05;
const WRITE_ENABLE: u8 = 0x06;
const ERASE_SECTOR: u8 = 0x20;
const READ_ID: u8 = 0x9f;

const STATUS_BUSY: u8 = 0x01;
/// The bits of the status register that outlast a power cycle.
const STATUS_STORED: u8 = 0xfc;
pub(super) const BLOCK_PROTECTION: u8 = 0x1c;

/// Shorter reads fill the buffer unreliably.
const READ_LENGTH: usize = 4096;
/// The first byte of a read can be stale, so each starts one byte early.
pub(super) const USABLE_READ: usize = READ_LENGTH - 1;

const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(2);
const BUSY_TIMEOUT: Duration = Duration::from_secs(10);
/// Our firmware keeps the slot off for up to 1 s, and gives the link 2.1 s more.
const SLOT_TIMEOUT: Duration = Duration::from_secs(5);
const STATUS_WRITE_TIME: Duration = Duration::from_millis(10);
const STATUS_WRITE_ATTEMPTS: usize = 5;

/// The SPI controller, set up for use.
pub(super) struct Spi<'a> {
    bridge: &'a mut dyn Protocol,
    clock: Clock,
    chunk: usize,
    size: usize,
}

impl Spi<'_> {
    /// Sets the controller up for `work`, and then puts the clock register back whatever
    /// happened: with its bit 0 set, the PCIe link does not train.
    pub fn with<T>(
        bridge: &mut dyn Protocol,
        work: impl FnOnce(&mut Spi) -> Result<T>,
    ) -> Result<T> {
        let chunk = if bridge.port().speed().is_super() { 128 } else { 64 };
        let mut spi = Spi { clock: bridge.port().clock().clone(), bridge, chunk, size: 0 };
        spi.await_slot()?;
        let clock = spi.peek(CLOCK_CONTROL)?;
        let outcome = spi.set_up(clock).and_then(|()| work(&mut spi));
        let restored = spi.poke(CLOCK_CONTROL, clock);
        outcome.and_then(|value| restored.map(|()| value))
    }

    /// The capacity of the flash.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The most bytes that can be staged dependably. It divides the 256-byte page.
    pub fn chunk(&self) -> usize {
        self.chunk
    }

    pub fn read(&mut self, address: usize, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        for (piece, address) in bytes.chunks_mut(USABLE_READ).zip((address..).step_by(USABLE_READ))
        {
            let early = (address + self.size - 1) % self.size;
            self.transact(READ, Some(early), READ_LENGTH)?;
            self.fetch(BUFFER + 1, piece)?;
        }
        Ok(bytes)
    }

    pub fn erase(&mut self, sector: usize) -> Result<()> {
        debug_assert!(sector.is_multiple_of(SECTOR));
        self.enable_writing()?;
        self.transact(ERASE_SECTOR, Some(sector), 0)?;
        self.wait_until_ready().map(drop)
    }

    /// Programs one aligned [`chunk`](Self::chunk).
    pub fn program(&mut self, address: usize, bytes: &[u8]) -> Result<()> {
        debug_assert!(bytes.len() == self.chunk() && address.is_multiple_of(bytes.len()));
        self.stage(bytes)?;
        self.enable_writing()?;
        self.transact(PROGRAM, Some(address), bytes.len())?;
        self.wait_until_ready().map(drop)
    }

    /// Waits for the flash to finish, and returns the stored bits of its status register.
    pub fn wait_until_ready(&mut self) -> Result<u8> {
        let status = self.clock.clone().poll(BUSY_TIMEOUT, || {
            // The controller may fail to refill its buffer. This value then reads as busy, and the
            // poll goes on.
            self.poke(BUFFER, ERASED)?;
            self.transact(READ_STATUS, None, 1)?;
            let status = self.peek(BUFFER)?;
            Ok((status & STATUS_BUSY == 0).then_some(status & STATUS_STORED))
        })?;
        status.ok_or_else(|| stuck("the flash", BUSY_TIMEOUT))
    }

    /// Sets the status register, unless it has that value: the write wears the flash.
    pub fn set_status(&mut self, wanted: u8) -> Result<()> {
        let mut status = self.wait_until_ready()?;
        for _ in 0..STATUS_WRITE_ATTEMPTS {
            if status != wanted {
                self.enable_writing()?;
                self.stage(&[wanted, 0, 0, 0])?;
                self.transact(WRITE_STATUS, None, 1)?;
                self.clock.sleep(STATUS_WRITE_TIME);
                status = self.wait_until_ready()?;
            }
        }
        if status == wanted {
            return Ok(());
        }
        let message = format!("the flash's status register stays {status:02x}, not {wanted:02x}");
        Err(Error::new(Layer::Flash, ErrorKind::Device, message)
            .advise("check whether the board holds the flash's write-protect pin low"))
    }

    /// Waits until our firmware has powered the slot and trained the link, which it does after
    /// joining USB. Training needs bit 0 of `CLOCK_CONTROL` clear, and [`set_up`](Self::set_up)
    /// sets it.
    fn await_slot(&mut self) -> Result<()> {
        if !extensions::is_extended(self.bridge.port().info()) {
            return Ok(());
        }
        let settled = self.clock.poll(SLOT_TIMEOUT, || {
            let is_starting = repeat(self.bridge, |it| extensions::is_starting_slot(it.port()))?;
            Ok((!is_starting).then_some(()))
        })?;
        settled.ok_or_else(|| stuck("the slot", SLOT_TIMEOUT))
    }

    fn set_up(&mut self, clock: u8) -> Result<()> {
        self.poke(CPU_EVENT, 0x04)?;
        self.poke(CLOCK_CONTROL, clock | 0x01)?;
        self.poke(BUFFER_ROUTE, 0x02)?;
        self.poke(DIVIDER, 0x04)?;
        // A run that was killed may have left an erase in progress.
        self.wait_until_ready()?;
        // The ID's last byte is the size as a power of two. Two reads in a row must agree on it.
        let mut ids = [[0; 3]; 2];
        for _ in 0..4 {
            ids.swap(0, 1);
            self.transact(READ_ID, None, 3)?;
            self.fetch(BUFFER, &mut ids[0])?;
            let size = 1usize.checked_shl(ids[0][2].into()).unwrap_or(0);
            if ids[0] == ids[1] && Backup::is_possible_size(size) {
                self.size = size;
                return Ok(());
            }
        }
        let message = format!("the flash's ID {} gives no usable size", hex::encode(ids[0]));
        Err(Error::unsupported(Layer::Flash, message).advise("please report the ID and the board"))
    }

    /// Puts `bytes` in the controller's buffer, one request each. A bulk transfer would be quicker,
    /// but the firmware would send it to the card if a TLP stream were still open.
    fn stage(&mut self, bytes: &[u8]) -> Result<()> {
        (BUFFER..).zip(bytes).try_for_each(|(address, &byte)| self.poke(address, byte))
    }

    /// Sends the write-enable command, in a way that leaves the bytes in the buffer alone.
    fn enable_writing(&mut self) -> Result<()> {
        self.poke_all([MODE, OPCODE, FORMAT], [0, WRITE_ENABLE, 0x04])?;
        self.poke_all(LENGTH, [0, 0])?;
        self.go()
    }

    fn transact(&mut self, opcode: u8, address: Option<usize>, length: usize) -> Result<()> {
        let [low, middle, high, _] = (address.unwrap_or(0) as u32).to_le_bytes();
        self.poke(MODE, matches!(opcode, PROGRAM | WRITE_STATUS).into())?;
        self.poke_all(BUFFER_OFFSET, [0, 0])?;
        self.poke_all([OPCODE, FORMAT], [opcode, if address.is_some() { 0x07 } else { 0x04 }])?;
        self.poke_all(ADDRESS, [low, middle, high])?;
        self.poke_all(LENGTH, (length as u16).to_be_bytes())?;
        self.go()?;
        // Nobody knows why the mode is cleared four times, but that sequence has run on hardware.
        self.poke_all([MODE; 4], [0; 4])
    }

    fn go(&mut self) -> Result<()> {
        // The one access that must not be repeated: it may have started the transaction.
        self.bridge.write_xdata(Bank::Main, GO, &[0x01])?;
        let clock = self.clock.clone();
        let idle =
            clock.poll(CONTROLLER_TIMEOUT, || Ok((self.peek(GO)? & 1 == 0).then_some(())))?;
        idle.ok_or_else(|| stuck("the SPI controller", CONTROLLER_TIMEOUT))
    }

    fn poke_all<const N: usize>(&mut self, registers: [u16; N], values: [u8; N]) -> Result<()> {
        registers.into_iter().zip(values).try_for_each(|(at, value)| self.poke(at, value))
    }

    /// A sector takes thousands of accesses, so on a marginal cable each must be repeated alone.
    fn poke(&mut self, address: u16, byte: u8) -> Result<()> {
        repeat(self.bridge, |bridge| bridge.write_xdata(Bank::Main, address, &[byte]))
    }

    fn peek(&mut self, address: u16) -> Result<u8> {
        let mut byte = [0];
        self.fetch(address, &mut byte).map(|()| byte[0])
    }

    fn fetch(&mut self, address: u16, bytes: &mut [u8]) -> Result<()> {
        repeat(self.bridge, |bridge| bridge.read_xdata(Bank::Main, address, bytes))
    }
}

fn stuck(what: &str, timeout: Duration) -> Error {
    Error::new(Layer::Flash, ErrorKind::Timeout, format!("{what} is still busy after {timeout:?}"))
        .advise("try again, and keep the dock powered until a run succeeds")
}
