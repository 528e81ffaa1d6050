//! The server: any [`PciDevice`]s, offered over a socket.

mod budget;
mod card;
mod listener;
mod memory;
mod options;
mod session;
mod shared;
mod watchdog;
mod wire;

use std::collections::HashMap;
use std::net::Shutdown;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

pub use self::card::ServedCard;
pub use self::listener::Listener;
pub use self::options::ServerOptions;

use self::budget::Budget;
use self::shared::{MAX_TRANSFER, Shared, spawn};
use super::Dialect;
use super::stream::Stream;
use crate::sync::lock;
use crate::{Clock, Error, ErrorKind, Layer, PciDevice, Result};

/// How long the acceptor waits before it looks whether the server is stopping.
const ACCEPT_TICK: Duration = Duration::from_millis(50);

/// Serves cards on background threads. Dropping it disconnects every client, stopping their DMA.
///
/// Whoever can connect controls the cards' DMA. Why a connection was closed is logged as a
/// `tracing` warning.
///
/// ```
/// use usbpci::PciDevice;
/// use usbpci::remote::{Listener, RemoteDevice, Server};
///
/// let cards = vec![usbpci::open("sim:rtx3090")?];
/// let server = Server::start(cards, Listener::loopback("127.0.0.1:0")?, Default::default())?;
/// let gpu = RemoteDevice::connect(&server.selector(0).parse()?)?;
/// assert_eq!(gpu.identity().vendor, 0x10de);
/// # Ok::<(), usbpci::Error>(())
/// ```
pub struct Server {
    shared: Arc<Shared>,
    selector: String,
    acceptor: Option<JoinHandle<()>>,
}

type Clients = Arc<Mutex<HashMap<u64, Stream>>>;

impl Server {
    /// Serves `devices`, whose positions are their indices in the protocol.
    pub fn start(
        devices: Vec<Box<dyn PciDevice>>,
        listener: Listener,
        options: ServerOptions,
    ) -> Result<Self> {
        Self::start_with(devices.into_iter().map(ServedCard::new).collect(), listener, options)
    }

    /// As [`start`](Self::start), for cards that may have to be opened again.
    pub fn start_with(
        cards: Vec<ServedCard>,
        listener: Listener,
        options: ServerOptions,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            cards,
            dma_budget: Budget::new("DMA memory", options.max_dma_bytes),
            transfer_budget: Budget::new("long transfers under way", 2 * MAX_TRANSFER),
            options,
            stopping: AtomicBool::new(false),
        });
        let selector = listener.to_string();
        let for_acceptor = shared.clone();
        let acceptor = spawn(move || accept_until_stopped(&for_acceptor, listener))?;
        Ok(Self { shared, selector, acceptor: Some(acceptor) })
    }

    /// The selector with which a client on this machine opens the device at `index`.
    pub fn selector(&self, index: usize) -> String {
        let separator = if self.selector.starts_with("tcp:") { '/' } else { ',' };
        match self.shared.options.dialect {
            Dialect::Handles => format!("{}{separator}{index}", self.selector),
            dialect => format!("{}{separator}{index},dialect={dialect}", self.selector),
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        self.acceptor.take().map(JoinHandle::join);
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Server").field(&self.selector).finish()
    }
}

fn accept_until_stopped(shared: &Arc<Shared>, listener: Listener) {
    let clients = Clients::default();
    let mut count = 0;
    while !shared.stopping.load(SeqCst) {
        let outcome = listener.accept(ACCEPT_TICK).and_then(|stream| {
            let Some(stream) = stream else { return Ok(()) };
            count += 1;
            admit(shared, &clients, count, stream)
        });
        if let Err(error) = outcome {
            tracing::warn!("{error}");
            thread::sleep(ACCEPT_TICK);
        }
    }
    drop(listener);
    lock(&clients).values().for_each(|stream| stream.shut_down(Shutdown::Both));
    let all_gone = || Ok(lock(&clients).is_empty().then_some(()));
    if !matches!(Clock::default().poll(shared.options.timeout, all_gone), Ok(Some(()))) {
        tracing::warn!("a back end has stalled, so its card's DMA may still be running");
    }
}

fn admit(shared: &Arc<Shared>, clients: &Clients, id: u64, stream: Stream) -> Result<()> {
    let limit = shared.options.max_clients;
    // Clients that have just left may need a moment to give up their places.
    let has_room = || Ok((lock(clients).len() < limit).then_some(()));
    if Clock::default().poll(5 * ACCEPT_TICK, has_room)?.is_none() {
        let message = format!("the server already has its limit of {limit} clients");
        let error = Error::new(Layer::Remote, ErrorKind::Busy, message).advise("close one");
        wire::turn_away(stream, &error);
        return Err(error);
    }
    lock(clients).insert(id, stream.clone());
    let place = Place { clients: clients.clone(), id };
    let shared = shared.clone();
    spawn(move || {
        tracing::info!("client {id} connected");
        watchdog::attend(shared, id, stream);
        tracing::info!("client {id} left");
        drop(place);
    })
    .map(drop)
}

/// A client's entry in the list, given up however its thread ends.
struct Place {
    clients: Clients,
    id: u64,
}

impl Drop for Place {
    fn drop(&mut self) {
        lock(&self.clients).remove(&self.id);
    }
}
