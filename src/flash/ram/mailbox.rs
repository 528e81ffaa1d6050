//! The mailbox: 64 bytes of XDATA in which the host and the hook's stub leave messages.
//!
//! The stub is the code that a hooked dock runs first at every start. The *ticket* asks it to load
//! the firmware that the host has put in XDATA, and the *receipt* is its answer. A CPU restart
//! keeps the mailbox and a power cycle does not, so it tells what has happened since the dock was
//! powered.
//!
//! | Offset | From | Content |
//! |---|---|---|
//! | 00 | host | the ticket: `LOAD`, the length in pages of 256 bytes, two sums, [`Origin`] |
//! | 08 | stub | the receipt: `HOOK`, [`Origin`], [`Verdict`] |
//! | 10 | host | a note of what the flash holds: `NOTE`, whether it is hooked, its image's name |
//! | 3C | host | the CRC-32 of the image whose trial has passed its self-test |
//!
//! `firmware/hook/stub.asm` has the same layout.

use crate::Result;
use crate::asm24::Bank;
use crate::asm24::protocol::{Protocol, in_pieces, repeat};

pub const ADDRESS: u16 = 0x5f00;
pub const SIZE: usize = 0x40;
const TICKET: Entry = Entry { offset: 0x00, mark: b"LOAD" };
const RECEIPT: Entry = Entry { offset: 0x08, mark: b"HOOK" };
const NOTE: Entry = Entry { offset: 0x10, mark: b"NOTE" };
const LONGEST_NAME: usize = 38;
const PASSED_TRIAL: u16 = 0x3c;
pub const PASSED_TRIAL_ADDRESS: u16 = ADDRESS + PASSED_TRIAL;

/// Where the code that runs has come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Flash,
    Host,
}

/// What the stub did at the last start.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    NoTicket,
    Refused,
    Copied,
}

/// One message. RAM is random after power-on, so a message counts only if it starts with its mark.
struct Entry {
    offset: u16,
    mark: &'static [u8; 4],
}

impl Entry {
    fn read<'a>(&self, mailbox: &'a Mailbox) -> Option<&'a [u8]> {
        mailbox.0[self.offset.into()..].strip_prefix(self.mark)
    }

    /// The mark's first byte is written last, so that a half-written message never counts.
    fn write(&self, bridge: &mut dyn Protocol, content: &[u8]) -> Result<()> {
        self.clear(bridge)?;
        poke(bridge, ADDRESS + self.offset + 1, &[&self.mark[1..], content].concat())?;
        poke(bridge, ADDRESS + self.offset, &self.mark[..1])
    }

    fn clear(&self, bridge: &mut dyn Protocol) -> Result<()> {
        poke(bridge, ADDRESS + self.offset, &[0])
    }
}

pub struct Mailbox(pub [u8; SIZE]);

impl Mailbox {
    pub fn read(bridge: &mut dyn Protocol) -> Result<Self> {
        let mut bytes = [0; SIZE];
        peek(bridge, ADDRESS, &mut bytes).map(|()| Self(bytes))
    }

    pub fn has_ticket(&self) -> bool {
        TICKET.read(self).is_some()
    }

    /// Where the running code came from, and what the stub did at the last start. `None` if no stub
    /// has run.
    pub fn receipt(&self) -> Option<(Origin, Verdict)> {
        let receipt = RECEIPT.read(self)?;
        let origin = [Origin::Flash, Origin::Host].get(usize::from(receipt[0]))?;
        let verdicts = [Verdict::NoTicket, Verdict::Refused, Verdict::Copied];
        Some((*origin, *verdicts.get(usize::from(receipt[1]))?))
    }

    /// Whether the flash is hooked, and the name of its image if it has one.
    pub fn note(&self) -> Option<(bool, Option<String>)> {
        let (&is_hooked, name) = NOTE.read(self)?.split_first()?;
        let name = name[..LONGEST_NAME].split(|&byte| byte == 0).next();
        let name = name.filter(|name| !name.is_empty()).map(String::from_utf8_lossy);
        Some((is_hooked == 1, name.map(String::from)))
    }

    pub fn has_passed_trial(&self, crc: u32) -> bool {
        self.0[PASSED_TRIAL.into()..] == crc.to_le_bytes()
    }
}

/// Tells the stub to copy `staged`, which is whole pages, at the next start.
pub fn write_ticket(bridge: &mut dyn Protocol, staged: &[u8], origin: Origin) -> Result<()> {
    let (sum, sums) = staged.iter().fold((0u8, 0u8), |(sum, sums), &byte| {
        (sum.wrapping_add(byte), sums.wrapping_add(sum).wrapping_add(byte))
    });
    TICKET.write(bridge, &[(staged.len() >> 8) as u8, sum, sums, origin as u8])
}

pub fn clear_ticket(bridge: &mut dyn Protocol) -> Result<()> {
    TICKET.clear(bridge)
}

pub fn clear_receipt(bridge: &mut dyn Protocol) -> Result<()> {
    RECEIPT.clear(bridge)
}

pub fn write_note(bridge: &mut dyn Protocol, is_hooked: bool, name: Option<&str>) -> Result<()> {
    let name = name.unwrap_or_default().bytes().take(LONGEST_NAME);
    NOTE.write(bridge, &Vec::from_iter([is_hooked.into()].into_iter().chain(name).chain([0])))
}

/// Reads XDATA that is safe to read twice, since a USB error repeats the read.
pub fn peek(bridge: &mut dyn Protocol, address: u16, bytes: &mut [u8]) -> Result<()> {
    in_pieces(bridge, address.into(), bytes.len(), |bridge, piece| {
        bridge.read_xdata(Bank::Main, address + piece.start as u16, &mut bytes[piece])
    })
}

/// Writes XDATA that is safe to write twice. Each byte is a transfer, which a USB error repeats.
pub fn poke(bridge: &mut dyn Protocol, address: u16, bytes: &[u8]) -> Result<()> {
    (address..).zip(bytes).try_for_each(|(address, &byte)| {
        repeat(bridge, |bridge| bridge.write_xdata(Bank::Main, address, &[byte]))
    })
}
