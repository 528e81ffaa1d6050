//! A TCP or Unix connection, and transfers on it that always end.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
#[cfg(unix)]
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// Long transfers are cut into pieces of this size, and each piece must meet the deadline.
pub(super) const PIECE: usize = 256 << 10;
/// The size of the buffers in which small frames gather.
pub(super) const BUFFER: usize = 64 << 10;
/// How long a blocked call waits before it looks at its deadline.
const TICK: Duration = Duration::from_millis(250);

/// A connection. Clones share it.
#[derive(Clone)]
pub(super) enum Stream {
    Tcp(Arc<TcpStream>),
    #[cfg(unix)]
    Unix(Arc<UnixStream>),
}

macro_rules! on_socket {
    ($stream:expr, $socket:ident => $call:expr) => {
        match $stream {
            Stream::Tcp($socket) => $call,
            #[cfg(unix)]
            Stream::Unix($socket) => $call,
        }
    };
}

impl Stream {
    pub fn tcp(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        // A peer that lost power sends no goodbye, and its DMA memory would be held for good.
        #[cfg(unix)]
        {
            use rustix::net::sockopt;
            sockopt::set_socket_keepalive(&socket, true)?;
            sockopt::set_tcp_keepidle(&socket, Duration::from_secs(60))?;
            sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(10))?;
        }
        Self::Tcp(Arc::new(socket)).ticking()
    }

    #[cfg(unix)]
    pub fn unix(socket: UnixStream) -> io::Result<Self> {
        Self::Unix(Arc::new(socket)).ticking()
    }

    fn ticking(self) -> io::Result<Self> {
        on_socket!(&self, socket => {
            socket.set_nonblocking(false)?;
            socket.set_read_timeout(Some(TICK))?;
            socket.set_write_timeout(Some(TICK))?;
        });
        Ok(self)
    }

    /// This fails only if the peer has already gone.
    pub fn shut_down(&self, how: Shutdown) {
        let _ = on_socket!(self, socket => socket.shutdown(how));
    }

    /// Whether the peer has closed its sending side, or the connection has been shut down.
    #[cfg(unix)]
    pub fn has_ended(&self) -> bool {
        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        #[cfg(target_os = "linux")]
        const ENDED: PollFlags = PollFlags::HUP.union(PollFlags::RDHUP);
        #[cfg(not(target_os = "linux"))]
        const ENDED: PollFlags = PollFlags::HUP;
        let mut watched = [on_socket!(self, socket => PollFd::new(socket, PollFlags::IN | ENDED))];
        poll(&mut watched, Some(&Timespec::default())).is_ok()
            && watched[0].revents().intersects(ENDED)
    }

    #[cfg(not(unix))]
    pub fn has_ended(&self) -> bool {
        let Self::Tcp(socket) = self;
        let peeked = socket.set_nonblocking(true).and_then(|()| socket.peek(&mut [0]));
        let _ = socket.set_nonblocking(false);
        peeked.map_or_else(|cause| !is_tick(&cause), |len| len == 0)
    }

    pub fn send(&self, data: &[u8], deadline: &Deadline) -> io::Result<()> {
        data.chunks(PIECE).try_for_each(|piece| {
            deadline.complete(
                piece.len(),
                |done| on_socket!(self, socket => (&**socket).write(&piece[done..])),
            )
        })
    }

    /// Discards what arrives until the peer closes, for at most `limit`.
    pub fn drain(&mut self, limit: Duration) {
        let _ = Deadline::new(limit).complete(usize::MAX, |_| self.read(&mut [0; 4096]));
    }
}

impl Read for Stream {
    fn read(&mut self, data: &mut [u8]) -> io::Result<usize> {
        on_socket!(self, socket => (&**socket).read(data))
    }
}

pub(super) fn receive(
    from: &mut impl Read,
    data: &mut [u8],
    deadline: &Deadline,
) -> io::Result<()> {
    data.chunks_mut(PIECE)
        .try_for_each(|piece| deadline.complete(piece.len(), |done| from.read(&mut piece[done..])))
}

/// Receives `len` bytes, taking memory only as they arrive.
pub(super) fn receive_vec(
    from: &mut impl Read,
    len: usize,
    deadline: &Deadline,
) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    while data.len() < len {
        let done = data.len();
        data.resize(len.min(done + PIECE), 0);
        receive(from, &mut data[done..], deadline)?;
    }
    Ok(data)
}

/// Whether a blocked call merely woke up.
pub(super) fn is_tick(error: &io::Error) -> bool {
    use io::ErrorKind::{Interrupted, TimedOut, WouldBlock};
    matches!(error.kind(), WouldBlock | TimedOut | Interrupted)
}

/// A limit on the time between signs of progress, which any thread may report.
pub(super) struct Deadline {
    limit: Duration,
    start: Instant,
    renewed_micros: AtomicU64,
}

impl Deadline {
    pub fn new(limit: Duration) -> Self {
        Self { limit, start: Instant::now(), renewed_micros: AtomicU64::new(0) }
    }

    pub fn renew(&self) {
        self.renewed_micros.store(self.start.elapsed().as_micros() as u64, Relaxed);
    }

    pub fn has_passed(&self) -> bool {
        let renewed = Duration::from_micros(self.renewed_micros.load(Relaxed));
        self.start.elapsed().saturating_sub(renewed) >= self.limit
    }

    /// Calls `transfer` with the count of bytes moved so far, until that is `len`.
    pub fn complete(
        &self,
        len: usize,
        mut transfer: impl FnMut(usize) -> io::Result<usize>,
    ) -> io::Result<()> {
        let mut done = 0;
        while done < len {
            match transfer(done) {
                Ok(0) => {
                    let reason = "the peer closed the connection";
                    return Err(io::Error::new(io::ErrorKind::UnexpectedEof, reason));
                }
                Ok(moved) => done += moved,
                Err(error) if is_tick(&error) => {}
                Err(error) => return Err(error),
            }
            if done < len && self.has_passed() {
                let reason = format!("the peer made no progress for {:?}", self.limit);
                return Err(io::Error::new(io::ErrorKind::TimedOut, reason));
            }
        }
        self.renew();
        Ok(())
    }
}
