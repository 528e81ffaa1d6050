//! What each command does, and what one client holds.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

mod transfer;
mod upstream;

use super::budget::Share;
use super::card::{Device, ServedCard};
use super::memory::{self, Allocation, Buffers};
use super::shared::Shared;
use super::wire::Answer;
use crate::device::{Reset, check_config_range};
use crate::pci::BarKind;
use crate::remote::frame::{
    Command, RESET_BUS, RESET_FUNCTION, Request, decode_placement, encode_features,
};
use crate::remote::stream::{Deadline, PIECE, Stream};
use crate::remote::{Dialect, resizable};
use crate::sync::lock;
use crate::text::Size;
use crate::{Caching, Error, ErrorKind, Layer, PciDevice, Region, Result};

const MAX_PROBE_PAYLOAD: u64 = 64 << 10;
const MAX_PROGRAM: u64 = 16 << 20;
/// The `addresses` dialect gives each BAR an address in the server. Only programs would use it,
/// so ours are invented: a tebibyte each from here, where nothing can be reached.
const BAR_ADDRESSES: u64 = 1 << 48;

/// The locks are never held across a call to a back end, which may stall.
pub(super) struct Session {
    pub shared: Arc<Shared>,
    stream: Stream,
    /// The opening of each card that this client's regions and buffers come from.
    devices: Mutex<BTreeMap<u32, Device>>,
    /// By device and BAR.
    regions: Mutex<BTreeMap<(u32, u32), Region>>,
    buffers: Mutex<Buffers>,
    /// The devices that this client may have aimed at its buffers.
    driven: Mutex<BTreeSet<u32>>,
}

impl Session {
    pub fn new(shared: Arc<Shared>, stream: Stream) -> Self {
        let buffers = Mutex::new(Buffers::new(shared.options.dialect));
        let (devices, regions, driven) = Default::default();
        Self { shared, stream, devices, regions, buffers, driven }
    }

    pub fn card(&self, index: u32) -> Result<&ServedCard> {
        self.shared.cards.get(index as usize).ok_or_else(|| {
            let message = format!("no such device among the {} served", self.shared.cards.len());
            Error::new(Layer::Remote, ErrorKind::NotFound, message)
                .advise("use an index from PROBE")
        })
    }

    /// The length of the payload that follows `request`. After an error the next request cannot
    /// be found, or is not worth waiting for.
    pub fn screen(&self, request: &Request) -> Result<(usize, Option<Share>)> {
        let [a0, a1, _] = request.args;
        let len = match request.command {
            Command::MMIO_WRITE | Command::SYSMEM_WRITE => self.locate(request).map(|_| a1)?,
            Command::PROBE => at_most(a1, MAX_PROBE_PAYLOAD)?,
            Command::LOAD_PROG if a0 <= MAX_PROGRAM => a0,
            Command::LOAD_PROG | Command::EXEC_PROG => return Err(no_programs()),
            // Another protocol, such as a browser's. Its later bytes must not pass for requests.
            unknown if unknown.name().is_none() && self.card(request.device).is_err() => {
                return Err(unknown_command());
            }
            _ => 0,
        };
        Ok((len as usize, self.reserve(len)?))
    }

    pub fn execute(
        &self,
        request: &Request,
        payload: &[u8],
        greeted: bool,
        progress: &Deadline,
    ) -> Result<Answer> {
        match request.command {
            Command::PROBE => return self.probe(request, payload),
            Command::LOAD_PROG => return Err(no_programs()),
            _ => {}
        }
        let device = self.responsive_device(request.device)?;
        self.execute_on(&*device, request, payload, greeted, progress)
            .map_err(|error| self.follow_replug(request.device, error))
    }

