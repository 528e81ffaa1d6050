//! Running the steps of a driver's batch as command lists.

use std::time::Duration;

use super::pipeline::Lists;
use crate::Result;
use crate::asm24::protocol::batch_runner::{BatchRunner, Place, Progress};
use crate::asm24::wire::list::{Cause, Op};
use crate::asm24::wire::tlp::{Reply, Tlp, split_at_dwords};
use crate::device::{Action, Step};

/// The bridge does nothing else during a poll, so a longer one is left to the host.
const LONGEST_POLL: Duration = Duration::from_millis(20);

impl Lists {
    fn push_step(&mut self, place: Place, step: &Step) {
        if let Action::Poll { mask, value, timeout } = step.action {
            let (tlp, timeout) = (place.read(0, 4), timeout.min(LONGEST_POLL));
            return self.backlog.push(Op::Poll { tlp, mask, value, timeout }, &[]);
        }
        for piece in split_at_dwords(step.offset, step.data.len()) {
            let (skip, data) = (piece.start, &step.data[piece]);
            match (place, step.action, data.len()) {
                (_, _, 0) => {}
                (Place::Memory(start) | Place::Prefetchable(start), Action::Write, 1..4) => {
                    self.backlog.push_write(Tlp::memory_write(start + skip as u64, data));
                }
                (Place::Memory(start) | Place::Prefetchable(start), Action::Write, _) => {
                    self.backlog.push_writes(start + skip as u64, data);
                }
                (Place::Memory(start) | Place::Prefetchable(start), _, len @ 4..) => {
                    self.backlog.push_reads(start + skip as u64, len)
                }
                (_, _, len) => (0..len).step_by(4).for_each(|at| {
                    let first = place.read(skip + at, len.min(4));
                    self.backlog.push(Op::Read { first, dwords: 1 }, &[]);
                }),
            }
        }
    }
}

impl BatchRunner for Lists {
    fn run(&mut self, places: &[Place], steps: &mut [Step], progress: &mut Progress) -> Result<()> {
        let first_op = self.backlog.op_count;
        let ends = Vec::from_iter(places.iter().zip(&*steps).map(|(place, step)| {
            self.push_step(*place, step);
            self.backlog.op_count
        }));
        if steps.iter().all(|step| step.action == Action::Write) {
            return self.post_lists().map(|()| progress.steps = steps.len());
        }
        let failure = self.exchange()?;
        progress.steps = ends.partition_point(|&end| failure.is_none_or(|f| end <= f.number));
        let mut results = &self.results[..];
        for step in steps[..progress.steps].iter_mut() {
            if step.action != Action::Write && !step.data.is_empty() {
                let (lane, len) = (step.offset as usize % 4, step.data.len());
                let (dwords, rest) = results.split_at((lane + len).next_multiple_of(4));
                step.data.copy_from_slice(&dwords[lane..lane + len]);
                results = rest;
            }
        }
        let Some(failure) = failure else { return Ok(()) };
        let is_repeatable =
            matches!(places.get(progress.steps), Some(Place::Config(..) | Place::Prefetchable(_)));
        match (failure.op, failure.cause) {
            _ if failure.number < first_op => return Err(failure.into()),
            (Op::Poll { timeout, .. }, Cause::TimedOut) => progress.polled = timeout,
            (Op::Poll { .. }, Cause::Interrupted) => {}
            // The engine's error flag can be spurious, and these reads may be repeated.
            (Op::Poll { .. }, Cause::Completion(Reply::Lost)) => {}
            (_, Cause::Completion(Reply::Lost)) if is_repeatable => {}
            _ => return Err(failure.into()),
        }
        Ok(())
    }
}
