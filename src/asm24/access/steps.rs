//! Running the steps of a driver's batch in one round trip, on firmware that can do that.

use super::mapping::{Mapping, mapping_of};
use super::traffic::{Traffic, ends_in_ones};
use crate::Result;
use crate::asm24::protocol::{Place, Progress};
use crate::device::{Action, Step};
use crate::pci::Address;

impl Traffic {
    pub fn run_steps(
        &mut self,
        function: Address,
        mappings: &[Mapping],
        steps: &mut [Step],
        progress: &mut Progress,
    ) -> Result<()> {
        self.drain()?;
        self.slot.require_well()?;
        let mut places = Vec::with_capacity(steps.len());
        for step in &*steps {
            places.push(match mapping_of(mappings, step.space) {
                None => Place::Config(function, step.offset as u16),
                // The caller makes this step as a single access, which then reports the error.
                Some(mapping) if self.require_reachable(mapping).is_err() => break,
                Some(mapping) if mapping.is_prefetchable => {
                    Place::Prefetchable(mapping.base + step.offset)
                }
                Some(mapping) => Place::Memory(mapping.base + step.offset),
            });
            if step.action == Action::Write {
                self.slot.confirm_at_flush(function, None);
            }
        }
        self.slot.ask_card(|protocol| match protocol.batches() {
            Some(runner) => runner.run(&places, &mut steps[..places.len()], progress),
            None => Ok(()),
        })?;
        let mut reads = steps[..progress.steps].iter().filter(|step| step.action != Action::Write);
        if reads.any(|step| ends_in_ones(&step.data)) {
            self.slot.check_alive(function)?;
        }
        Ok(())
    }
}
