//! The client's end of a connection: held writes, pipelined requests and their replies.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::time::Duration;
use std::{mem, thread};

use crate::remote::frame::{CHAINED, Command, ERROR_KINDS, Reply, Request};
use crate::remote::locator::Locator;
use crate::remote::stream::{BUFFER, Deadline, PIECE, Stream, receive, receive_vec};
use crate::text::printable;
use crate::{Error, ErrorKind, Layer, Result};

/// So many bytes fit in any system's socket buffer, even while the server is not reading.
const ALWAYS_FITS: usize = 4096;
const MAX_REASON: u64 = 64 << 10;
/// How long a closing client waits for the server to finish its writes and free its memory.
const GOODBYE: Duration = Duration::from_secs(5);
/// The reason that stands in where a server gives none, as TinyGPU does.
pub(super) const NO_REASON: &str = "the server refused it and gave no reason";

/// One frame of a pipeline: a read into `data`, or a write of it.
pub(super) struct Access<'a> {
    pub request: Request,
    pub data: &'a mut [u8],
}

pub(super) struct Link {
    inbox: Inbox,
    outbox: Vec<u8>,
    /// The last frame in the outbox and its position, while an adjacent write may extend it.
    open_write: Option<(usize, Request)>,
    /// The index that requests carry.
    pub device: u32,
    /// Whether the server is ours, and understands the additions to the protocol.
    pub greeted: bool,
    /// Whether each frame needs a write of its own, and any reply must come before the next
    /// frame leaves. TinyGPU's server loses frames otherwise.
    pub frame_by_frame: bool,
    timeout: Duration,
}

/// The receiving half, which also remembers a failure that put the two ends out of step.
struct Inbox {
    reader: BufReader<Stream>,
    server: String,
    broken: Option<Error>,
}

impl Link {
    pub fn connect(locator: &Locator) -> Result<Self> {
        let reader = BufReader::with_capacity(BUFFER, locator.endpoint.connect(locator.timeout)?);
        Ok(Self {
            inbox: Inbox { reader, server: locator.endpoint.to_string(), broken: None },
            outbox: Vec::new(),
            open_write: None,
            device: 0,
            greeted: false,
            frame_by_frame: false,
            timeout: locator.timeout,
        })
    }

    /// Queues a write, which leaves with the next request or once enough has gathered.
    pub fn hold(&mut self, command: Command, bar: u32, offset: u64, data: &[u8]) -> Result<()> {
        self.inbox.check()?;
        for (index, piece) in data.chunks(PIECE).enumerate() {
            let (offset, len) = (offset + (index * PIECE) as u64, piece.len() as u64);
            match &mut self.open_write {
                Some((at, last))
                    if (last.command, last.bar) == (command, bar)
                        && last.args[0] + last.args[1] == offset =>
                {
                    last.args[1] += len;
                    self.outbox[*at..][..Request::LEN].copy_from_slice(&last.encode());
                    self.outbox.extend_from_slice(piece);
                }
                _ => {
                    self.make_way()?;
                    let at = self.outbox.len();
                    let request = self.push(Request::new(command, bar, [offset, len, 0]), piece);
                    self.open_write = Some((at, request));
                }
            }
            if self.outbox.len() >= BUFFER {
                self.send_held()?;
            }
        }
        Ok(())
    }

    /// Sends a write at once, as a frame of its own, after those that are held.
    pub fn post(&mut self, command: Command, bar: u32, offset: u64, data: &[u8]) -> Result<()> {
        self.open_write = None;
        self.hold(command, bar, offset, data)?;
        self.send_held()
    }

    pub fn send_held(&mut self) -> Result<()> {
        self.transact(false, |_, _| Ok(()))
    }

    /// One round trip whose reply has no data.
    pub fn call(&mut self, request: Request) -> Result<[u64; 2]> {
        Ok(self.call_for_data(request, &[], 0, |_| 0)?.0)
    }

    /// One round trip whose reply is followed by `len_of(r0)` bytes, which `limit` bounds.
    pub fn call_for_data(
        &mut self,
        request: Request,
        payload: &[u8],
        limit: usize,
        len_of: impl FnOnce(u64) -> u64,
    ) -> Result<([u64; 2], Vec<u8>)> {
        self.make_way()?;
        let request = self.push(request, payload);
        self.transact(false, |inbox, deadline| {
            let values = inbox.reply(&request, deadline)?;
            let len = len_of(values[0]);
            if len > limit as u64 {
                return Err(inbox.nonsense(&request, &format!("announces {len} bytes")));
            }
            let data = receive_vec(&mut inbox.reader, len as usize, deadline);
            Ok((values, data.map_err(|cause| inbox.lost(request, cause))?))
        })
    }

