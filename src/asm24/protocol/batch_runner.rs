//! The trait for firmware that runs many accesses in one round trip.

use std::time::Duration;

use crate::Result;
use crate::asm24::wire::tlp::Tlp;
use crate::device::Step;
use crate::pci::Address;

/// Where on the bus a step starts.
#[derive(Clone, Copy)]
pub(crate) enum Place {
    Memory(u64),
    /// Memory whose reads have no side effects.
    Prefetchable(u64),
    /// Only for reads. A config write could move the BARs that later steps use.
    Config(Address, u16),
}

impl Place {
    /// A read of `len` bytes within one dword, `skip` bytes on.
    pub(super) fn read(self, skip: usize, len: usize) -> Tlp {
        match self {
            Self::Memory(start) | Self::Prefetchable(start) => {
                Tlp::memory_read(start + skip as u64, len)
            }
            Self::Config(function, start) => Tlp::config_read(function, start + skip as u16, len),
        }
    }
}

#[derive(Default)]
pub(crate) struct Progress {
    /// How many steps are complete.
    pub steps: usize,
    /// How long the next step, a poll, has been tried.
    pub polled: Duration,
}

pub(crate) trait BatchRunner {
    /// Runs `steps`, each at its place. It may stop early without an error, at a step that the
    /// caller is to carry out by single accesses.
    fn run(&mut self, places: &[Place], steps: &mut [Step], progress: &mut Progress) -> Result<()>;
}
