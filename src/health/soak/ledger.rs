//! What the scratch memory should hold and what the card should have seen.

use std::fmt::Display;
use std::ops::Range;

use crate::Target;

/// Later findings are only counted.
const MOST_SHOWN: u64 = 10;

#[derive(Default)]
pub struct Findings {
    /// Wrong data, or a lost access, that no error had announced.
    pub corruptions: u64,
    /// Register accesses that reached the card more often than they were made.
    pub repeats: u64,
    /// Writes that were lost after they had returned, and that a later call reported.
    pub reported_losses: u64,
}

impl Findings {
    pub fn compare(&mut self, what: impl Display, found: &[u8], expected: &[u8]) {
        if let Some(at) = found.iter().zip(expected).position(|(found, expected)| found != expected)
        {
            let (found, expected) = (found[at], expected[at]);
            self.corrupt(format_args!("byte {at} of {what} is {found:#04x}, not {expected:#04x}"));
        }
    }

    fn corrupt(&mut self, what: impl Display) {
        self.corruptions += 1;
        self.show(what);
    }

    fn show(&self, what: impl Display) {
        if self.corruptions + self.repeats <= MOST_SHOWN {
            tracing::warn!("wrong: {what}");
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Trust {
    Known,
    /// Written by a posted write before an error, which may have been about that write.
    Doubted,
    Unknown,
}

/// The host's copy of the scratch memory.
pub struct Shadow {
    bytes: Vec<u8>,
    trust: Vec<Trust>,
    /// The writes that no read has followed yet.
    posted: Vec<Range<usize>>,
}

impl Shadow {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { trust: vec![Trust::Known; bytes.len()], bytes, posted: Vec::new() }
    }

    pub fn wrote(&mut self, at: usize, data: &[u8], succeeded: bool) {
        let range = at..at + data.len();
        self.bytes[range.clone()].copy_from_slice(data);
        self.trust[range.clone()].fill(if succeeded { Trust::Known } else { Trust::Unknown });
        self.posted.push(range);
    }

    pub fn check(&mut self, at: usize, data: &[u8], findings: &mut Findings) {
        let range = at..at + data.len();
        let wrong = |trust| {
            range
                .clone()
                .find(|&index| self.trust[index] == trust && self.bytes[index] != data[index - at])
        };
        if let Some(index) = wrong(Trust::Known) {
            let (found, expected) = (data[index - at], self.bytes[index]);
            findings.corrupt(format_args!(
                "scratch byte {index:#x} is {found:#04x}, not {expected:#04x}"
            ));
        }
        findings.reported_losses += u64::from(wrong(Trust::Doubted).is_some());
        self.bytes[range.clone()].copy_from_slice(data);
        self.trust[range].fill(Trust::Known);
    }

    /// Ends the wait for the posted writes: a read has proved them, or an error has come.
    pub fn settle(&mut self, after_error: bool) {
        let doubted = self.posted.drain(..).flatten().filter(|_| after_error);
        for index in doubted {
            if self.trust[index] == Trust::Known {
                self.trust[index] = Trust::Doubted;
            }
        }
    }
}

/// The accesses to the registers that were made, against those that the simulated card saw.
/// Each is the offset of a dword, and whether it was written.
pub struct Watch<'a> {
    target: &'a Target,
    bar: u8,
    registers: Range<u64>,
    made: Vec<(u64, bool)>,
}

impl<'a> Watch<'a> {
    /// Only a simulator in this process shows what its card sees.
    pub fn is_possible(target: &Target) -> bool {
        seen_by_card(target, |_, _| false).is_some()
    }

    pub fn new(target: &'a Target, bar: u8, registers: Range<u64>) -> Self {
        seen_by_card(target, |_, _| false);
        Self { target, bar, registers, made: Vec::new() }
    }

    pub fn expect(&mut self, at: usize, len: usize, is_write: bool) {
        let start = self.registers.start + at as u64;
        let dwords = (start & !3..start + len as u64).step_by(4);
        self.made.extend(dwords.map(|offset| (offset, is_write)));
    }

    /// Call this when nothing is on its way. After an error, accesses may be missing.
    pub fn settle(&mut self, after_error: bool, findings: &mut Findings) {
        let mut made = self.made.drain(..);
        let is_register = |bar, offset| bar == self.bar && self.registers.contains(&offset);
        let Some(seen) = seen_by_card(self.target, is_register) else { return };
        let missing = made.len().saturating_sub(seen.len());
        if let Some((offset, is_write)) = seen.into_iter().find(|&seen| !made.any(|it| it == seen))
        {
            findings.repeats += 1;
            let access = if is_write { "write" } else { "read" };
            findings.show(format_args!("the card saw a {access} at {offset:#x} too many"));
        } else if missing > 0 && !after_error {
            findings.corrupt(format_args!("{missing} register accesses never reached the card"));
        }
    }
}

/// Empties the card's log, keeps it running, and returns the `wanted` BARs and offsets from it.
#[cfg(feature = "sim")]
fn seen_by_card(target: &Target, wanted: impl Fn(u8, u64) -> bool) -> Option<Vec<(u64, bool)>> {
    let simulator = target.simulator()?;
    let log = simulator.take_accesses();
    simulator.log_accesses(true);
    Some(
        log.iter()
            .filter(|it| wanted(it.bar, it.offset))
            .map(|it| (it.offset, it.is_write))
            .collect(),
    )
}

#[cfg(not(feature = "sim"))]
fn seen_by_card(_: &Target, _: impl Fn(u8, u64) -> bool) -> Option<Vec<(u64, bool)>> {
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_loss_that_no_error_announced_is_a_corruption() {
        let (mut shadow, mut findings) = (Shadow::new(vec![0; 3]), Findings::default());
        shadow.wrote(0, &[1], true);
        shadow.settle(false);
        shadow.wrote(1, &[1], true);
        shadow.wrote(2, &[1], false);
        shadow.settle(true);
        shadow.check(1, &[0, 0], &mut findings);
        assert_eq!((findings.corruptions, findings.reported_losses), (0, 1));
        shadow.check(0, &[0], &mut findings);
        assert_eq!(findings.corruptions, 1);
    }

    #[test]
    #[cfg(feature = "sim")]
    fn a_repeated_access_and_a_lost_one_are_found() {
        let target = Target::new("sim:pm174x").unwrap();
        let registers = target.device().unwrap().map_bar(0, crate::Caching::Uncached).unwrap();
        let (mut watch, mut findings) = (Watch::new(&target, 0, 0..64), Findings::default());
        for (reads, after_error, found) in
            [(1, false, (0, 0)), (0, true, (0, 0)), (2, true, (1, 0)), (0, false, (1, 1))]
        {
            watch.expect(8, 4, false);
            (0..reads).for_each(|_| _ = registers.read_u32(8).unwrap());
            watch.settle(after_error, &mut findings);
            assert_eq!((findings.repeats, findings.corruptions), found);
        }
    }
}
