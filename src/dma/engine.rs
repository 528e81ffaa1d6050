//! What a driver tells usbpci about its card's copy engine.

use crate::device::Direction;
use crate::{Error, Layer, Result};

/// One copy between the staging memory and the card's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// Which way it goes.
    pub direction: Direction,
    /// The bus address of the data in the staging memory.
    pub bus: u64,
    /// The offset of the data in the staging memory.
    pub offset: usize,
    /// The address in the card's memory, in whatever terms the engine and its caller share.
    pub card: u64,
    /// The size in bytes.
    pub len: usize,
}

/// A step for a copy engine. Each must be over before the next begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    /// Wait, for as long as it takes, until a dword equals a value.
    Await {
        /// The dword's bus address.
        bus: u64,
        /// The value.
        value: u32,
    },
    /// Copy data.
    Copy(Transfer),
    /// Write a dword.
    Store {
        /// The dword's bus address.
        bus: u64,
        /// The value.
        value: u32,
    },
}

/// What a copy engine can do. Start from `EngineLimits::default()`, the least capable engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EngineLimits {
    /// Whether it runs [`Command::Await`] and [`Command::Store`], as a GPU's does. It is then given
    /// its commands long before their data. It waits for a *marker* at the end of each piece, and
    /// stores a count of its copies, the *fence*, which the host reads.
    pub polls_markers: bool,
    /// The most copies that may be unfinished at once. Each brings up to three other commands.
    pub depth: usize,
    /// The most bytes in one copy.
    pub largest_copy: usize,
    /// What card addresses and lengths must be multiples of, such as a drive's block size.
    pub granule: usize,
    /// Where the card's addresses end.
    pub card_end: u64,
    /// Whether it follows [`Transfer::offset`] over staging memory that is scattered on the bus.
    pub gathers: bool,
}

impl Default for EngineLimits {
    fn default() -> Self {
        Self {
            polls_markers: false,
            depth: 1,
            largest_copy: usize::MAX,
            granule: 1,
            card_end: u64::MAX,
            gathers: false,
        }
    }
}

/// A card's way to copy between its own memory and memory on the bus.
///
/// An engine that does not [poll markers](EngineLimits::polls_markers) is given only
/// [`Command::Copy`], and implements [`wait`](Self::wait). Dropping an engine must stop its DMA.
pub trait CopyEngine {
    /// What this engine can do. It is asked once.
    fn limits(&self) -> EngineLimits;

    /// Puts `commands` where the card will find them, without starting it. DMA buffers may be
    /// written here, and not in [`start`](Self::start).
    fn queue(&mut self, commands: &[Command]) -> Result<()>;

    /// Has the card run what was queued, without waiting for it.
    fn start(&mut self) -> Result<()>;

    /// For engines that do not poll markers: waits, with a deadline, for the oldest copy.
    ///
    /// Where [`read_needs_completion`](crate::device::Features::read_needs_completion) is set,
    /// the card must by then have followed a copy from its memory with a write to the engine's
    /// [`Completion`](crate::DmaUse::Completion) buffer.
    fn wait(&mut self) -> Result<()> {
        Err(Error::unsupported(Layer::Dma, "the copy engine cannot tell when a copy is over")
            .advise("implement `CopyEngine::wait`, or set `EngineLimits::polls_markers`"))
    }

    /// For engines that poll markers: drops all commands, after a failure has left some waiting.
    /// Unless this succeeds, the [`Copier`](super::Copier) refuses further work.
    ///
    /// After a USB error the copy then goes on, and its caller sees no error. So this should fail
    /// if it has had to drop other work of the driver's.
    fn abort(&mut self) -> Result<()> {
        Err(Error::unsupported(Layer::Dma, "the copy engine cannot drop its commands"))
    }
}

macro_rules! forward {
    ($($pointer:ty),*) => {$(
        impl<E: CopyEngine + ?Sized> CopyEngine for $pointer {
            fn limits(&self) -> EngineLimits {
                (**self).limits()
            }

            fn queue(&mut self, commands: &[Command]) -> Result<()> {
                (**self).queue(commands)
            }

            fn start(&mut self) -> Result<()> {
                (**self).start()
            }

            fn wait(&mut self) -> Result<()> {
                (**self).wait()
            }

            fn abort(&mut self) -> Result<()> {
                (**self).abort()
            }
        }
    )*};
}

forward!(&mut E, Box<E>);
