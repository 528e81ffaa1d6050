//! MSI and MSI-X behind a bridge, which passes no interrupt on to the host.
//!
//! A message-signalled interrupt is only a write by the card, to an address that the driver
//! chooses. So each vector is *aimed* at its own *mailbox*, a dword of the bridge's polled memory.
//! The host polls the mailbox, and zeroes it when it finds a message there. A vector that is
//! reserved for fetching data works in [another way](super::reserved_vector).

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::dma_buffer::allocate_mailboxes;
use super::messages::{ENTRY_SIZE, MESSAGE_SIZE, Messages};
use super::reserved_vector::{BarOffset, ReservedVector, offsets_of};
use super::session::{Session, Tenancy};
use crate::asm24::access::Mapping;
use crate::device::{InterruptKind, Interrupts, Reset, Space, check_range, refuse_fetch};
use crate::pci::Address;
use crate::sync::lock;
use crate::{DmaBuffer, Error, ErrorKind, Layer, PciDevice, Result};

/// The mailboxes of this many take half of the 2 KiB page that they share with polled buffers.
const MOST_VECTORS: u16 = 256;

/// The enabled interrupts of the functions behind one bridge. To avoid a deadlock, take this lock
/// before the session's.
#[derive(Clone, Default)]
pub(super) struct Registry(Arc<Mutex<BTreeMap<Address, Arc<Vectors>>>>);

/// What this module needs of a function. It is a trait because `function.rs` imports this file.
pub(super) trait Source: PciDevice {
    fn tenancy(&self) -> &Arc<Tenancy>;

    /// Where a memory BAR lies now, and its size.
    fn locate_bar(&self, index: u8) -> Result<(Mapping, u64)>;
}

/// The enabled vectors of one function.
struct Vectors {
    device: Box<dyn Source>,
    messages: Messages,
    mailboxes: DmaBuffer,
    /// One for each vector. To avoid a deadlock, take these locks before the session's.
    states: Vec<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Whether a message has been seen and no caller has been told yet. This keeps the interrupt if
    /// zeroing the mailbox fails.
    has_fired: bool,
    reserved: Option<ReservedVector>,
}

/// The driver's handle. Dropping it disables the vectors.
struct Enabled {
    registry: Registry,
    vectors: Arc<Vectors>,
}

impl Registry {
    pub fn enable(
        &self,
        device: Box<dyn Source>,
        kind: InterruptKind,
        count: u16,
    ) -> Result<Box<dyn Interrupts>> {
        let address = device.identity().address;
        let doing = format!("enabling {count} {kind} vectors of {address}");
        let messages = Messages::find(&*device, kind)?.ok_or_else(|| {
            Error::unsupported(Layer::Pcie, format!("{address} has no {kind}"))
                .advise("use the other kind, or poll")
        })?;
        check_count(&messages, count).map_err(|error| error.context(&doing))?;
        let mut enabled = lock(&self.0);
        if enabled.contains_key(&address) {
            let message = format!("{doing}: it has some enabled");
            return Err(
                Error::new(Layer::Pcie, ErrorKind::Busy, message).advise("drop those first")
            );
        }
        // An earlier owner may have left either kind on.
        for kind in [InterruptKind::Msi, InterruptKind::MsiX] {
            Messages::find(&*device, kind)?.map_or(Ok(()), |old| old.disable(&*device))?;
        }
        let mailboxes = allocate_mailboxes(device.tenancy(), usize::from(count) * MESSAGE_SIZE)?;
        let states = (0..count).map(|_| Mutex::default()).collect();
        let vectors = Arc::new(Vectors { device, messages, mailboxes, states });
        vectors.aim().map_err(|error| error.context(doing)).inspect_err(|_| vectors.disable())?;
        enabled.insert(address, vectors.clone());
        Ok(Box::new(Enabled { registry: self.clone(), vectors }))
    }

    /// Enables again what a reset of `function` has turned off, as a kernel does. The reset puts
    /// configuration space back, but the MSI-X table lies in a BAR.
    pub fn restore(&self, function: Address, kind: Reset) -> Result<()> {
        let was_reset = |address: &Address| kind == Reset::Bus || *address == function;
        lock(&self.0)
            .iter()
            .filter(|(address, _)| was_reset(address))
            .try_for_each(|(_, it)| it.aim())
    }
}

fn check_count(messages: &Messages, count: u16) -> Result<()> {
    let offered = messages.offered();
    if !(1..=offered).contains(&count) {
        return Err(Error::invalid(Layer::Pcie, format!("it has {offered}"))
            .advise(format!("ask for 1 to {offered}")));
    }
    let (problem, advice) = match messages.kind {
        InterruptKind::Msi if count > 1 => (
            "they share one address, where each would overwrite the others".into(),
            "ask for one, or use MSI-X",
        ),
        _ if count > MOST_VECTORS => {
            (format!("the bridge has room for {MOST_VECTORS}"), "ask for fewer")
        }
        _ => return Ok(()),
    };
    Err(Error::unsupported(Layer::Bridge, problem).advise(advice))
}

impl Vectors {
    /// Aims each vector at its mailbox, or a reserved one at the completion page, and enables them.
    fn aim(&self) -> Result<()> {
        self.messages.enable(
            &*self.device,
            self.mailboxes.bus_address(),
            self.states.len() as u16,
        )?;
        self.states.iter().try_for_each(|state| {
            let Some(reserved) = &mut lock(state).reserved else { return Ok(()) };
            reserved.forget_aim();
            let Session { sram, traffic, .. } = &mut *lock(&self.device.tenancy().session);
            reserved.aim(sram, traffic)
        })
    }

