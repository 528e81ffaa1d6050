//! Packets over a socket that never blocks, for the client and the server alike.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::packet::Packet;
use crate::usb::MAX_TRANSFER;

/// How a usbpci program starts its hello, which tells the peer that it knows our notes.
const OUR_NAME: &str = "usbpci ";
const READ_SIZE: usize = 64 << 10;
/// Reading pauses here until packets are taken. It is above the longest packet.
const INBOX_LIMIT: usize = 2 * MAX_TRANSFER;

pub(crate) struct Link {
    socket: UnixStream,
    inbox: Queue,
    outbox: Queue,
    chunk: Vec<u8>,
    /// Known once the peer's hello has come.
    peer_is_usbpci: Option<bool>,
}

#[derive(Default)]
struct Queue {
    bytes: Vec<u8>,
    taken: usize,
}

impl Queue {
    fn waiting(&self) -> &[u8] {
        &self.bytes[self.taken..]
    }

    fn consume(&mut self, count: usize) {
        self.taken += count;
        if self.taken >= self.waiting().len() {
            self.bytes.drain(..std::mem::take(&mut self.taken));
        }
    }
}

impl Link {
    /// Starts a conversation by queueing our hello.
    pub fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let (inbox, outbox) = Default::default();
        let chunk = vec![0; READ_SIZE];
        let mut link = Self { socket, inbox, outbox, chunk, peer_is_usbpci: None };
        let version = format!("{OUR_NAME}{}", env!("CARGO_PKG_VERSION"));
        link.send(0, &Packet::Hello { version });
        Ok(link)
    }

    pub fn peer_is_usbpci(&self) -> Option<bool> {
        self.peer_is_usbpci
    }

    /// Queues a packet for [`flush`](Self::flush).
    pub fn send(&mut self, id: u64, packet: &Packet) {
        packet.encode(id, &mut self.outbox.bytes);
    }

    pub fn unsent(&self) -> usize {
        self.outbox.waiting().len()
    }

    /// Writes as much as the socket takes.
    pub fn flush(&mut self) -> io::Result<()> {
        while self.unsent() > 0 {
            let Some(count) = progress(self.socket.write(self.outbox.waiting()))? else { break };
            self.outbox.consume(count);
        }
        Ok(())
    }

    /// Reads what has arrived. Packets that came before a failure can still be received.
    pub fn fill(&mut self) -> io::Result<()> {
        while self.inbox.waiting().len() < INBOX_LIMIT {
            let Some(count) = progress(self.socket.read(&mut self.chunk))? else { break };
            self.inbox.bytes.extend_from_slice(&self.chunk[..count]);
        }
        Ok(())
    }

    /// The next whole packet after the hello, with its id.
    pub fn receive(&mut self) -> io::Result<Option<(u64, Packet)>> {
        while let Some((id, packet, length)) = Packet::decode(self.inbox.waiting())? {
            self.inbox.consume(length);
            match (packet, self.peer_is_usbpci) {
                (Packet::Hello { version }, None) => {
                    self.peer_is_usbpci = Some(version.starts_with(OUR_NAME));
                }
                (Packet::Hello { .. }, _) | (_, None) => {
                    return Err(io::Error::other("the peer must say hello first, and once"));
                }
                (packet, _) => return Ok(Some((id, packet))),
            }
        }
        Ok(None)
    }

    /// Tells the peer that nothing more will come.
    pub fn hang_up(&self) -> io::Result<()> {
        self.socket.shutdown(std::net::Shutdown::Write)
    }

    /// What to [`wait`] for.
    pub fn interest(&self) -> PollFd<'_> {
        let writing = if self.unsent() > 0 { PollFlags::OUT } else { PollFlags::empty() };
        PollFd::new(&self.socket, PollFlags::IN | writing)
    }
}

/// The bytes moved, or `None` if the socket would block.
fn progress(outcome: io::Result<usize>) -> io::Result<Option<usize>> {
    use io::ErrorKind::{Interrupted, UnexpectedEof, WouldBlock};
    match outcome {
        Ok(0) => Err(io::Error::new(UnexpectedEof, "the peer closed the connection")),
        Err(cause) if matches!(cause.kind(), WouldBlock | Interrupted) => Ok(None),
        other => other.map(Some),
    }
}

/// Returns when a socket is ready, a signal arrives, or `timeout` or one second has passed.
pub(crate) fn wait(sockets: &mut [PollFd<'_>], timeout: Duration) -> io::Result<()> {
    let timeout = Timespec::try_from(timeout.min(Duration::from_secs(1)));
    match poll(sockets, Some(&timeout.map_err(io::Error::other)?)) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(cause) => Err(cause.into()),
    }
}