    fn execute_on(
        &self,
        device: &dyn PciDevice,
        request: &Request,
        payload: &[u8],
        greeted: bool,
        progress: &Deadline,
    ) -> Result<Answer> {
        let [a0, a1, _] = request.args;
        if request.is_posted()
            || matches!(request.command, Command::CFG_WRITE | Command::MAP_SYSMEM)
        {
            lock(&self.driven).insert(request.device);
        }
        let done = |()| Answer::default();
        match request.command {
            Command::MMIO_READ | Command::SYSMEM_READ => self.read(request, progress),
            Command::MMIO_WRITE | Command::SYSMEM_WRITE => {
                self.write(request, payload, progress).map(done)
            }
            Command::CFG_READ | Command::CFG_WRITE if greeted && request.bar != 0 => {
                access_config(&*upstream::target(device, request)?, request)
            }
            Command::CFG_READ | Command::CFG_WRITE => access_config(device, request),
            Command::MAP_BAR => self.map_bar(device, request),
            Command::RESIZE_BAR => self
                .resize_bar(device, request, Some(a0).filter(|&a0| greeted && a0 != 0))
                .map(done),
            Command::RESET => reset(device, if greeted { a0 } else { 0 }).map(done),
            Command::MAP_SYSMEM => self.map_memory(device, request, greeted),
            Command::UNMAP_SYSMEM if greeted || self.dialect() == Dialect::Addresses => {
                let allocation = lock(&self.buffers).remove(request.bar, a0, a1)?;
                drop(allocation);
                Ok(Answer::default())
            }
            Command::FEATURES if greeted => {
                let mut features = device.features();
                let limit = self.shared.options.max_dma_bytes.try_into().unwrap_or(usize::MAX);
                features.dma_capacity = Some(features.dma_capacity.unwrap_or(limit).min(limit));
                Ok(Answer::new(encode_features(features), Vec::new()))
            }
            Command::UPSTREAM if greeted => upstream::identify(device, request.bar),
            Command::ROM_READ if greeted => {
                device.read_rom().map(|rom| Answer::new([rom.len() as u64, 0], rom))
            }
            Command::MAP_SYSMEM_FD => {
                Err(Error::unsupported(Layer::Remote, "this server does not share its memory")
                    .advise("use MAP_SYSMEM"))
            }
            _ => Err(unknown_command()),
        }
    }

    /// Frees a departed client's memory, but only once no card can still be writing to it.
    pub fn release(&self) {
        let buffers = std::mem::replace(&mut *lock(&self.buffers), Buffers::new(self.dialect()));
        if !buffers.was_used() {
            return;
        }
        // Should a back end panic, the memory must stay too.
        let buffers = std::mem::ManuallyDrop::new(buffers);
        let (driven, devices) = (lock(&self.driven).clone(), lock(&self.devices).clone());
        let mut all_stopped = true;
        for (index, device) in devices.into_iter().filter(|(index, _)| driven.contains(index)) {
            if let Err(error) = memory::stop_dma(&*device)
                && !self.card(index).is_ok_and(|card| card.was_unplugged(&error))
            {
                tracing::warn!("keeping a departed client's memory, as device {index}: {error}");
                all_stopped = false;
            }
        }
        if all_stopped {
            drop(std::mem::ManuallyDrop::into_inner(buffers));
        }
    }

    fn dialect(&self) -> Dialect {
        self.shared.options.dialect
    }

    /// Refusing a stalled device at once keeps threads from piling up inside it.
    fn responsive_device(&self, index: u32) -> Result<Device> {
        let card = self.card(index)?;
        if card.overdue_calls.load(SeqCst) != 0 {
            let message = "the back end is still stalled in a request that timed out";
            return Err(Error::new(Layer::Remote, ErrorKind::Timeout, message)
                .advise("check the card and its cable, or restart the server"));
        }
        let known = lock(&self.devices).get(&index).cloned();
        known.map_or_else(|| self.attach(index), Ok)
    }

    fn attach(&self, index: u32) -> Result<Device> {
        let device = self.card(index)?.present()?;
        lock(&self.devices).insert(index, device.clone());
        Ok(device)
    }

    /// Moves the client on to a dock that has come back, and tells it what it has lost.
    fn follow_replug(&self, index: u32, error: Error) -> Error {
        if !self.card(index).is_ok_and(|card| card.was_unplugged(&error)) {
            return error;
        }
        self.attach(index).err().unwrap_or_else(|| {
            Error::new(Layer::Remote, ErrorKind::Stale, "the dock has been away, and is back")
                .advise("map its BARs again, allocate new buffers, and set the card up anew")
        })
    }

    fn reserve(&self, len: u64) -> Result<Option<Share>> {
        (len > 2 * PIECE as u64).then(|| self.shared.transfer_budget.take(len)).transpose()
    }

    fn probe(&self, request: &Request, payload: &[u8]) -> Result<Answer> {
        let [class, _, vendor] = request.args;
        let (pairs, []) = payload.as_chunks::<8>() else {
            return Err(Error::invalid(Layer::Remote, "the payload is not (mask, ID) pairs"));
        };
        let mut lines = Vec::new();
        for (index, card) in self.shared.cards.iter().enumerate() {
            let device = card.latest();
            let identity = device.identity();
            let has_id = |pair: &[u8; 8]| {
                let pair = u64::from_le_bytes(*pair);
                u64::from(identity.device) & pair == pair >> 32
            };
            if (vendor == 0 || vendor == u64::from(identity.vendor))
                && (class == 0 || class == u64::from(identity.class >> 16))
                && (pairs.is_empty() || pairs.iter().any(has_id))
            {
                lines.push(format!("{}:{index}", identity.address));
            }
        }
        let text = lines.join("\n").into_bytes();
        Ok(Answer::new([text.len() as u64, lines.len() as u64], text))
    }

