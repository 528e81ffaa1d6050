//! The usbpci firmware's command lists, and what their replies say of them.

use std::time::Duration;

use super::event::{Access, Space, Verb, failure_name};
use crate::asm24::Bank;
use crate::asm24::wire::list::{LIST_HEADER, REPLY_HEADER, Report};
use crate::asm24::wire::sram_map::{SECTOR, SLOT};

pub(super) const LIST_MARK: u8 = b'L';
/// Lists and replies start on a packet, and every packet size is a multiple of this.
const SMALLEST_PACKET: usize = 512;
const TO_HOST: usize = 1 << 15;

pub(super) enum Operation {
    /// With the number of bytes that it adds to the reply.
    Access(Access, usize),
    /// The SRAM transfer that is to follow.
    Arm(Access),
    Fence,
}

pub(super) struct List {
    pub sequence: u16,
    pub operations: Vec<Operation>,
}

/// The lists of one transfer, as far as they make sense.
pub(super) fn parse(transfer: &[u8]) -> Vec<List> {
    let (mut lists, mut start) = (Vec::new(), 0);
    while let Some(&[LIST_MARK, _, low, high]) = transfer.get(start..start + LIST_HEADER) {
        let (mut rest, mut operations) = (&transfer[start + LIST_HEADER..], Vec::new());
        // The index of an operation is one byte in a reply.
        while operations.len() <= u8::MAX.into()
            && let Some(operation) = take_operation(&mut rest)
        {
            operations.push(operation);
        }
        lists.push(List { sequence: u16::from_le_bytes([low, high]), operations });
        start = (transfer.len() - rest.len()).next_multiple_of(SMALLEST_PACKET);
        if transfer.get(start) == Some(&0) {
            start += SMALLEST_PACKET;
        }
    }
    lists
}

/// Leaves `list` as it is if no operation comes next.
fn take_operation(list: &mut &[u8]) -> Option<Operation> {
    let mut rest = *list;
    let mut take = |len: usize| rest.split_off(..len.next_multiple_of(4));
    let dword = |bytes: &[u8]| bytes.try_into().ok().map(u32::from_le_bytes);
    let &[code, byte, low, high] = take(4)? else { return None };
    let word = usize::from(u16::from_le_bytes([low, high]));
    let operation = match code {
        1..=5 | 10 => {
            let (address, len) =
                (u64::from_le_bytes(take(8)?.try_into().ok()?), 4 * usize::from(high));
            let mut access = Access::of_tlps(byte, low, address, len)?;
            match code {
                1 | 4 => Operation::Access(access.with_dwords(take(len)?), 0),
                2 => Operation::Access(access.with_dwords(&take(4)?.repeat(len / 4)), 0),
                3 => Operation::Access(access, len),
                _ => {
                    let (mask, value) = (dword(take(4)?)?, dword(take(4)?)?);
                    let timeout = Duration::from_millis((dword(take(4)?)? & 0xffff).into());
                    // A watch cannot fail, so it is no more than a read.
                    if code == 5 {
                        access.verb = Verb::Wait { value, mask, timeout };
                    }
                    Operation::Access(access, 4)
                }
            }
        }
        6 | 7 => {
            let len = dword(take(4)?)? as usize & 0xffff;
            let bank = if byte == 0 { Bank::Main } else { Bank::Switch };
            let access = Access::new(code == 7, Space::Xdata(bank), word as u64, len);
            match code {
                6 => Operation::Access(access, len.next_multiple_of(4)),
                _ => Operation::Access(access.with_data(take(len)?), 0),
            }
        }
        8 => {
            let (offset, len) = (usize::from(byte) * SLOT, (word & !TO_HOST) * SECTOR);
            Operation::Arm(Access::new(word & TO_HOST == 0, Space::Sram, offset as u64, len))
        }
        9 => take(4).map(|_| Operation::Fence)?,
        _ => return None,
    };
    *list = rest;
    Some(operation)
}

/// An operation of a list that no reply has spoken for yet.
#[derive(Clone, Copy)]
pub(super) struct Unconfirmed {
    pub sequence: u16,
    pub index: u8,
    pub result_len: usize,
}

/// Whether list `a` is `b` or was sent before it.
pub(super) fn is_up_to(a: u16, b: u16) -> bool {
    b.wrapping_sub(a) < 1 << 15
}

pub(super) struct Reply<'a> {
    /// The last list that it speaks for.
    pub sequence: u16,
    report: Report,
    outcome: u8,
    results: &'a [u8],
}

impl<'a> Reply<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (report, results) = (Report::decode(bytes)?, &bytes[REPLY_HEADER..]);
        Some(Self { sequence: report.sequence, report, outcome: bytes[1], results })
    }

    /// Fills in `access`, and returns whether it has run at all.
    pub fn settle(&mut self, operation: Unconfirmed, access: &mut Access) -> bool {
        let Report { failed_sequence, failed_op, .. } = self.report;
        let is_failed_list = operation.sequence == failed_sequence;
        if self.outcome != 0 && is_up_to(failed_sequence, operation.sequence) {
            if is_failed_list && operation.index == failed_op {
                access.failure = failure_name(self.outcome);
                return true;
            } else if !is_failed_list || operation.index > failed_op {
                return false;
            }
        }
        if operation.sequence == self.sequence && operation.result_len > 0 {
            // A result that the capture has cut short takes what is left, and later ones get none.
            let result;
            (result, self.results) =
                self.results.split_at(operation.result_len.min(self.results.len()));
            let skip = if matches!(access.space, Space::Xdata(_)) { 0 } else { access.offset % 4 };
            access.data = result.iter().skip(skip as usize).take(access.len).copied().collect();
        }
        true
    }

    /// Where the next reply of the same transfer starts, once all results have been taken.
    pub fn next_in(&self, transfer: &'a [u8]) -> &'a [u8] {
        let end = (transfer.len() - self.results.len()).next_multiple_of(SMALLEST_PACKET);
        // Padding is stale data, so of the two places the one with a later number is taken.
        let places = [2 * SMALLEST_PACKET, SMALLEST_PACKET].map(|size| end.next_multiple_of(size));
        let follows = |rest: &&[u8]| {
            Report::decode(rest)
                .is_some_and(|next| (1..=16).contains(&next.sequence.wrapping_sub(self.sequence)))
        };
        places
            .into_iter()
            .rev()
            .filter_map(|at| transfer.get(at..))
            .find(follows)
            .unwrap_or_default()
    }
}