    /// One round trip whose reply carries a file descriptor.
    #[cfg(unix)]
    pub fn call_for_descriptor(
        &mut self,
        request: Request,
    ) -> Result<([u64; 2], std::os::fd::OwnedFd)> {
        use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
        let Stream::Unix(socket) = self.inbox.reader.get_ref().clone() else {
            return Err(Error::unsupported(Layer::Remote, "TinyGPU's DMA memory cannot cross TCP")
                .advise("connect to its socket with unix:PATH"));
        };
        self.make_way()?;
        let request = self.push(request, &[]);
        self.transact(false, |inbox, deadline| {
            let (mut bytes, mut descriptor) = ([0; Reply::LEN], None);
            let received = deadline.complete(Reply::LEN, |done| {
                let mut space = [mem::MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
                let mut control = RecvAncillaryBuffer::new(&mut space);
                let mut rest = [io::IoSliceMut::new(&mut bytes[done..])];
                let message = recvmsg(&*socket, &mut rest, &mut control, RecvFlags::empty())?;
                if let Some(RecvAncillaryMessage::ScmRights(mut sent)) = control.drain().next() {
                    descriptor = sent.next();
                }
                Ok(message.bytes)
            });
            received.map_err(|cause| inbox.lost(request, cause))?;
            let values = inbox.interpret(&request, Reply::decode(&bytes), deadline)?;
            Ok((values, descriptor.ok_or_else(|| inbox.nonsense(&request, "has no descriptor"))?))
        })
    }

    /// Carries out `accesses` in one round trip if the server allows it, counting in `done` those
    /// known to have worked.
    pub fn pipeline(&mut self, accesses: &mut [Access<'_>], done: &mut usize) -> Result<()> {
        if !self.frame_by_frame {
            return self.exchange(accesses, done);
        }
        self.make_way()?;
        accesses.chunks_mut(1).try_for_each(|one| self.exchange(one, &mut 0).map(|()| *done += 1))
    }

    /// Sends a held write, if the next frame must not share the outbox with it.
    fn make_way(&mut self) -> Result<()> {
        if self.frame_by_frame && !self.outbox.is_empty() { self.send_held() } else { Ok(()) }
    }

    fn exchange(&mut self, accesses: &mut [Access<'_>], done: &mut usize) -> Result<()> {
        for (index, Access { request, data }) in accesses.iter_mut().enumerate() {
            request.device = self.device;
            let chain = if self.greeted && index > 0 { CHAINED } else { 0 };
            self.outbox.extend(Request { device: self.device | chain, ..*request }.encode());
            if request.is_posted() {
                self.outbox.extend_from_slice(data);
            }
        }
        let replies_come_early = accesses.iter().rev().skip(1).any(|a| !a.request.is_posted());
        let overlap = replies_come_early && self.outbox.len() > ALWAYS_FITS;
        self.transact(overlap, |inbox, deadline| {
            let mut outcome = Ok(());
            for (index, access) in accesses.iter_mut().enumerate() {
                if access.request.is_posted() {
                    continue;
                }
                // Replies after a refusal are still read, to keep the connection in step.
                let answer = inbox.answer(access, deadline);
                if inbox.broken.is_some() {
                    return outcome.and(answer);
                }
                if outcome.is_ok() {
                    *done = index + usize::from(answer.is_ok());
                    outcome = answer;
                }
            }
            outcome
        })?;
        *done = accesses.len();
        Ok(())
    }

    fn push(&mut self, request: Request, payload: &[u8]) -> Request {
        let request = Request { device: self.device, ..request };
        self.outbox.extend(request.encode());
        self.outbox.extend_from_slice(payload);
        request
    }

    /// Sends the outbox and lets `collect` read the replies. With `overlap` the two run side by
    /// side: a server that cannot get rid of its replies stops reading.
    fn transact<T>(
        &mut self,
        overlap: bool,
        collect: impl FnOnce(&mut Inbox, &Deadline) -> Result<T>,
    ) -> Result<T> {
        self.open_write = None;
        let mut outbox = mem::take(&mut self.outbox);
        let inbox = &mut self.inbox;
        inbox.check()?;
        let deadline = Deadline::new(self.timeout);
        let stream = inbox.reader.get_ref().clone();
        let send = || stream.send(&outbox, &deadline);
        let outcome = if overlap {
            thread::scope(|scope| {
                let sender = thread::Builder::new().spawn_scoped(scope, send);
                let sender = sender.map_err(|cause| inbox.lost("starting a thread", cause))?;
                let outcome = collect(inbox, &deadline);
                match sender.join() {
                    Ok(Err(cause)) if inbox.broken.is_none() => {
                        outcome.and(Err(inbox.unsent(cause)))
                    }
                    _ => outcome,
                }
            })
        } else {
            send().map_err(|cause| inbox.unsent(cause)).and_then(|()| collect(inbox, &deadline))
        };
        outbox.clear();
        outbox.shrink_to(BUFFER + 2 * PIECE);
        self.outbox = outbox;
        outcome
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if self.send_held().is_ok() {
            let stream = self.inbox.reader.get_mut();
            stream.shut_down(Shutdown::Write);
            stream.drain(GOODBYE.min(self.timeout));
        }
    }
}

impl Inbox {
    fn check(&self) -> Result<()> {
        self.broken.clone().map_or(Ok(()), |error| Err(error.context("after an earlier failure")))
    }

    fn answer(&mut self, access: &mut Access<'_>, deadline: &Deadline) -> Result<()> {
        let Access { request, data } = access;
        let [value, _] = self.reply(request, deadline)?;
        match request.command {
            Command::CFG_WRITE => {}
            Command::CFG_READ => data.copy_from_slice(&value.to_le_bytes()[..data.len()]),
            _ => receive(&mut self.reader, data, deadline).map_err(|e| self.lost(*request, e))?,
        }
        Ok(())
    }

    fn reply(&mut self, request: &Request, deadline: &Deadline) -> Result<[u64; 2]> {
        let mut bytes = [0; Reply::LEN];
        receive(&mut self.reader, &mut bytes, deadline).map_err(|e| self.lost(*request, e))?;
        self.interpret(request, Reply::decode(&bytes), deadline)
    }

    fn interpret(&mut self, to: &Request, reply: Reply, deadline: &Deadline) -> Result<[u64; 2]> {
        let Reply { status, values: [len, kind] } = reply;
        if status == Reply::GOOD {
            return Ok(reply.values);
        }
        if status > Reply::PARTING || len > MAX_REASON {
            return Err(self.nonsense(to, "is not in this protocol"));
        }
        let text = receive_vec(&mut self.reader, len as usize, deadline);
        let text = printable(&String::from_utf8_lossy(&text.map_err(|e| self.lost(*to, e))?));
        let kind = ERROR_KINDS.decode(kind);
        // Our server, which gives a kind, has named the request itself.
        let message = match kind {
            Some(_) => format!("{}: {text}", self.server),
            None if text.is_empty() => format!("{}: {to}: {NO_REASON}", self.server),
            None => format!("{}: {to}: {text}", self.server),
        };
        let error = Error::new(Layer::Remote, kind.unwrap_or(ErrorKind::Device), message);
        if status == Reply::PARTING {
            return Err(self.abandon(error.advise("the server has closed the connection")));
        }
        Err(error)
    }

    /// The server may have said why it stopped listening.
    fn unsent(&mut self, cause: io::Error) -> Error {
        let (mut bytes, deadline) = ([0; Reply::LEN], Deadline::new(Duration::ZERO));
        if receive(&mut self.reader, &mut bytes, &deadline).is_ok() {
            let ping = Request::new(Command::PING, 0, [0; 3]);
            if let Err(reason) = self.interpret(&ping, Reply::decode(&bytes), &deadline) {
                return self.abandon(reason);
            }
        }
        self.lost("sending", cause)
    }

    fn lost(&mut self, doing: impl std::fmt::Display, cause: io::Error) -> Error {
        let error = Error::io(Layer::Remote, format_args!("{}: {doing}", self.server), cause);
        let advice = match error.kind() {
            ErrorKind::Timeout => "check the server, or add ,timeout=SECONDS to the selector",
            _ => "a write may have failed: see the server's log, then connect again",
        };
        self.abandon(error.advise(advice))
    }

    fn nonsense(&mut self, request: &Request, fault: &str) -> Error {
        let message = format!("{}: the reply to {request} {fault}", self.server);
        self.abandon(
            Error::new(Layer::Remote, ErrorKind::Protocol, message)
                .advise("check the port, and that both ends speak the same dialect"),
        )
    }

    fn abandon(&mut self, error: Error) -> Error {
        self.reader.get_ref().shut_down(Shutdown::Both);
        self.broken = Some(error.clone());
        error
    }
}
