//! 64 bytes of the chip's RAM in which host and stub leave word for each other. A restart keeps
//! them and a power cycle does not, so they say what has happened since the dock was powered.
//!
//! | Offset | From | Content |
//! |---|---|---|
//! | 00 | host | the ticket: `LOAD`, pages, two sums, origin |
//! | 08 | stub | the sign: `HOOK`, origin, verdict |
//! | 10 | host | the note on the flash: `NOTE`, whether it is hooked, its image's name |
//! | 3C | host | the CRC-32 of the image whose trial has passed its self-test |

use crate::Result;
use crate::asm24::Bank;
use crate::asm24::protocol::{Protocol, in_pieces, repeat};

pub const ADDRESS: u16 = 0x5f00;
pub const SIZE: usize = 0x40;
const TICKET: Slot = Slot { offset: 0x00, mark: b"LOAD" };
const SIGN: Slot = Slot { offset: 0x08, mark: b"HOOK" };
const NOTE: Slot = Slot { offset: 0x10, mark: b"NOTE" };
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

/// RAM is random after power-on, so each entry counts only behind its mark.
struct Slot {
    offset: u16,
    mark: &'static [u8; 4],
}

impl Slot {
    fn read<'a>(&self, mailbox: &'a Mailbox) -> Option<&'a [u8]> {
        mailbox.0[self.offset.into()..].strip_prefix(self.mark)
    }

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

    /// `None` unless the stub is in code RAM.
    pub fn sign(&self) -> Option<(Origin, Verdict)> {
        let sign = SIGN.read(self)?;
        let origin = [Origin::Flash, Origin::Host].get(usize::from(sign[0]))?;
        let verdicts = [Verdict::NoTicket, Verdict::Refused, Verdict::Copied];
        Some((*origin, *verdicts.get(usize::from(sign[1]))?))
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

pub fn clear_sign(bridge: &mut dyn Protocol) -> Result<()> {
    SIGN.clear(bridge)
}

pub fn write_note(bridge: &mut dyn Protocol, is_hooked: bool, name: Option<&str>) -> Result<()> {
    let name = name.unwrap_or_default().bytes().take(LONGEST_NAME);
    NOTE.write(bridge, &Vec::from_iter([is_hooked.into()].into_iter().chain(name).chain([0])))
}

/// Reads plain RAM.
pub fn peek(bridge: &mut dyn Protocol, address: u16, bytes: &mut [u8]) -> Result<()> {
    in_pieces(bridge, address.into(), bytes.len(), |bridge, piece| {
        bridge.read_xdata(Bank::Main, address + piece.start as u16, &mut bytes[piece])
    })
}

/// Writes plain RAM. Each byte is a transfer, and is repeated alone.
pub fn poke(bridge: &mut dyn Protocol, address: u16, bytes: &[u8]) -> Result<()> {
    (address..).zip(bytes).try_for_each(|(address, &byte)| {
        repeat(bridge, |bridge| bridge.write_xdata(Bank::Main, address, &[byte]))
    })
}
