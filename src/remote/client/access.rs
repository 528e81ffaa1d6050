//! Turns reads, writes and batches into pipelines of frames.

use std::mem;

use super::link::{Access, Link};
use crate::device::{Action, Space, Step};
use crate::remote::frame::{Command, Request};
use crate::remote::stream::PIECE;
use crate::{Clock, Result};

/// Reads or writes `data` in one round trip.
pub(super) fn transfer(
    link: &mut Link,
    command: Command,
    bar: u32,
    offset: u64,
    data: &mut [u8],
) -> Result<()> {
    let mut accesses = Vec::new();
    split(command, bar, offset, data, &mut accesses);
    link.pipeline(&mut accesses, &mut 0)
}

/// Runs checked steps. Only a poll needs its answer before the next step may leave.
pub(super) fn run(link: &mut Link, steps: &mut [Step], completed: &mut usize) -> Result<()> {
    for stretch in steps.split_inclusive_mut(|step| matches!(step.action, Action::Poll { .. })) {
        let before = *completed;
        let (mut accesses, mut ends) = (Vec::with_capacity(stretch.len()), Vec::new());
        for step in stretch.iter_mut() {
            let (command, bar) = route(step);
            split(command, bar, step.offset, &mut step.data, &mut accesses);
            ends.push(accesses.len());
        }
        let mut done = 0;
        let outcome = link.pipeline(&mut accesses, &mut done);
        *completed = before + ends.partition_point(|&end| end <= done);
        outcome?;
        if let Some(last) = stretch.last_mut() {
            finish_poll(link, last).inspect_err(|_| *completed -= 1)?;
        }
    }
    Ok(())
}

/// Repeats a poll whose first read has been made. Any other step is already finished.
fn finish_poll(link: &mut Link, step: &mut Step) -> Result<()> {
    let Action::Poll { mask, value, timeout } = step.action else { return Ok(()) };
    let (command, bar) = route(step);
    let mut is_fresh = true;
    let matched = Clock::default().poll(timeout, || {
        if !mem::take(&mut is_fresh) {
            transfer(link, command, bar, step.offset, &mut step.data)?;
        }
        let dword = step.data.first_chunk().copied().map(u32::from_le_bytes);
        Ok(dword.filter(|dword| dword & mask == value))
    })?;
    matched.map(drop).ok_or_else(|| step.poll_timed_out())
}

fn route(step: &Step) -> (Command, u32) {
    match (step.space, step.action) {
        (Space::Config, Action::Write) => (Command::CFG_WRITE, 0),
        (Space::Config, _) => (Command::CFG_READ, 0),
        (Space::Bar(bar), Action::Write) => (Command::MMIO_WRITE, bar.into()),
        (Space::Bar(bar), _) => (Command::MMIO_READ, bar.into()),
    }
}

/// Config space goes in aligned pieces of 1, 2 or 4 bytes, which every server takes.
fn split<'a>(
    command: Command,
    bar: u32,
    mut offset: u64,
    mut rest: &'a mut [u8],
    accesses: &mut Vec<Access<'a>>,
) {
    while !rest.is_empty() {
        let len = match command {
            Command::CFG_READ | Command::CFG_WRITE => {
                1 << offset.trailing_zeros().min(rest.len().ilog2()).min(2)
            }
            _ => rest.len().min(PIECE),
        };
        let (data, tail) = rest.split_at_mut(len);
        let mut value = [0; 8];
        if command == Command::CFG_WRITE {
            value[..len].copy_from_slice(data);
        }
        let request = Request::new(command, bar, [offset, len as u64, u64::from_le_bytes(value)]);
        accesses.push(Access { request, data });
        (offset, rest) = (offset + len as u64, tail);
    }
}