    fn map_bar(&self, device: &dyn PciDevice, request: &Request) -> Result<Answer> {
        let bars = device.bars()?;
        let bar = bars.iter().find(|bar| u32::from(bar.index) == request.bar).ok_or_else(|| {
            let indices: Vec<_> = bars.iter().map(|bar| bar.index).collect();
            Error::invalid(Layer::Remote, "no such BAR").advise(format!("choose from {indices:?}"))
        })?;
        if bar.kind != BarKind::Io && bar.address.is_some() {
            let region = device.map_bar(bar.index, Caching::Uncached)?;
            let _replaced = lock(&self.regions).insert((request.device, request.bar), region);
        }
        let slot = u64::from(request.device) * 8 + u64::from(bar.index);
        let trailer = match self.dialect() {
            Dialect::Handles => Vec::new(),
            Dialect::Addresses => (BAR_ADDRESSES + (slot << 40)).to_le_bytes().to_vec(),
        };
        Ok(Answer::new([bar.address.unwrap_or(0), bar.size], trailer))
    }

    /// BARs may move, and a mapped one may block the change, so they are mapped afresh.
    fn resize_bar(&self, device: &dyn PciDevice, of: &Request, size: Option<u64>) -> Result<()> {
        let index = u8::try_from(of.bar).unwrap_or(u8::MAX);
        let mapped: Vec<_> = {
            let mut regions = lock(&self.regions);
            (0..6).filter_map(|bar| regions.remove_entry(&(of.device, bar))).collect()
        };
        let mapped: Vec<_> = mapped.into_iter().map(|((_, bar), _region)| bar).collect();
        let outcome = match size {
            Some(size) => device.resize_bar(index, size),
            None => resizable::grow(device, index),
        };
        let remap = |bar| self.map_bar(device, &Request { bar, ..*of }).map(drop);
        outcome.and(mapped.into_iter().try_for_each(remap))
    }

    fn map_memory(&self, device: &dyn PciDevice, of: &Request, greeted: bool) -> Result<Answer> {
        let [len, contiguous, wanted] = of.args;
        let len = usize::try_from(len).unwrap_or(usize::MAX);
        let placement = decode_placement(len, of.bar).filter(|_| greeted);
        let budget = &self.shared.dma_budget;
        let allocation =
            Arc::new(Allocation::new(device, budget, len, contiguous != 0, placement)?);
        let name = lock(&self.buffers).insert(&allocation, wanted)?;
        let (handle, address) = match self.dialect() {
            Dialect::Handles => (name, None),
            Dialect::Addresses => (0, Some(name)),
        };
        let words = address.into_iter().chain(allocation.pages()?);
        let data: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
        Ok(Answer::new([data.len() as u64, handle], data))
    }
}

fn access_config(device: &dyn PciDevice, request: &Request) -> Result<Answer> {
    let [offset, len, value] = request.args;
    if !(1..=8).contains(&len) {
        return Err(Error::invalid(Layer::Remote, "a value has 1 to 8 bytes"));
    }
    let (offset, len) = (u16::try_from(offset).unwrap_or(u16::MAX), len as usize);
    check_config_range(offset, len)?;
    let mut bytes = [0; 8];
    if request.command == Command::CFG_READ {
        device.read_config(offset, &mut bytes[..len])?;
    } else if value.to_le_bytes()[len..].iter().all(|&byte| byte == 0) {
        device.write_config(offset, &value.to_le_bytes()[..len])?;
    } else {
        return Err(Error::invalid(Layer::Remote, format!("{value:#x} does not fit")));
    }
    Ok(Answer::new([u64::from_le_bytes(bytes), 0], Vec::new()))
}

/// A plain RESET means the least that the card supports, as it does in Linux.
fn reset(device: &dyn PciDevice, code: u64) -> Result<()> {
    match code {
        RESET_FUNCTION => device.reset(Reset::Function),
        RESET_BUS => device.reset(Reset::Bus),
        _ => match device.reset(Reset::Function) {
            Err(error) if error.kind() == ErrorKind::Unsupported => device.reset(Reset::Bus),
            outcome => outcome,
        },
    }
}

fn at_most(len: u64, limit: u64) -> Result<u64> {
    if len <= limit {
        return Ok(len);
    }
    let message = format!("{len} bytes are more than the {} allowed in one request", Size(limit));
    Err(Error::invalid(Layer::Remote, message).advise("split it"))
}

fn no_programs() -> Error {
    Error::unsupported(Layer::Remote, "this server never loads or runs a client's programs")
        .advise("run them on the client, through MMIO and SYSMEM requests")
}

fn unknown_command() -> Error {
    Error::new(Layer::Remote, ErrorKind::Protocol, "unknown command")
        .advise("check that both ends speak the same dialect")
}
