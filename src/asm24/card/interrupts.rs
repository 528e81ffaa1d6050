//! Interrupts behind a bridge that raises none.
//!
//! A message-signalled interrupt is only a write by the card. Each vector is aimed at a mailbox in
//! the chip's memory, which the host polls and empties.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::messages::{MESSAGE_SIZE, Messages};
use crate::device::{InterruptKind, Interrupts};
use crate::pci::Address;
use crate::sync::lock;
use crate::{DmaBuffer, Error, ErrorKind, Layer, PciDevice, Result};

/// Their mailboxes take half of the fence page.
const MOST_VECTORS: u16 = 256;
const CLEARING_ATTEMPTS: usize = 4;

/// The enabled interrupts of the functions behind one bridge. Locked before the session.
#[derive(Clone, Default)]
pub(super) struct Registry(Arc<Mutex<BTreeMap<Address, Arc<Vectors>>>>);

struct Vectors {
    device: Box<dyn PciDevice>,
    messages: Messages,
    mailboxes: DmaBuffer,
    /// For each vector, whether a message has been seen and no caller has been told yet.
    pending: Vec<Mutex<bool>>,
}

struct Enabled {
    registry: Registry,
    vectors: Arc<Vectors>,
}

impl Registry {
    /// `allocate` gives so many zeroed bytes that the host can poll.
    pub fn enable(
        &self,
        device: Box<dyn PciDevice>,
        kind: InterruptKind,
        count: u16,
        allocate: impl FnOnce(usize) -> Result<DmaBuffer>,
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
        let mailboxes = allocate(usize::from(count) * MESSAGE_SIZE)?;
        let pending = (0..count).map(|_| Mutex::default()).collect();
        let vectors = Arc::new(Vectors { device, messages, mailboxes, pending });
        vectors.aim().map_err(|error| error.context(doing)).inspect_err(|_| vectors.disable())?;
        enabled.insert(address, vectors.clone());
        Ok(Box::new(Enabled { registry: self.clone(), vectors }))
    }

    /// Enables again what a reset has turned off, as a kernel does.
    pub fn restore(&self) -> Result<()> {
        lock(&self.0).values().try_for_each(|vectors| match vectors.is_aimed()? {
            true => Ok(()),
            false => vectors.aim(),
        })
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
    fn aim(&self) -> Result<()> {
        self.messages.enable(&*self.device, self.mailboxes.bus_address(), self.pending.len() as u16)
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
    /// Emptying it may erase a later message. But the caller looks at the card only afterwards,
    /// and so finds what both were about.
    fn take(&self, vector: usize) -> Result<bool> {
        let (offset, mut pending) = (vector * MESSAGE_SIZE, lock(&self.pending[vector]));
        let mut mail = [0];
        self.mailboxes.read(offset, &mut mail)?;
        if mail != [0] {
            *pending = true;
            let clear = || self.mailboxes.write(offset, &[0]);
            (1..CLEARING_ATTEMPTS).fold(clear(), |outcome, _| match outcome {
                Err(error) if error.kind() == ErrorKind::Indeterminate => clear(),
                outcome => outcome,
            })?;
        }
        Ok(std::mem::take(&mut pending))
    }
}

impl Interrupts for Enabled {
    fn wait(&self, vector: u16, timeout: Duration) -> Result<u64> {
        let (vectors, index) = (&self.vectors, usize::from(vector));
        let doing =
            || format!("waiting for vector {vector} of {}", vectors.device.identity().address);
        if index >= vectors.pending.len() {
            let message = format!("{}: {} are enabled", doing(), vectors.pending.len());
            return Err(Error::invalid(Layer::Pcie, message));
        }
        let look = || Ok(vectors.take(index)?.then_some(()));
        let in_context = |error: Error| error.context(doing());
        if vectors.device.clock().poll(timeout, look).map_err(in_context)?.is_some() {
            return Ok(1);
        }
        // A card that has been reset or lost is silent too, and must not pass for an idle one.
        if timeout.is_zero() || vectors.is_aimed().map_err(in_context)? {
            return Ok(0);
        }
        let message = format!("{}: the card has turned {} off", doing(), vectors.messages.kind);
        Err(Error::new(Layer::Pcie, ErrorKind::Stale, message)
            .advise("drop these interrupts, enable them again, and set the card up anew"))
    }
}

impl Drop for Enabled {
    fn drop(&mut self) {
        let mut enabled = lock(&self.registry.0);
        self.vectors.disable();
        enabled.remove(&self.vectors.device.identity().address);
    }
}
