//! The server's end of a connection: whole requests in, gathered replies out.

use std::io::{self, BufRead, BufReader};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use super::budget::Share;
use crate::remote::frame::{ERROR_KINDS, Reply, Request};
use crate::remote::stream::{BUFFER, Deadline, Stream, is_tick, receive, receive_vec};
use crate::{Error, Layer, Result};

/// Replies gather for no longer than this, so that a slow back end shows its progress.
const LONGEST_HOLD: Duration = Duration::from_millis(50);
/// How long a new connection may hold its place without asking for anything.
const FIRST_REQUEST: Duration = Duration::from_secs(60);
/// Closing with unread input resets a TCP connection, and that can destroy the last reply.
const LINGER: Duration = Duration::from_secs(1);

/// The outcome of a request that worked.
#[derive(Default)]
pub(super) struct Answer {
    pub values: [u64; 2],
    pub data: Vec<u8>,
    /// Accounts for long data until it has been sent.
    pub _share: Option<Share>,
    /// The read that gives the rest of `data`, if this is only its start.
    pub rest: Option<Request>,
}

impl Answer {
    pub fn new(values: [u64; 2], data: Vec<u8>) -> Self {
        Self { values, data, ..Self::default() }
    }
}

pub(super) struct Wire {
    reader: BufReader<Stream>,
    replies: Vec<u8>,
    last_sent: Instant,
    deadline: Deadline,
    silence: Option<Deadline>,
    /// Whether the client is ours, and understands the additions to the protocol.
    pub greeted: bool,
    /// Whether the last request failed, which voids those chained to it.
    pub failed: bool,
    /// The read that continues a reply of which a part has been sent.
    rest: Option<Request>,
}

impl Wire {
    pub fn new(stream: Stream, timeout: Duration) -> Self {
        Self {
            reader: BufReader::with_capacity(BUFFER, stream),
            replies: Vec::new(),
            last_sent: Instant::now(),
            deadline: Deadline::new(timeout),
            silence: Some(Deadline::new(FIRST_REQUEST)),
            greeted: false,
            failed: false,
            rest: None,
        }
    }

    /// The next request, or `None` once the client has left. A driver may idle between requests.
    pub fn request(&mut self) -> Result<Option<Request>> {
        if self.rest.is_some() {
            return Ok(self.rest);
        }
        self.flush_before_waiting(Request::LEN)?;
        loop {
            match self.reader.fill_buf() {
                Ok([]) => return Ok(None),
                Ok(_) => break,
                Err(cause) if cause.kind() == io::ErrorKind::ConnectionReset => return Ok(None),
                Err(cause)
                    if is_tick(&cause)
                        && !self.silence.as_ref().is_some_and(Deadline::has_passed) => {}
                Err(cause) => return Err(Error::io(Layer::Remote, "awaiting a request", cause)),
            }
        }
        self.silence = None;
        self.deadline.renew();
        let mut bytes = [0; Request::LEN];
        receive(&mut self.reader, &mut bytes, &self.deadline)
            .map_err(|cause| Error::io(Layer::Remote, "receiving a request", cause))?;
        Ok(Some(Request::decode(&bytes)))
    }

    pub fn payload(&mut self, len: usize) -> Result<Vec<u8>> {
        self.flush_before_waiting(len)?;
        receive_vec(&mut self.reader, len, &self.deadline)
            .map_err(|cause| Error::io(Layer::Remote, "receiving its payload", cause))
    }

    /// Replies to `request`. A posted one has no reply to fail in, so its failure is returned.
    pub fn settle(&mut self, request: &Request, outcome: Result<Answer>) -> Result<()> {
        self.failed = outcome.is_err();
        let is_begun = self.rest.take().is_some();
        match outcome.map_err(|error| error.context(request)) {
            Err(error) if is_begun => {
                // Anything more would pass for data.
                self.reader.get_ref().shut_down(Shutdown::Both);
                return Err(error);
            }
            outcome if request.is_posted() => outcome.map(drop)?,
            Ok(answer) => {
                if !is_begun {
                    self.replies
                        .extend(Reply { status: Reply::GOOD, values: answer.values }.encode());
                }
                self.rest = answer.rest;
                if answer.data.len() > BUFFER {
                    self.flush()?;
                    self.send(&answer.data)?;
                } else {
                    self.replies.extend_from_slice(&answer.data);
                }
            }
            Err(error) => {
                tracing::info!("{error}");
                self.replies.extend(failure(Reply::FAILED, &error, self.greeted));
            }
        }
        if self.replies.len() >= BUFFER || self.last_sent.elapsed() >= LONGEST_HOLD {
            self.flush()?;
        }
        Ok(())
    }

    /// Ends the conversation because of `error`. Only our own client expects to be told why.
    pub fn hang_up(&mut self, error: &Error) {
        if self.greeted {
            self.replies.extend(failure(Reply::PARTING, error, true));
        }
        let stream = self.reader.get_ref();
        // The client may be the one who has stopped listening.
        let _ = stream.send(&self.replies, &Deadline::new(LINGER));
        stream.shut_down(Shutdown::Write);
    }

    pub fn close(mut self) {
        self.reader.get_ref().shut_down(Shutdown::Write);
        self.reader.get_mut().drain(LINGER);
    }

    fn flush_before_waiting(&mut self, needed: usize) -> Result<()> {
        if self.reader.buffer().len() < needed { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let outcome = self.send(&self.replies);
        self.replies.clear();
        self.last_sent = Instant::now();
        outcome
    }

    fn send(&self, data: &[u8]) -> Result<()> {
        let stream = self.reader.get_ref();
        self.deadline.renew();
        stream.send(data, &self.deadline).map_err(|cause| {
            // Half a reply has left, so nothing may follow it.
            stream.shut_down(Shutdown::Both);
            Error::io(Layer::Remote, "sending a reply", cause)
        })
    }
}

/// Answers the first request of a client that cannot be served, without reading it.
pub(super) fn turn_away(mut stream: Stream, error: &Error) {
    if stream.send(&failure(Reply::FAILED, error, true), &Deadline::new(LINGER)).is_ok() {
        stream.shut_down(Shutdown::Write);
        stream.drain(Duration::ZERO);
    }
}

fn failure(status: u8, error: &Error, with_kind: bool) -> Vec<u8> {
    let text = match error.advice() {
        Some(advice) => format!("{}; {advice}", error.message()),
        None => error.message().to_owned(),
    };
    let kind = if with_kind { ERROR_KINDS.encode(error.kind()) } else { 0 };
    [&Reply { status, values: [text.len() as u64, kind] }.encode(), text.as_bytes()].concat()
}
