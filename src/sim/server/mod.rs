//! The simulated bridge as a usbredir device, in real time.

mod attachment;
mod peer;

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::Simulator;
use crate::os::unix_socket::PrivateListener;
use crate::usb::redir::wait;
use crate::{Error, ErrorKind, Layer, Result};
use peer::Peer;

const MAX_PEERS: usize = 64;
/// How often the model is run: often just after a request, rarely while nothing is in flight.
const SHORTEST_TICK: Duration = Duration::from_micros(20);
const LONGEST_BUSY_TICK: Duration = Duration::from_millis(2);
const IDLE_TICK: Duration = Duration::from_millis(20);
/// A model that is slower than real time falls behind, and does not keep peers waiting.
const LONGEST_CATCH_UP: Duration = Duration::from_millis(50);

/// Offers a [`Simulator`] on a Unix socket, to QEMU's `usb-redir` device and to
/// [`connect_redir`](crate::usb::connect_redir). The socket is removed on drop.
///
/// ```no_run
/// # use usbpci::sim::{Server, Simulator};
/// let mut server = Server::bind(Simulator::new("rx9070")?, "bridge.sock")?;
/// loop {
///     server.step()?;
/// }
/// # Ok::<(), usbpci::Error>(())
/// ```
pub struct Server {
    listener: PrivateListener,
    simulator: Simulator,
    peers: Vec<Peer>,
    /// The moment up to which real time has been passed on to the model.
    caught_up: Instant,
    last_traffic: Instant,
}

impl Server {
    /// Listens at `path`, for this user only. A socket that a dead server left there is replaced;
    /// anything else is left alone.
    pub fn bind(simulator: Simulator, path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let failed = |cause: io::Error| {
            let error =
                Error::io(Layer::Sim, format_args!("listening on {}", path.display()), cause);
            match error.kind() {
                ErrorKind::Busy => error.advise("stop the server there, or choose another path"),
                _ => error.advise("choose a short path in a folder that you can write to"),
            }
        };
        Ok(Self {
            listener: PrivateListener::bind(path).map_err(failed)?,
            simulator,
            peers: Vec::new(),
            caught_up: Instant::now(),
            last_traffic: Instant::now(),
        })
    }

    /// Serves for a moment: it waits at most 20 ms for something to do. A peer that breaks the
    /// protocol is dropped, which is not an error.
    pub fn step(&mut self) -> Result<()> {
        let tick = match self.peers.iter().any(Peer::is_waiting) {
            true => (self.last_traffic.elapsed() / 8).clamp(SHORTEST_TICK, LONGEST_BUSY_TICK),
            false => IDLE_TICK,
        };
        let mut sockets: Vec<_> = self.peers.iter().map(Peer::interest).collect();
        sockets.push(PollFd::new(&self.listener.socket, PollFlags::IN));
        wait(&mut sockets, tick).map_err(|cause| Error::io(Layer::Sim, "serving", cause))?;

        match self.listener.socket.accept() {
            Ok((socket, _)) if self.peers.len() < MAX_PEERS => self.peers.extend(Peer::new(socket)),
            Ok(_) => tracing::warn!("turned a client away: {MAX_PEERS} are connected"),
            Err(_) => {}
        }
        // Time passes between reading requests and answering them, so that a pause which a peer
        // keeps after an answer is never shorter in the model.
        self.peers.iter_mut().for_each(Peer::read);
        let passed = self.caught_up.elapsed().min(LONGEST_CATCH_UP);
        self.simulator.advance_to(self.simulator.clock().now() + passed);
        self.caught_up = Instant::now();
        self.peers.retain_mut(|peer| match peer.serve(&self.simulator) {
            Ok(had_traffic) => {
                if had_traffic {
                    self.last_traffic = Instant::now();
                }
                peer.is_connected()
            }
            Err(cause) => {
                tracing::warn!("dropped a client: {}", crate::text::printable(&cause.to_string()));
                false
            }
        });
        Ok(())
    }
}
