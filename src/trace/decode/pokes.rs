//! TLPs that a host makes by writing the engine's registers, as it must on stock firmware.

use super::event::{Access, Space, Verb, failure_name};
use crate::asm24::Bank;

const ENGINE: std::ops::Range<u64> = 0xb210..0xb298;
const TYPE: usize = 0x00;
const ENABLES: usize = 0x07;
const ADDRESS: usize = 0x08;
const DATA: usize = 0x10;
const COMPLETION_STATUS: usize = 0x1a;
const GO: usize = 0x44;
const SEND: u8 = 0x0f;

/// The XDATA access of one of stock firmware's SCSI commands, in a bulk-only or UAS wrapper.
pub(super) fn scsi_access(wrapper: &[u8]) -> Option<Access> {
    let command = match wrapper {
        [b'U', b'S', b'B', b'C', ..] if wrapper.len() == 31 => &wrapper[15..],
        [0x01, 0x00, ..] if wrapper.len() == 32 => &wrapper[16..],
        _ => return None,
    };
    let &[code @ (0xe4 | 0xe5), byte, selector @ (0x50 | 0x51), high, low, ..] = command else {
        return None;
    };
    let space = Space::Xdata(if selector == 0x50 { Bank::Main } else { Bank::Switch });
    let address = u16::from_be_bytes([high, low]).into();
    Some(match code {
        0xe5 => Access::new(true, space, address, 1).with_data(&[byte]),
        _ => Access::new(false, space, address, byte.into()),
    })
}

/// What the engine's registers hold.
pub(super) struct Pokes([u8; (ENGINE.end - ENGINE.start) as usize]);

impl Default for Pokes {
    fn default() -> Self {
        Self([0; _])
    }
}

impl Pokes {
    pub fn concerns(access: &Access) -> bool {
        access.space == Space::Xdata(Bank::Main) && ENGINE.contains(&access.offset)
    }

    /// Takes in an access that it [`concerns`](Self::concerns), and returns the TLP that it sends.
    /// A read of the registers tells how the `last` one has ended.
    pub fn note(&mut self, access: &Access, last: Option<&mut Access>) -> Option<Access> {
        let (registers, start) = (&mut self.0, (access.offset - ENGINE.start) as usize);
        registers[start..].iter_mut().zip(&access.data).for_each(|(to, from)| *to = *from);
        let big = |at: usize| registers[at..].first_chunk().map_or(0, |it| u32::from_be_bytes(*it));
        let covers = |at: usize| (start..start + access.data.len()).contains(&at);
        if access.verb == Verb::Write {
            let address = u64::from(big(ADDRESS + 4)) << 32 | u64::from(big(ADDRESS));
            let tlp = Access::of_tlps(registers[TYPE], registers[ENABLES], address, 4);
            let tlp = tlp.filter(|_| covers(GO) && registers[GO] == SEND)?;
            let is_write = tlp.verb == Verb::Write;
            return Some(if is_write { tlp.with_dwords(&big(DATA).to_le_bytes()) } else { tlp });
        }
        let last = last?;
        if covers(DATA + 3) && last.verb == Verb::Read {
            *last = last.clone().with_dwords(&big(DATA).to_le_bytes());
        }
        if covers(COMPLETION_STATUS) {
            last.failure = completion_failure(registers[COMPLETION_STATUS]);
        }
        None
    }
}

/// `byte` is the one of a completion header that starts with its status.
pub(super) fn completion_failure(byte: u8) -> Option<&'static str> {
    failure_name(match byte >> 5 {
        status @ 0..=2 => status,
        _ => 3,
    })
}
