//! Following one dock's transfers, whichever firmware it runs.

use std::collections::VecDeque;
use std::time::Duration;

use super::attempt::Attempt;
use super::capture::Record;
use super::event::{Access, Event, Space, Verb, What, failure_name};
use super::lists::{self, LIST_MARK, Operation, Reply, Unconfirmed, is_up_to};
use super::pokes::{Pokes, completion_failure, scsi_access};
use crate::asm24::wire::field_request::{Arming, FieldRequest};
use crate::asm24::wire::sram_map::SLOT;
use crate::usb::Setup;

/// Events wait this long for what may yet change them. A host has far fewer lists unconfirmed.
const MOST_HELD: (usize, usize) = (1 << 15, 64 << 20);
/// How many control transfers and armings may be open at once.
const MOST_OPEN: usize = 64;
const BULK_OUT: u8 = 0x02;
const BULK_IN: u8 = 0x81;
const UAS_COMMANDS: u8 = 0x04;
const LIST_STATUS: (u8, u8) = (0xc0, 0xd0);
const TLP_REQUEST: (u8, u8) = (0x40, 0xf0);
const TLP_REQUEST_SIZE: usize = 12;
/// The size of a SCSI command in the longer of its two wrappers.
const LONGEST_WRAPPER: usize = 32;
const OPEN_LISTS: (u8, u8) = (0x40, 0xd1);

/// What an event is still waiting for.
#[derive(Clone, Copy)]
enum Pending {
    Nothing,
    Completion,
    /// The next request, before which it may turn out not to have reached the card.
    NextRequest,
    Reply(Unconfirmed),
}

#[derive(Default)]
pub(super) struct Dock {
    /// The settled events, which the caller takes.
    pub events: VecDeque<Event>,
    held: VecDeque<(Event, Pending)>,
    held_bytes: usize,
    start: Option<Duration>,
    now: Duration,
    controls: VecDeque<(u64, Setup)>,
    /// What is left of the open stream, and of each arming of the SRAM engine.
    stream: Option<Access>,
    armed: VecDeque<Access>,
    /// A read of XDATA by SCSI, whose data comes next.
    scsi_read: Option<Access>,
    pokes: Pokes,
    /// The last F0 request, until the next shows that nothing more will be learnt about it.
    attempt: Option<Attempt>,
    /// Whether the capture has cut any request or reply short.
    pub has_gaps: bool,
}

/// Whether only a dock would be sent this.
pub(super) fn is_for_dock(record: &Record) -> bool {
    let Some(setup) = record.setup else { return scsi_access(&record.data).is_some() };
    (setup.request_type, setup.request) == OPEN_LISTS
        || is_cut_tlp_request(record)
        || FieldRequest::decode(setup, &record.data).is_some_and(|request| match request {
            FieldRequest::ReadXdata { address, .. } => matches!(address, 0xb450 | 0xc450),
            FieldRequest::Memory(_) | FieldRequest::Config { .. } | FieldRequest::Stream(_) => true,
            _ => false,
        })
}

fn is_cut_tlp_request(record: &Record) -> bool {
    record.setup.is_some_and(|setup| (setup.request_type, setup.request) == TLP_REQUEST)
        && record.len == TLP_REQUEST_SIZE
        && record.data.len() < TLP_REQUEST_SIZE
}

impl Dock {
    pub fn has_traffic(&self) -> bool {
        self.start.is_some()
    }

    pub fn take_in(&mut self, record: &Record) {
        self.now = record.time.saturating_sub(*self.start.get_or_insert(record.time));
        let Record { data, len, .. } = record;
        match (record.endpoint, record.setup) {
            _ if is_cut_tlp_request(record) => {
                self.end_request();
                self.gap();
            }
            (_, Some(setup)) => {
                self.controls.truncate(MOST_OPEN - 1);
                self.controls.push_front((record.id, setup));
                self.request(setup, data);
            }
            (0x00 | 0x80, None) => {
                let place = self.controls.iter().position(|(id, _)| *id == record.id);
                match place.and_then(|place| self.controls.remove(place)) {
                    Some((_, setup)) if !record.has_failed => self.answer(setup, data),
                    Some((_, setup)) if (setup.request_type, setup.request) == TLP_REQUEST => {
                        self.attempt.iter_mut().for_each(|it| it.has_request_failed = true);
                    }
                    _ => {}
                }
            }
            (BULK_OUT | UAS_COMMANDS, _) if record.is_submission && *len > 0 => {
                self.bulk(true, *len, data)
            }
            (BULK_OUT, _) if record.has_failed && *len == 0 => {
                self.attempt.iter_mut().for_each(|it| it.has_data_stayed = true);
            }
            (BULK_IN, _) if !record.is_submission && *len > 0 => self.bulk(false, *len, data),
            _ => {}
        }
        if record.has_failed {
            let endpoint = record.endpoint;
            self.note(format!("a transfer on endpoint {endpoint:02x} has failed or was cancelled"));
        }
        self.release(false);
    }

