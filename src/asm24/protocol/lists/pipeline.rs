//! The command lists in flight: sending them and taking their replies.
//!
//! Lists go out on the bulk OUT endpoint, and replies come in on bulk IN. The firmware reads OUT
//! packets as lists only while the lists are *open*. A request opens them, and a flag on a list
//! closes them. They are closed for the field requests that need those endpoints for other data:
//! TLP streams, and uploads and downloads that the host arms. Those that a list arms leave them
//! open.
//!
//! The [`Backlog`] keeps each list until it is known to have run. A reply shows that for its own
//! list and all before it. Nothing here retries: callers run these steps inside `exactly_once`,
//! which does. A [`Failure`] is an operation that the firmware reports as failed, and an `Err` is a
//! fault of USB.

use std::collections::VecDeque;
use std::time::Duration;

use super::backlog::Backlog;
use crate::Result;
use crate::asm24::options::Options;
use crate::asm24::protocol::extensions::{self, OPEN, out_of_step};
use crate::asm24::protocol::field::{Field, REQUEST_TIMEOUT};
use crate::asm24::protocol::sram_engine::Owner;
use crate::asm24::wire::field_request::VENDOR_OUT;
use crate::asm24::wire::list::{Failure, REPLY_HEADER, Report, THEN_CLOSE};
use crate::usb::{Buffer, Pipe, Request, Setup};

/// The longest that the firmware takes over one list, whose operations each write a dword many
/// times.
const LONGEST_LIST: Duration = Duration::from_millis(20);
/// How often a wait for a reply looks whether its lists have failed to go out.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);

/// The driver of the usbpci firmware.
pub(crate) struct Lists {
    /// The same bridge by the field requests. It owns the endpoints and the SRAM engine's state.
    pub(super) field: Field,
    pub(super) backlog: Backlog,
    /// What the lists have read that were last run to their end.
    pub(super) results: Vec<u8>,
    /// The OUT transfers in flight. `None` is one of lists, and `Some` an upload of that owner's.
    pub(super) sending: VecDeque<Option<Owner>>,
    /// The uploads that have ended, until their owners collect them.
    pub(super) uploaded: VecDeque<(Owner, Result<Buffer>)>,
    /// Whether the firmware reads packets on the OUT endpoint as lists.
    pub(super) is_open: bool,
    /// Whether the firmware has been asked for the number that it expects on the next list.
    pub(super) knows_sequence: bool,
    /// How often an error has had the endpoints, and with them the SRAM engine, reset.
    pub(super) resets: u64,
    /// As `Options::self_rearm`.
    pub(super) self_rearm: bool,
    /// Whether lists arm the downloads of a DMA stream. That is unproven on hardware, so it is
    /// given up if such a download times out before `has_downloaded` is set by one that has
    /// arrived.
    pub(super) arms_downloads: bool,
    pub(super) has_downloaded: bool,
    /// Whether writes are still sent in lists while a download is armed, and not as field requests.
    pub(super) posts_beside_download: bool,
    /// How many more single accesses go as field requests while the lists are closed. A driver that
    /// has used a DMA buffer will soon need them closed again, and opening and closing them costs
    /// three transfers.
    pub(super) stay_closed_for: u8,
}

impl Lists {
    pub fn new(field: Field, options: &Options) -> Self {
        Self {
            backlog: Backlog::new(&field.endpoints.port),
            field,
            results: Vec::new(),
            sending: VecDeque::new(),
            uploaded: VecDeque::new(),
            is_open: false,
            knows_sequence: false,
            resets: 0,
            self_rearm: options.self_rearm,
            arms_downloads: true,
            has_downloaded: false,
            posts_beside_download: false,
            stay_closed_for: 0,
        }
    }

    /// Whether the SRAM engine occupies an endpoint that lists need. With a download armed, no list
    /// could be answered. With a relayed program's upload armed, none could be sent.
    pub(super) fn is_engine_armed(&self) -> bool {
        self.field.engine.is_armed()
    }

    /// Whether downloads are on the IN endpoint while the lists are open. No list may then reply.
    pub(super) fn is_fetching(&self) -> bool {
        self.is_open && self.field.engine.is_streaming(Pipe::BulkIn)
    }

    /// Whether a write to the card must go as a field request just now.
    pub(super) fn posts_by_requests(&self) -> bool {
        self.is_engine_armed() && !self.posts_beside_download
    }

    /// Whether a field request could follow at once: the lists are not open, none is waiting, and
    /// no upload that a list has armed is still on its way into the SRAM.
    pub(super) fn is_closed(&self) -> bool {
        !self.is_open && self.backlog.is_empty() && !self.field.engine.is_landing()
    }

    /// Whether the next small access goes as a field request, which is cheaper than opening the
    /// lists between two uses of the SRAM engine. Each call counts as one such access.
    pub(super) fn stays_closed(&mut self) -> bool {
        let stays = self.stay_closed_for > 0 && self.is_closed();
        self.stay_closed_for = self.stay_closed_for.saturating_sub(1);
        stays
    }

