//! When to look for what a peer has written by DMA.

use std::time::{Duration, Instant};

use crate::sim::timing::MICROSECOND;
use crate::sim::tlp::Nanos;
use crate::{Error, Layer, Result};

/// Comparing the RAM file takes tens of microseconds, too long to do for every dword written.
const INTERVAL: Duration = Duration::from_micros(100);
/// Assumed: how long a card takes to act on a write. A stream's dwords come quicker than this.
const REACTION: Nanos = 5 * MICROSECOND;

pub(super) enum Looks {
    /// The peer works in real time, and is looked at often.
    Often { next: Instant },
    /// The peer works only when it is spoken to, and takes no modelled time for it.
    Lockstep { now: Nanos, due: Option<Nanos> },
}

impl Looks {
    pub fn new(lockstep: Option<&str>) -> Result<Self> {
        match lockstep.map(|value| value.trim().to_ascii_lowercase()).as_deref() {
            None | Some("off") => Ok(Self::Often { next: Instant::now() }),
            Some("on") => Ok(Self::Lockstep { now: 0, due: None }),
            Some(other) => {
                Err(Error::invalid(Layer::Sim, format!("lockstep={other:?} is unknown"))
                    .advise("choose on or off"))
            }
        }
    }

    pub fn is_lockstep(&self) -> bool {
        matches!(self, Self::Lockstep { .. })
    }

    pub fn due(&self) -> Option<Nanos> {
        match self {
            Self::Often { .. } => None,
            Self::Lockstep { due, .. } => *due,
        }
    }

    pub fn is_due(&mut self, at: Nanos) -> bool {
        match self {
            Self::Often { next } => Instant::now() >= *next,
            Self::Lockstep { now, due } => {
                *now = at;
                due.is_some_and(|due| due <= at)
            }
        }
    }

    pub fn looked(&mut self) {
        match self {
            Self::Often { next } => *next = Instant::now() + INTERVAL,
            Self::Lockstep { due, .. } => *due = None,
        }
    }

    pub fn hurry(&mut self) {
        match self {
            Self::Often { next } => *next = Instant::now(),
            Self::Lockstep { now, due } => *due = Some(*now),
        }
    }

    pub fn card_was_read(&mut self) {
        if !self.is_lockstep() || self.due().is_some() {
            self.hurry();
        }
    }

    /// Each write puts the look off, so that a stream costs one.
    pub fn card_was_written(&mut self) {
        if let Self::Lockstep { now, due } = self {
            *due = Some(*now + REACTION);
        }
    }

    pub fn ram_was_written(&mut self) {
        if let Self::Lockstep { now, due } = self {
            due.get_or_insert(*now + REACTION);
        }
    }
}
