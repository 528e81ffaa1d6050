//! Packing operations into lists, and keeping each list until a reply shows that it has run.

use std::collections::VecDeque;
use std::time::Duration;

use crate::asm24::wire::list::{
    DATA_FOLLOWS, FORGET_FAILURE, Failure, LIST_HEADER, Op, PAD_REPLY, REPLY_HEADER, Report,
    WANTS_REPLY, list_header,
};
use crate::asm24::wire::reply_copies::ReplyCopies;
use crate::usb::{Buffer, Port};

#[derive(Default)]
pub(super) struct List {
    pub flags: u8,
    /// What follows the header.
    bytes: Vec<u8>,
    ops: Vec<Op>,
    first_op: u64,
    pub result_len: usize,
}

impl List {
    pub fn wants_reply(&self) -> bool {
        self.flags & WANTS_REPLY != 0
    }
}

/// The lists that are not known to have run, oldest first.
pub(super) struct Backlog {
    packet: usize,
    pub copies: ReplyCopies,
    lists: VecDeque<List>,
    /// How many of them have been sent.
    sent: usize,
    /// The sequence number of the first.
    pub first: u16,
    /// Whether the firmware may hold a failure that has been dealt with.
    failure_is_old: bool,
    /// How many operations have been added.
    pub op_count: u64,
    scratch: Vec<u8>,
}

impl Backlog {
    pub fn new(port: &Port) -> Self {
        Self {
            packet: port.speed().bulk_packet(),
            copies: ReplyCopies::of(port.info()),
            lists: VecDeque::new(),
            sent: 0,
            first: 0,
            failure_is_old: true,
            op_count: 0,
            scratch: Vec::new(),
        }
    }

    pub fn len(&self) -> usize {
        self.lists.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lists.is_empty()
    }

    pub fn unsent(&self) -> usize {
        self.lists.len() - self.sent
    }

    pub fn has_unsent(&self) -> bool {
        self.unsent() > 0
    }

    /// The first `count` lists with their sequence numbers.
    pub fn numbered(&self, count: usize) -> impl Iterator<Item = (u16, &List)> {
        let number = |(index, list)| (self.first.wrapping_add(index as u16), list);
        self.lists.iter().take(count).enumerate().map(number)
    }

    /// How many bytes of data can follow an operation's `header`, in this list or else the next.
    pub fn room_for_data(&self, header: usize) -> usize {
        let whole = self.packet - LIST_HEADER - header;
        self.room(whole, |list| list.bytes.len())
    }

    /// How many bytes one more operation can add to a reply.
    pub fn room_for_results(&self) -> usize {
        self.room(self.packet - REPLY_HEADER, |list| list.result_len)
    }

    fn room(&self, whole: usize, used: impl Fn(&List) -> usize) -> usize {
        let used = self.lists.back().filter(|_| self.has_unsent()).map_or(0, used);
        if used < whole { whole - used } else { whole }
    }

    pub fn push(&mut self, op: Op, data: &[u8]) {
        let mut encoded = std::mem::take(&mut self.scratch);
        encoded.clear();
        op.encode(data, &mut encoded);
        let list = self.list_with_room(encoded.len(), op.result_len());
        list.bytes.extend_from_slice(&encoded);
        list.ops.push(op);
        list.result_len += op.result_len();
        if list.result_len > 0 {
            list.flags |= WANTS_REPLY;
        }
        self.op_count += 1;
        self.scratch = encoded;
    }

    /// Sets `flags` on the newest list, which may have to be a new and empty one.
    pub fn mark_last(&mut self, flags: u8) {
        self.list_with_room(0, 0).flags |= flags;
    }

    fn list_with_room(&mut self, bytes: usize, results: usize) -> &mut List {
        let fits = |list: &List| {
            LIST_HEADER + list.bytes.len() + bytes <= self.packet
                && REPLY_HEADER + list.result_len + results <= self.packet
        };
        if !self.has_unsent() || !self.lists.back().is_some_and(fits) {
            self.lists.push_back(List { first_op: self.op_count, ..List::default() });
        }
        let last = self.lists.len() - 1;
        &mut self.lists[last]
    }