    /// Hands over the events that nothing can change any more, or `all`.
    pub fn release(&mut self, all: bool) {
        if all {
            self.end_request();
        }
        while let Some((_, pending)) = self.held.front() {
            let is_full = self.held.len() > MOST_HELD.0 || self.held_bytes > MOST_HELD.1;
            if !(all || is_full || matches!(pending, Pending::Nothing)) {
                return;
            }
            self.events.extend(self.held.pop_front().map(|(event, _)| event));
            if let Some(Event { what: What::Access(access), .. }) = self.events.back() {
                self.held_bytes = self.held_bytes.saturating_sub(access.data.len());
            }
        }
    }

    fn request(&mut self, setup: Setup, data: &[u8]) {
        match (FieldRequest::decode(setup, data), data.split_first_chunk()) {
            (Some(request), Some((address, operand))) if request.ends_stream() => {
                let ([format_type, enables], address) =
                    (setup.value.to_le_bytes(), u64::from_le_bytes(*address));
                let count = operand.first_chunk().map_or(0, |it| u32::from_le_bytes(*it));
                let is_single = setup.index & 3 == 0;
                let len = if is_single { 4 } else { (count as usize).saturating_mul(4) };
                self.end_request();
                let Some(access) = Access::of_tlps(format_type, enables, address, len) else {
                    return self.note(format!("a TLP of type {format_type:02x} to {address:#x}"));
                };
                match access.clone() {
                    tlp if is_single && tlp.verb == Verb::Write => {
                        self.add_tlp(tlp.with_dwords(operand))
                    }
                    tlp if is_single => self.add_tlp(tlp),
                    stream => self.stream = Some(stream).filter(|stream| stream.len > 0),
                }
                self.attempt = Some(Attempt::new(access, address, !is_single));
            }
            (Some(FieldRequest::Arm(Arming { is_upload, slot, len })), _) => {
                self.arm(Access::new(is_upload, Space::Sram, u64::from(slot) * SLOT as u64, len));
            }
            (Some(FieldRequest::WriteXdata { bank, address, byte }), _) => {
                self.xdata(
                    Access::new(true, Space::Xdata(bank), address.into(), 1).with_data(&[byte]),
                );
            }
            (Some(FieldRequest::Power { on }), _) => {
                self.note(format!("the slot is switched {}", if on { "on" } else { "off" }));
            }
            _ => match (setup.request_type, setup.request) {
                (0x00, 0x09) => (self.stream, self.armed) = (None, VecDeque::new()),
                (0x01, 0x0b) | (0x02, 0x01) | OPEN_LISTS => self.stream = None,
                (0x40, request) => self.note(format!("vendor request {request:02X}")),
                _ => {}
            },
        }
    }

    fn answer(&mut self, setup: Setup, data: &[u8]) {
        match (FieldRequest::decode(setup, &[]), data) {
            (Some(FieldRequest::ReadXdata { bank, address, len }), _) => {
                self.xdata(
                    Access::new(false, Space::Xdata(bank), address.into(), len).with_data(data),
                );
            }
            (Some(FieldRequest::Completion), &[_, _, _, _, status, _, _, flag]) => {
                if let Some(tlp) = awaiting_completion(&mut self.held) {
                    tlp.failure =
                        if flag == 0 { completion_failure(status) } else { failure_name(4) };
                    if tlp.verb == Verb::Read && tlp.failure.is_none() {
                        *tlp = tlp.clone().with_dwords(data);
                    }
                }
            }
            (_, [_, _, _, _, report @ ..])
                if (setup.request_type, setup.request) == LIST_STATUS =>
            {
                // It names the list that is expected next, and has none of its results.
                if let Some(mut status) = Reply::parse(&report[..report.len().min(8)]) {
                    status.sequence = status.sequence.wrapping_sub(1);
                    self.confirm(&mut status);
                }
            }
            _ => {}
        }
    }

    fn bulk(&mut self, is_out: bool, len: usize, data: &[u8]) {
        let fits = |access: &&mut Access| (access.verb == Verb::Write) == is_out;
        let is_list_reply = !is_out && self.armed.iter().all(|armed| armed.verb == Verb::Write);
        if let Some(open) = self.stream.iter_mut().chain(&mut self.armed).find(fits) {
            let part = Access { len: len.min(open.len), ..open.clone() }.with_data(data);
            (open.offset, open.len) =
                (open.offset.wrapping_add(part.len as u64), open.len - part.len);
            self.stream.take_if(|stream| stream.len == 0);
            self.armed.retain(|armed| armed.len > 0);
            let attempt = self.attempt.as_mut().filter(|_| part.space != Space::Sram);
            let pending = attempt.map_or(Pending::Nothing, |attempt| {
                attempt.shown += part.len;
                Pending::NextRequest
            });
            self.add(What::Access(part), pending);
        } else if let Some(access) = scsi_access(data).filter(|_| is_out) {
            self.scsi_read = None;
            if access.verb == Verb::Write {
                self.xdata(access)
            } else {
                self.scsi_read = Some(access)
            }
        } else if let Some(read) = self.scsi_read.take_if(|read| !is_out && read.len == len) {
            self.xdata(read.with_data(data));
        } else if is_out {
            lists::parse(data).into_iter().for_each(|list| self.add_list(list));
            let is_request =
                len <= LONGEST_WRAPPER || data.first().is_none_or(|&it| it == LIST_MARK);
            if is_request && data.len() < len {
                self.gap();
            }
        } else if is_list_reply {
            let mut rest = data;
            while let Some(mut reply) = Reply::parse(rest) {
                self.confirm(&mut reply);
                rest = reply.next_in(rest);
            }
        }
    }