    fn is_aimed(&self) -> Result<bool> {
        self.messages.is_enabled(&*self.device)
    }

    fn disable(&self) {
        if let Err(error) = self.messages.disable(&*self.device) {
            tracing::warn!(
                "disabling the interrupts of {}: {error}",
                self.device.identity().address
            );
        }
    }

    /// Whether `vector` has fired, in which case its mailbox is empty again.
    ///
    /// Emptying it may erase a second message. No event is lost by that: the caller looks at the
    /// card only afterwards, and so finds the cause of both.
    fn take(&self, vector: u16, state: &mut State) -> Result<bool> {
        let (offset, mut mail) = (usize::from(vector) * MESSAGE_SIZE, [0]);
        self.mailboxes.read(offset, &mut mail)?;
        if mail != [0] {
            state.has_fired = true;
            self.mailboxes.zero_byte(offset)?;
        }
        Ok(std::mem::take(&mut state.has_fired))
    }

    fn state(&self, vector: u16) -> Result<MutexGuard<'_, State>> {
        self.states.get(usize::from(vector)).map(lock).ok_or_else(|| {
            Error::invalid(Layer::Pcie, format!("{} are enabled", self.states.len()))
        })
    }

    /// Where the `len` bytes at `offset` of the MSI-X table or pending bits are, if those begin at
    /// `start` of BAR `bar`. The card states that place, so it is checked against the BAR's size.
    fn place(&self, (bar, start): (u8, u64), offset: u64, len: u64) -> Result<BarOffset> {
        let (mapping, size) = self.device.locate_bar(bar)?;
        check_range(Layer::Pcie, Space::Bar(bar), start + offset, len, size)?;
        Ok((mapping, start + offset))
    }

    fn reserve(&self, vector: u16) -> Result<()> {
        let mut state = self.state(vector)?;
        if self.messages.kind != InterruptKind::MsiX {
            return Err(refuse_fetch(self.messages.kind));
        }
        let (device, number) = (&*self.device, u64::from(vector));
        let entry = self.place(self.messages.table(device)?, number * ENTRY_SIZE, ENTRY_SIZE)?;
        let pending_dword = self.place(self.messages.pending_bits(device)?, number / 32 * 4, 4)?;
        let mut reserved = ReservedVector::new(vector, entry, pending_dword);
        lock(&device.tenancy().session).with_sram(|sram, traffic| reserved.aim(sram, traffic))?;
        state.reserved = Some(reserved);
        // A message that came before the reservation is in the mailbox, where `fetch` never looks.
        if !self.take(vector, &mut state)? {
            return Ok(());
        }
        Err(Error::new(Layer::Dma, ErrorKind::Indeterminate, "it has already fired").advise(
            "it is reserved now, and the next interrupt brings that one's data; \
             reserve it before the card starts",
        ))
    }

    /// Calls `look` until it finds that `vector` has fired. Gives `None` after `timeout`.
    fn poll<T>(
        &self,
        vector: u16,
        timeout: Duration,
        mut look: impl FnMut(&mut State) -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let found = self.device.clock().poll(timeout, || look(&mut *self.state(vector)?))?;
        // A card that has been reset or lost is silent too, and must not pass for an idle one.
        if found.is_some() || timeout.is_zero() || self.is_aimed()? {
            return Ok(found);
        }
        let message = format!("the card has turned {} off", self.messages.kind);
        Err(Error::new(Layer::Pcie, ErrorKind::Stale, message)
            .advise("drop these interrupts, enable them again, and set the card up anew"))
    }
}

impl Enabled {
    fn describe(&self, doing: &str, vector: u16, error: Error) -> Error {
        let address = self.vectors.device.identity().address;
        error.context(format_args!("{doing} vector {vector} of {address}"))
    }
}

impl Interrupts for Enabled {
    fn wait(&self, vector: u16, timeout: Duration) -> Result<u64> {
        let fired = self.vectors.poll(vector, timeout, |state| match state.reserved {
            Some(_) => Err(Error::invalid(Layer::Pcie, "it is reserved").advise("call `fetch`")),
            None => Ok(self.vectors.take(vector, state)?.then_some(1)),
        });
        Ok(fired.map_err(|error| self.describe("waiting for", vector, error))?.unwrap_or(0))
    }

    fn reserve(&self, vector: u16) -> Result<()> {
        self.vectors.reserve(vector).map_err(|error| self.describe("reserving", vector, error))
    }

    fn fetch(
        &self,
        vector: u16,
        buffer: &DmaBuffer,
        timeout: Duration,
    ) -> Result<Option<DmaBuffer>> {
        let offsets = offsets_of(buffer)?;
        let fetched = self.vectors.poll(vector, timeout, |state| {
            let reserved = state.reserved.as_mut().ok_or_else(|| {
                Error::invalid(Layer::Pcie, "it is not reserved")
                    .advise("call `reserve` before the card starts")
            })?;
            let Session { sram, traffic, .. } = &mut *lock(&self.vectors.device.tenancy().session);
            reserved.aim(sram, traffic)?;
            let is_pending = reserved.is_pending(traffic)?;
            is_pending
                .then(|| reserved.download(sram, traffic, buffer, offsets.clone()))
                .transpose()
        });
        fetched.map_err(|error| self.describe("fetching by", vector, error))
    }
}

impl Drop for Enabled {
    fn drop(&mut self) {
        let mut enabled = lock(&self.registry.0);
        self.vectors.disable();
        enabled.remove(&self.vectors.device.identity().address);
    }
}