    /// How many lists may be sent before their replies are collected. The firmware keeps copies of
    /// its replies in a few places in turn, and none may be overwritten while it could be needed.
    pub fn window(&self) -> usize {
        let (mut count, mut taken) = (self.len(), 0_u64);
        let asking = self.numbered(self.len()).enumerate().filter(|(_, (_, l))| l.wants_reply());
        for (index, (sequence, _)) in asking {
            // One bit for each KiB of XDATA.
            let place = 1 << (self.copies.place(sequence) >> 10);
            if taken & place != 0 {
                break;
            }
            (count, taken) = (index + 1, taken | place);
        }
        count
    }

    /// How long the firmware may take over the first `count` lists.
    pub fn time(&self, count: usize) -> Duration {
        self.lists.iter().take(count).flat_map(|list| &list.ops).map(|op| op.time()).sum()
    }

    /// How many dwords the lists write to the card, unless they do anything else.
    pub fn written_dwords(&self) -> Option<usize> {
        let written = |op: &Op| match *op {
            Op::Write { dwords, .. } | Op::Fill { dwords, .. } => Some(dwords),
            _ => None,
        };
        self.lists.iter().flat_map(|list| &list.ops).map(written).sum()
    }

    /// Makes one transfer of what is unsent among the first `count` lists. Every list but the last
    /// is padded to a packet, as is its reply, so that the replies make one transfer too.
    /// `behind_upload` pads the last as well. If that upload is cut short, the SRAM engine takes
    /// the lists for its rest, and it must get only whole packets.
    pub fn take_unsent(&mut self, count: usize, behind_upload: bool, transfer: &mut Buffer) {
        for index in self.sent..count {
            let (list, is_last) = (&self.lists[index], index + 1 == count);
            let forget = if index == 0 && self.failure_is_old { FORGET_FAILURE } else { 0 };
            let pad = if list.wants_reply() && !is_last { PAD_REPLY } else { 0 };
            let sequence = self.first.wrapping_add(index as u16);
            let flags = list.flags | forget | pad | self.copies.flag();
            transfer.extend_from_slice(&list_header(flags, sequence));
            transfer.extend_from_slice(&list.bytes);
            if !is_last || behind_upload {
                let padding = self.packet - LIST_HEADER - list.bytes.len();
                transfer.extend_from_slice(&[0; 1024][..padding]);
            }
        }
        self.sent = self.sent.max(count);
    }

    /// How many lists come before the one with this sequence number, if all those were sent.
    pub fn sent_before(&self, sequence: u16) -> Option<usize> {
        Some(usize::from(sequence.wrapping_sub(self.first))).filter(|&count| count <= self.sent)
    }

    /// The operation that `report` blames, or `Err` if there is no such operation.
    pub fn failure(&self, report: Report) -> Result<Option<Failure>, ()> {
        let Some(cause) = report.cause else { return Ok(None) };
        let list = self.sent_before(report.failed_sequence).and_then(|at| self.lists.get(at));
        let list = list.ok_or(())?;
        let op = *list.ops.get(usize::from(report.failed_op)).ok_or(())?;
        let number = list.first_op + u64::from(report.failed_op);
        Ok(Some(Failure { number, op, cause, dwords_done: report.failed_dword }))
    }

    /// Whether the operation that failed was arming the SRAM engine for an upload, or for a
    /// download of a DMA stream. The firmware closes the lists after such a failure.
    pub fn failed_in_arming(&self, report: Report) -> bool {
        let list = self.sent_before(report.failed_sequence).and_then(|at| self.lists.get(at));
        list.is_some_and(|list| {
            let op = list.ops.get(usize::from(report.failed_op));
            list.flags & DATA_FOLLOWS != 0 || matches!(op, Some(Op::Arm { .. }))
        })
    }

    /// Has the next list tell the firmware that its failure has been dealt with.
    pub fn forget_failure(&mut self) {
        self.failure_is_old = true;
    }

    /// Drops the first `count` lists, which the firmware has taken. The rest are sent again.
    pub fn confirm(&mut self, count: usize) {
        self.lists.drain(..count);
        self.first = self.first.wrapping_add(count as u16);
        self.failure_is_old &= count == 0;
        self.sent = 0;
    }

    /// Takes the uploads out of what is to be sent again, since their data is gone.
    pub fn drop_uploads(&mut self) {
        self.lists.retain(|list| list.flags & DATA_FOLLOWS == 0);
    }

    /// Gives up every list, after a failure.
    pub fn discard(&mut self) {
        self.lists.clear();
        (self.sent, self.failure_is_old) = (0, true);
    }
}