    fn add_list(&mut self, lists::List { sequence, operations }: lists::List) {
        self.end_request();
        // A list that is sent again had not been taken, nor had those behind it.
        let last = self.held.iter().rev().take(MOST_OPEN).find_map(|(_, pending)| match pending {
            Pending::Reply(operation) => Some(operation.sequence),
            _ => None,
        });
        if last.is_some_and(|last| is_up_to(sequence, last)) {
            self.held.retain(|(_, pending)| {
                !matches!(pending, Pending::Reply(it) if is_up_to(sequence, it.sequence))
            });
        }
        for (operation, index) in operations.into_iter().zip(0..=u8::MAX) {
            match operation {
                Operation::Access(access, result_len) => {
                    let pending = Pending::Reply(Unconfirmed { sequence, index, result_len });
                    self.add(What::Access(access), pending);
                }
                Operation::Arm(access) => self.arm(access),
                Operation::Fence => {}
            }
        }
        self.release(false);
    }

    fn confirm(&mut self, reply: &mut Reply) {
        self.end_last_tlp();
        // Only what this reply speaks for is looked at, so each event is passed once.
        while let Some((event, pending)) = self.held.front_mut() {
            if let (Pending::Reply(operation), What::Access(access)) = (*pending, &mut event.what) {
                if !is_up_to(operation.sequence, reply.sequence) {
                    return;
                } else if !reply.settle(operation, access) {
                    self.held.pop_front();
                    continue;
                }
            }
            *pending = Pending::Nothing;
            self.release(false);
        }
    }

    fn arm(&mut self, access: Access) {
        if self.armed.len() < MOST_OPEN && access.len > 0 {
            self.armed.push_back(access);
        }
    }

    fn xdata(&mut self, access: Access) {
        self.attempt.iter_mut().for_each(|attempt| attempt.note(&access));
        if !Pokes::concerns(&access) {
            self.add(What::Access(access), Pending::Nothing);
        } else if let Some(tlp) = self.pokes.note(&access, awaiting_completion(&mut self.held)) {
            self.end_request();
            self.add_tlp(tlp);
        }
    }

    fn add_tlp(&mut self, tlp: Access) {
        let is_posted = (tlp.verb, tlp.space) == (Verb::Write, Space::Bus);
        self.add(
            What::Access(tlp),
            if is_posted { Pending::NextRequest } else { Pending::Completion },
        );
    }

    fn note(&mut self, text: String) {
        self.add(What::Note(text), Pending::Nothing);
    }

    fn gap(&mut self) {
        self.has_gaps = true;
        self.add(What::Gap, Pending::Nothing);
    }

    fn add(&mut self, what: What, pending: Pending) {
        if let What::Access(access) = &what {
            self.held_bytes += access.data.len();
            if matches!(access.space, Space::Bus | Space::Config(_)) {
                self.end_last_tlp();
            }
        }
        self.held.push_back((Event { time: self.now, what }, pending));
    }

    /// The place in `held` of the last access to the card, unless that is settled.
    fn last_tlp(&self) -> Option<usize> {
        let mut recent = (0..self.held.len()).rev().take(MOST_OPEN);
        recent.find(|&at| matches!(self.held[at].1, Pending::Completion | Pending::NextRequest))
    }

    /// Makes the events of the last F0 request agree with what has reached the card.
    fn end_request(&mut self) {
        self.stream = None;
        let Some(attempt) = self.attempt.take() else { return };
        let (delivered, Attempt { access, shown, .. }) = (attempt.delivered(), attempt);
        // More than has shown is a read whose data was lost on the cable.
        if shown == 0 && delivered > 0 {
            self.add(What::Access(Access { len: delivered, ..access }), Pending::Nothing);
        } else if let Some(at) = self.last_tlp().filter(|_| shown > 0)
            && let What::Access(last) = &mut self.held[at].0.what
        {
            last.len = last.len.saturating_add(delivered).saturating_sub(shown);
            let dropped = last.data.len().saturating_sub(last.len);
            self.held_bytes = self.held_bytes.saturating_sub(dropped);
            last.data.truncate(last.len);
            if last.len == 0 {
                self.held.remove(at);
            }
        }
        self.end_last_tlp();
    }

    /// The engine has one completion and one address, which the next TLP replaces.
    fn end_last_tlp(&mut self) {
        if let Some(at) = self.last_tlp() {
            self.held[at].1 = Pending::Nothing;
        }
    }
}

fn awaiting_completion(held: &mut VecDeque<(Event, Pending)>) -> Option<&mut Access> {
    held.iter_mut().rev().take(MOST_OPEN).find_map(|held| match held {
        (Event { what: What::Access(access), .. }, Pending::Completion) => Some(access),
        _ => None,
    })
}
