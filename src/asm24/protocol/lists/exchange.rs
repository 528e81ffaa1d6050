//! Sending lists and taking their replies.

use std::time::Duration;

use super::Lists;
use super::requests::OPEN;
use super::wire::{Failure, REPLY_HEADER, Report, THEN_CLOSE, WANTS_REPLY};
use crate::asm24::protocol::Field;
use crate::asm24::protocol::field::{REQUEST_TIMEOUT, VENDOR_OUT};
use crate::asm24::protocol::sram_engine::EngineState;
use crate::usb::{Buffer, Pipe, Request, Setup};
use crate::{Error, ErrorKind, Layer, Result};

/// Bounds the memory for lists that may have to be sent again, and the transfers in flight.
const MOST_UNCONFIRMED: usize = 256;
const MOST_HELD_BACK: usize = 4;
/// What a list of nothing but fills takes.
const LONGEST_LIST: Duration = Duration::from_millis(20);
/// How often a wait for a reply looks whether its lists have failed to go out.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

pub(super) fn out_of_step(what: &str) -> Error {
    Error::new(Layer::Bridge, ErrorKind::Protocol, format!("the firmware sent {what}"))
        .advise("run `usbpci reset bridge`")
}

impl Lists {
    /// Starts the lists that have been built, without waiting for them.
    pub(super) fn post_lists(&mut self) -> Result<()> {
        if self.backlog.len() >= MOST_UNCONFIRMED {
            return self.run_lists();
        }
        let failure = self.persist(|lists| {
            lists.reap_sent(false)?;
            lists.submit(lists.backlog.len()).map(|()| None)
        })?;
        failure.map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// Keeps the firmware busy while more writes are being made.
    pub(super) fn post_if_long(&mut self) -> Result<()> {
        if self.backlog.unsent() > MOST_HELD_BACK { self.post_lists() } else { Ok(()) }
    }

    /// Runs all lists, leaving what they read in `results`.
    pub(super) fn run_lists(&mut self) -> Result<()> {
        self.exchange()?.map_or(Ok(()), |failure| Err(failure.into()))
    }

    /// As [`run_lists`](Self::run_lists), for callers that can make something of a failure.
    pub(super) fn exchange(&mut self) -> Result<Option<Failure>> {
        self.results.clear();
        self.backlog.mark_last(WANTS_REPLY);
        while !self.backlog.is_empty() {
            if let Some(failure) = self.persist(Self::answer_window)? {
                return Ok(Some(failure));
            }
        }
        Ok(None)
    }

    /// Hands the endpoints and the TLP engine over to the field requests.
    pub(super) fn field(&mut self) -> Result<&mut Field> {
        if self.is_open || !self.backlog.is_empty() {
            self.backlog.mark_last(THEN_CLOSE);
            self.run_lists()?;
        }
        if std::mem::take(&mut self.is_landing) {
            // The next request then waits for the upload, as a list would have.
            self.field.engine = EngineState::Streaming(Pipe::BulkOut);
        }
        Ok(&mut self.field)
    }

    /// The lists are queued behind the request: until it has armed the endpoint, that holds them.
    fn open(&mut self) -> Result<()> {
        self.field.ready()?;
        if !self.knows_sequence {
            self.backlog.first = self.status()?.sequence;
            self.knows_sequence = true;
        }
        let setup =
            Setup { request_type: VENDOR_OUT, request: OPEN, value: 0, index: 0, length: 0 };
        let request = Request::Control { setup, timeout: REQUEST_TIMEOUT };
        let buffer = self.field.port.spare_buffer();
        self.field.port.start(request, buffer, REQUEST_TIMEOUT)?;
        self.is_open = true;
        Ok(())
    }

    /// Starts what is unsent among the first `count` lists.
    pub(super) fn submit(&mut self, count: usize) -> Result<()> {
        if !self.backlog.has_unsent() {
            return Ok(());
        }
        if !self.is_open {
            self.open()?;
        }
        let mut transfer = self.field.port.spare_buffer();
        self.backlog.take_unsent(count, self.is_uploading(), &mut transfer);
        let timeout = REQUEST_TIMEOUT + LONGEST_LIST * count as u32;
        self.field.port.start(Request::BulkOut, transfer, timeout)?;
        self.sending.push_back(None);
        Ok(())
    }

    /// Collects the finished OUT transfers, or with `wait` all of them.
    pub(super) fn reap_sent(&mut self, wait: bool) -> Result<()> {
        self.finish_opening(wait)?;
        while self.reap_oldest(wait)? {}
        Ok(())
    }

    pub(super) fn finish_opening(&mut self, wait: bool) -> Result<()> {
        if self.is_open && self.field.port.in_flight(Pipe::Control) > 0 {
            self.reap(Pipe::Control, wait)?.into_iter().for_each(|b| self.field.port.recycle(b));
        }
        Ok(())
    }

    /// Whether there was an OUT transfer to collect.
    pub(super) fn reap_oldest(&mut self, wait: bool) -> Result<bool> {
        let Some(&owner) = self.sending.front() else { return Ok(false) };
        let Some(buffer) = self.reap(Pipe::BulkOut, wait)? else { return Ok(false) };
        self.sending.pop_front();
        match owner {
            Some(owner) => self.uploaded.push_back((owner, Ok(buffer))),
            None => self.field.port.recycle(buffer),
        }
        Ok(true)
    }

    fn reap(&mut self, pipe: Pipe, wait: bool) -> Result<Option<Buffer>> {
        let port = &mut self.field.port;
        if wait { port.finish(pipe).map(Some) } else { port.try_finish(pipe) }
    }

    fn answer_window(&mut self) -> Result<Option<Failure>> {
        if self.backlog.is_empty() {
            return Ok(None);
        }
        let count = self.backlog.window();
        self.submit(count)?;
        let asking = self.backlog.numbered(count).filter(|(_, list)| list.wants_reply()).count();
        let replies = self.await_replies(asking, self.backlog.time(count))?;
        let mut packets = replies.chunks(self.field.port.speed().bulk_packet());
        let (known, mut last) = (self.results.len(), None);
        let mut closes = false;
        for (sequence, list) in self.backlog.numbered(count).filter(|(_, list)| list.wants_reply())
        {
            let packet = packets.next().unwrap_or_default();
            last = take_reply(packet, sequence, list.result_len, &mut self.results);
            closes = list.flags & THEN_CLOSE != 0;
            if last.is_none() {
                break;
            }
        }
        self.field.port.recycle(replies);
        let Some(Ok(failure)) = last.map(|report| self.backlog.failure(report)) else {
            self.results.truncate(known);
            return Err(out_of_step("a reply to another list"));
        };
        self.backlog.confirm(count);
        (self.is_open, self.is_landing) = (!closes, false);
        Ok(failure)
    }

    /// Blocks on the replies alone, since the lists have gone out by the time that they come.
    fn await_replies(&mut self, count: usize, work: Duration) -> Result<Buffer> {
        let port = &mut self.field.port;
        let (buffer, length) = (port.spare_buffer(), count * port.speed().bulk_packet());
        port.start(Request::BulkIn { length }, buffer, REQUEST_TIMEOUT)?;
        while self.sending.iter().any(Option::is_some) {
            self.reap_oldest(true)?;
        }
        let deadline = self.field.port.clock().now() + work;
        let replies = loop {
            if let Some(replies) = self.field.port.finish_within(Pipe::BulkIn, WATCH_INTERVAL)? {
                break replies;
            }
            self.reap_sent(false)?;
            if self.field.port.clock().now() > deadline {
                break self.field.port.finish(Pipe::BulkIn)?;
            }
        };
        self.reap_sent(true).map(|()| replies)
    }
}

/// Adds the `len` bytes of results in `reply`, if it answers the list with this sequence number.
pub(super) fn take_reply(
    reply: &[u8],
    sequence: u16,
    len: usize,
    results: &mut Vec<u8>,
) -> Option<Report> {
    let report = Report::decode(reply).filter(|report| report.sequence == sequence)?;
    let data = &reply[REPLY_HEADER..];
    if data.len() < len && report.cause.is_none() {
        return None;
    }
    let end = results.len() + len;
    results.extend_from_slice(&data[..len.min(data.len())]);
    results.resize(end, 0);
    Some(report)
}
