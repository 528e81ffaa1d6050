//! The client: a served card as a [`PciDevice`].

mod access;
mod connection;
mod discover;
mod link;
mod memory;
#[cfg(unix)]
mod shared_memory;
mod spares;
mod upstream;

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use self::connection::Connection;
use self::discover::Peer;
use self::link::Link;
use self::spares::Spares;
use self::upstream::Upstream;
use super::frame::{Command, RESET_BUS, RESET_FUNCTION, Request, decode_features};
use super::{Locator, resizable};
use crate::device::{
    Batch, Features, Identity, InterruptKind, Interrupts, RegionAccess, Reset, check_config_range,
    messages_or_pin,
};
use crate::pci::{Address, Bar, LARGEST_ROM};
use crate::sync::lock;
use crate::text::Size;
use crate::{
    Caching, DmaBuffer, DmaRequest, Error, ErrorKind, Layer, PciDevice, PciDeviceExt, Region,
    Result,
};

/// A card that a server offers over a socket.
///
/// The connection lasts until the device and all its regions and buffers are dropped.
pub struct RemoteDevice {
    connection: Arc<Connection>,
    identity: Identity,
    spares: Spares,
}

impl RemoteDevice {
    /// Connects to the server and picks the card.
    pub fn connect(locator: &Locator) -> Result<Self> {
        Self::connect_to_function(locator, None)
    }

    /// As `connect`, but only a card with the address `function` will do.
    pub(crate) fn connect_to_function(
        locator: &Locator,
        function: Option<Address>,
    ) -> Result<Self> {
        let mut link = Link::connect(locator)?;
        let (peer, dialect) = discover::greet(&mut link, locator)?;
        let identity = discover::choose(&mut link, peer, locator, function)?;
        let features = match peer {
            Peer::Usbpci => {
                decode_features(link.call(Request::new(Command::FEATURES, 0, [0; 3]))?)
            }
            Peer::Tinygrad | Peer::TinyGpu => Features::default(),
        };
        let link = Mutex::new(link);
        let (bars, generation, spares) = Default::default();
        let connection = Connection { link, peer, dialect, features, bars, generation };
        Ok(Self { connection: Arc::new(connection), identity, spares })
    }

    fn beyond_peer(&self, ability: impl fmt::Display) -> Error {
        Error::unsupported(Layer::Remote, format!("{} cannot {ability}", self.identity.location))
            .advise("serve the card with `usbpci serve`")
    }
}

impl PciDevice for RemoteDevice {
    fn identity(&self) -> &Identity {
        &self.identity
    }

