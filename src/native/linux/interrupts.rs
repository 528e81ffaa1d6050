//! MSI and MSI-X through VFIO, each vector counted by an eventfd.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::io::Errno;
use vfio_bindings::bindings::vfio::{VFIO_PCI_MSI_IRQ_INDEX, VFIO_PCI_MSIX_IRQ_INDEX};

use super::card::Card;
use super::sysfs::busy;
use super::vfio_ioctl as ioctl;
use crate::clock::check_stop;
use crate::device::{InterruptKind, Interrupts};
use crate::sync::lock;
use crate::{Error, ErrorKind, Layer, Result};

const STOP_CHECK_PERIOD: Duration = Duration::from_millis(50);

pub(super) struct Vectors {
    card: Arc<Card>,
    index: u32,
    events: Vec<OwnedFd>,
}

impl Vectors {
    pub(super) fn enable(card: &Arc<Card>, kind: InterruptKind, count: u16) -> Result<Self> {
        let address = card.node.address;
        if card.group.is_none() {
            let message = format!("pci:{address} cannot deliver {kind} interrupts");
            return Err(Error::unsupported(Layer::Native, message)
                .advise(format!("use vfio:{address}, or the card's pin, INTx")));
        }
        let doing = format!("enabling {count} {kind} vectors of {address}");
        let failed = |errno| Error::io(Layer::Native, &doing, errno);
        let is_msi = kind == InterruptKind::Msi;
        let index = if is_msi { VFIO_PCI_MSI_IRQ_INDEX } else { VFIO_PCI_MSIX_IRQ_INDEX };
        let offered = ioctl::vector_count(&card.config.file, index).map_err(failed)?;
        if offered == 0 {
            return Err(Error::unsupported(Layer::Native, format!("{address} has no {kind}"))
                .advise("use the other kind, or poll"));
        }
        if !(1..=offered).contains(&count.into()) {
            return Err(Error::invalid(Layer::Native, format!("{doing}: it has {offered}"))
                .advise(format!("ask for 1 to {offered}")));
        }
        let mut enabled = lock(&card.interrupts_enabled);
        if *enabled {
            return Err(busy(format!("{doing}: it has some enabled")).advise("drop those first"));
        }
        let event = |_| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK);
        let events = (0..count).map(event).collect::<Result<Vec<_>, _>>().map_err(failed)?;
        let instead = ioctl::set_vectors(&card.config.file, index, &events).map_err(failed)?;
        if instead != 0 {
            let message = format!("{doing}: the kernel has only {instead}");
            return Err(Error::new(Layer::Native, ErrorKind::Busy, message).advise("ask for fewer"));
        }
        *enabled = true;
        Ok(Self { card: card.clone(), index, events })
    }
}

impl Interrupts for Vectors {
    fn wait(&self, vector: u16, timeout: Duration) -> Result<u64> {
        let doing = || format!("waiting for vector {vector} of {}", self.card.node.address);
        let event = self.events.get(usize::from(vector)).ok_or_else(|| {
            Error::invalid(Layer::Native, format!("{}: {} are enabled", doing(), self.events.len()))
        })?;
        let start = Instant::now();
        loop {
            let mut count = [0; 8];
            let left = timeout.saturating_sub(start.elapsed());
            let outcome = match rustix::io::read(event, &mut count) {
                Ok(_) => return Ok(u64::from_ne_bytes(count)),
                Err(Errno::AGAIN) if left.is_zero() => return Ok(0),
                Err(Errno::AGAIN) => {
                    check_stop()?;
                    let left = Timespec::try_from(left.min(STOP_CHECK_PERIOD)).ok();
                    poll(&mut [PollFd::new(event, PollFlags::IN)], left.as_ref())
                }
                failure => failure,
            };
            if let Err(errno) = outcome
                && errno != Errno::INTR
            {
                return Err(Error::io(Layer::Native, doing(), errno));
            }
        }
    }
}

impl Drop for Vectors {
    fn drop(&mut self) {
        let mut enabled = lock(&self.card.interrupts_enabled);
        if let Err(errno) = ioctl::set_vectors(&self.card.config.file, self.index, &[]) {
            tracing::warn!("disabling the interrupts of {}: {errno}", self.card.node.address);
        }
        *enabled = false;
    }
}
