//! Running a [`Batch`] behind a bridge.
//!
//! The usbpci firmware takes many steps in one command list. The host carries out the others one by
//! one: a configuration write, which could move the BARs that later steps use; a step that is too
//! large for a list; a step at which a list has stopped early, such as a poll that takes long; and
//! on other firmware, every step.

use std::time::Duration;

use super::function::Card;
use crate::asm24::access::{Mapping, ReadEffects, mapping_of};
use crate::asm24::protocol::Progress;
use crate::device::{Action, Batch, Space, Step};
use crate::sync::lock;
use crate::{Caching, Result};

/// The most that goes to the firmware at once. If it stops early, the later steps have been encoded
/// in vain, so this bounds that waste.
const MOST_STEPS: usize = 1024;
const MOST_BYTES: usize = 64 << 10;

impl Card {
    pub(super) fn run_batch(&self, batch: &mut Batch) -> Result<()> {
        batch.run_with(self, |steps, completed| {
            let mut mappings: Vec<Mapping> = Vec::new();
            for step in &*steps {
                if let Space::Bar(bar) = step.space
                    && mappings.iter().all(|mapping| mapping.bar != bar)
                {
                    mappings.push(self.mapping(bar)?.0);
                }
            }
            while *completed < steps.len() {
                let rest = &mut steps[*completed..];
                let has_lists = lock(&self.session).traffic.slot.protocol.batches().is_some();
                let count = if has_lists { listable(rest) } else { 0 };
                let mut progress = Progress::default();
                let function = self.identity.address;
                let run = &mut rest[..count];
                let outcome =
                    lock(&self.session).traffic.run_steps(function, &mappings, run, &mut progress);
                *completed += progress.steps;
                outcome?;
                if progress.steps < count || count == 0 {
                    self.run_singly(&mappings, &mut steps[*completed], progress.polled)?;
                    *completed += 1;
                }
            }
            Ok(())
        })
    }

    /// Carries out one step from the host. `polled` is how long the firmware has already tried it,
    /// if it is a poll. The lock is released between a poll's reads, so that other threads get a
    /// turn.
    fn run_singly(&self, mappings: &[Mapping], step: &mut Step, polled: Duration) -> Result<()> {
        let Step { space, offset, action, .. } = *step;
        let (function, mapping) = (self.identity.address, mapping_of(mappings, space));
        let mut access = || {
            let (mut session, data) = (lock(&self.session), &mut step.data[..]);
            match (mapping, action) {
                (Some(bar), Action::Write) => {
                    session.traffic.write_bar(bar, Caching::Uncached, offset, data)
                }
                (Some(bar), Action::Poll { .. }) => {
                    session.traffic.read_bar(bar, ReadEffects::Polled, offset, data)
                }
                (Some(bar), _) => session.traffic.read_bar(bar, ReadEffects::Unknown, offset, data),
                (None, Action::Write) => {
                    session.traffic.write_config(function, offset as u16, data)
                }
                (None, _) => session.traffic.read_config(function, offset as u16, data),
            }?;
            Ok(data.first_chunk().map(|dword| u32::from_le_bytes(*dword)))
        };
        let Action::Poll { mask, value, timeout } = action else { return access().map(drop) };
        let matched = self.clock.poll(timeout.saturating_sub(polled), || {
            Ok(access()?.filter(|dword| dword & mask == value))
        })?;
        matched.map(drop).ok_or_else(|| step.poll_timed_out())
    }
}

/// How many of the first `steps` can go to the firmware together.
fn listable(steps: &[Step]) -> usize {
    let mut bytes = 0;
    let fits = |step: &&Step| {
        bytes += step.data.len();
        bytes <= MOST_BYTES && (step.space, step.action) != (Space::Config, Action::Write)
    };
    steps.iter().take(MOST_STEPS).take_while(fits).count()
}