    fn features(&self) -> Features {
        self.connection.features
    }

    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        check_config_range(offset, data.len())?;
        self.connection.transfer(Command::CFG_READ, 0, offset.into(), data)
    }

    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        check_config_range(offset, data.len())?;
        self.connection.transfer(Command::CFG_WRITE, 0, offset.into(), &mut data.to_vec())
    }

    fn bars(&self) -> Result<Vec<Bar>> {
        let Connection { link, peer, dialect, bars, .. } = &*self.connection;
        match &mut *lock(bars) {
            Some(bars) => Ok(bars.clone()),
            unknown => {
                Ok(unknown.insert(discover::map_bars(&mut lock(link), *peer, *dialect)?).clone())
            }
        }
    }

    fn upstream(&self) -> Result<Option<Box<dyn PciDevice>>> {
        Upstream::find(&self.connection, &self.identity.location, 1)
    }

    fn read_rom(&self) -> Result<Vec<u8>> {
        if self.connection.peer != Peer::Usbpci {
            return Err(self.beyond_peer("read an expansion ROM"));
        }
        let (request, limit) = (Request::new(Command::ROM_READ, 0, [0; 3]), LARGEST_ROM as usize);
        Ok(lock(&self.connection.link).call_for_data(request, &[], limit, |len| len)?.1)
    }

    fn resize_bar(&self, index: u8, size: u64) -> Result<()> {
        if self.memory_bar(index)?.size == size {
            return Ok(());
        }
        let refusal = || self.beyond_peer(format_args!("resize BAR {index} to {}", Size(size)));
        // Zero would ask our server for the largest size, which is all that tinygrad's can give.
        let wanted = match self.connection.peer {
            _ if !size.is_power_of_two() => {
                return Err(Error::invalid(Layer::Pcie, format!("no BAR has {}", Size(size)))
                    .advise("choose a power of two"));
            }
            Peer::Usbpci => size,
            Peer::Tinygrad if resizable::sizes(self, index)?.last() == Some(&size) => 0,
            _ => return Err(refusal()),
        };
        let outcome = self.connection.call(Command::RESIZE_BAR, index.into(), [wanted, 0, 0]);
        *lock(&self.connection.bars) = None;
        outcome?;
        self.connection.generation.fetch_add(1, Relaxed);
        if self.memory_bar(index)?.size == size { Ok(()) } else { Err(refusal()) }
    }

    fn map_bar(&self, index: u8, caching: Caching) -> Result<Region> {
        let connection = self.connection.clone();
        let generation = connection.generation.load(Relaxed);
        let size = self.memory_bar(index)?.size;
        let window = Window { connection, bar: index.into(), caching, generation };
        Ok(Region::new(index, size, Arc::new(window)))
    }

    fn alloc_dma(&self, request: DmaRequest) -> Result<DmaBuffer> {
        request.validate()?;
        let allocate = || request.or_packed(|request| memory::allocate(&self.connection, request));
        if self.connection.can_free() { allocate() } else { self.spares.lend(request, allocate) }
    }

    fn run(&self, batch: &mut Batch) -> Result<()> {
        let outcome = batch.run_with(self, |steps, completed| {
            access::run(&mut lock(&self.connection.link), steps, completed)
        });
        outcome.inspect_err(|error| self.connection.forget_stale_bars(error))
    }

    fn flush(&self) -> Result<()> {
        self.connection.flush()
    }

    fn reset(&self, kind: Reset) -> Result<()> {
        let code = match (self.connection.peer, kind) {
            (Peer::Usbpci, Reset::Function) => RESET_FUNCTION,
            (Peer::Usbpci, Reset::Bus) => RESET_BUS,
            (_, Reset::Function) => 0,
            _ => return Err(self.beyond_peer(format_args!("do a {kind} reset"))),
        };
        self.connection.call(Command::RESET, 0, [code, 0, 0])
    }

    fn interrupts(&self, kind: InterruptKind, vectors: u16) -> Result<Box<dyn Interrupts>> {
        let (connection, identity) = (self.connection.clone(), self.identity.clone());
        let device = Box::new(Self { connection, identity, spares: Spares::default() });
        messages_or_pin(device, kind, vectors, || {
            let message = format!("{} cannot deliver {kind} interrupts", self.identity.location);
            Err(Error::unsupported(Layer::Remote, message)
                .advise("use the card's pin, INTx, or poll"))
        })
    }
}

impl Drop for RemoteDevice {
    fn drop(&mut self) {
        // The link keeps a failure for the next call on a region or buffer.
        let _ = lock(&self.connection.link).send_held();
    }
}

impl fmt::Debug for RemoteDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RemoteDevice").field(&self.identity).finish()
    }
}

/// A mapped BAR.
struct Window {
    connection: Arc<Connection>,
    bar: u32,
    caching: Caching,
    generation: u64,
}

impl Window {
    fn check_current(&self) -> Result<()> {
        if self.generation == self.connection.generation.load(Relaxed) {
            return Ok(());
        }
        let message = format!("BAR {} was mapped before a resize or a card reset", self.bar);
        Err(Error::new(Layer::Remote, ErrorKind::Stale, message).advise("map it again"))
    }
}

impl RegionAccess for Window {
    fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        self.check_current()?;
        self.connection.transfer(Command::MMIO_READ, self.bar, offset, data)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        self.check_current()?;
        let mut link = lock(&self.connection.link);
        match self.caching {
            Caching::Uncached => link.post(Command::MMIO_WRITE, self.bar, offset, data),
            Caching::WriteCombining => link.hold(Command::MMIO_WRITE, self.bar, offset, data),
        }
    }

    fn flush(&self) -> Result<()> {
        self.connection.flush()
    }
}

impl Drop for Window {
    fn drop(&mut self) {
        // The link keeps a failure for the next call.
        let _ = lock(&self.connection.link).send_held();
    }
}