    pub(super) fn is_uploading(&self) -> bool {
        self.sending.iter().any(Option::is_some)
    }

    pub(super) fn status(&mut self) -> Result<Report> {
        extensions::status(&mut self.field.ready()?.port)
    }

    /// Starts the request that opens the lists, without waiting. Lists may be queued at once, since
    /// the endpoint takes no data until the firmware is ready for it.
    fn open(&mut self) -> Result<()> {
        self.field.ready()?;
        self.field.forget_tlps();
        if !self.knows_sequence {
            self.backlog.first = self.status()?.sequence;
            self.knows_sequence = true;
        }
        let setup =
            Setup { request_type: VENDOR_OUT, request: OPEN, value: 0, index: 0, length: 0 };
        self.field.endpoints.port.start_control(setup, &[], REQUEST_TIMEOUT)?;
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
        let mut transfer = self.field.endpoints.port.spare_buffer();
        self.backlog.take_unsent(count, self.is_uploading(), &mut transfer);
        let timeout = REQUEST_TIMEOUT + LONGEST_LIST * count as u32;
        self.field.endpoints.port.start(Request::BulkOut, transfer, timeout)?;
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
        if self.is_open && self.field.endpoints.port.in_flight(Pipe::Control) > 0 {
            self.reap(Pipe::Control, wait)?
                .into_iter()
                .for_each(|b| self.field.endpoints.port.recycle(b));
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
            None => self.field.endpoints.port.recycle(buffer),
        }
        Ok(true)
    }

    fn reap(&mut self, pipe: Pipe, wait: bool) -> Result<Option<Buffer>> {
        let port = &mut self.field.endpoints.port;
        if wait { port.finish(pipe).map(Some) } else { port.try_finish(pipe) }
    }

    /// Sends the next lists, as many as the firmware can keep copies of replies for, and takes in
    /// those replies.
    pub(super) fn answer_window(&mut self) -> Result<Option<Failure>> {
        if self.backlog.is_empty() {
            return Ok(None);
        }
        if self.is_fetching() {
            self.field.engine.finish_streaming(&mut self.field.endpoints)?;
        }
        let count = self.backlog.window();
        self.submit(count)?;
        let asking = self.backlog.numbered(count).filter(|(_, list)| list.wants_reply()).count();
        let replies = self.await_replies(asking, self.backlog.time(count))?;
        let mut packets = replies.chunks(self.field.endpoints.port.speed().bulk_packet());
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
        self.field.endpoints.port.recycle(replies);
        let Some(Ok(failure)) = last.map(|report| self.backlog.failure(report)) else {
            self.results.truncate(known);
            return Err(out_of_step("a reply to another list"));
        };
        self.backlog.confirm(count);
        self.is_open = !closes;
        self.field.engine.end_landing();
        Ok(failure)
    }

    /// Sends all lists, and polls the firmware's status until they have run. That replaces a reply
    /// while an armed download, which nobody has asked for yet, occupies the IN endpoint.
    pub(super) fn run_by_status(&mut self) -> Result<Option<Failure>> {
        let count = self.backlog.len();
        self.submit(count)?;
        self.reap_sent(true)?;
        let clock = self.field.endpoints.port.clock().clone();
        let report = clock.poll(REQUEST_TIMEOUT + self.backlog.time(count), || {
            let report = self.status()?;
            Ok(Some(report).filter(|it| self.backlog.sent_before(it.sequence) == Some(count)))
        })?;
        let Some(Ok(failure)) = report.map(|report| self.backlog.failure(report)) else {
            return Err(out_of_step("the status of other lists"));
        };
        self.is_open &= self.backlog.numbered(count).all(|(_, list)| list.flags & THEN_CLOSE == 0);
        self.backlog.confirm(count);
        Ok(failure)
    }

    /// Waits for `count` replies, whose lists may take the firmware `work`. Uploads in front of the
    /// lists are awaited first. The lists' own transfers are looked at only now and then, since a
    /// reply implies that they have ended.
    fn await_replies(&mut self, count: usize, work: Duration) -> Result<Buffer> {
        let port = &mut self.field.endpoints.port;
        let (buffer, length) = (port.spare_buffer(), count * port.speed().bulk_packet());
        port.start(Request::BulkIn { length }, buffer, REQUEST_TIMEOUT)?;
        while self.sending.iter().any(Option::is_some) {
            self.reap_oldest(true)?;
        }
        let deadline = self.field.endpoints.port.clock().now() + work;
        let replies = loop {
            if let Some(replies) =
                self.field.endpoints.port.finish_within(Pipe::BulkIn, WATCH_INTERVAL)?
            {
                break replies;
            }
            self.reap_sent(false)?;
            if self.field.endpoints.port.clock().now() > deadline {
                break self.field.endpoints.port.finish(Pipe::BulkIn)?;
            }
        };
        self.reap_sent(true).map(|()| replies)
    }
}

/// Adds the `len` bytes of results in `reply`, if it answers the list with this sequence number.
/// A list that has failed may give fewer, and zeros then stand for the rest.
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
