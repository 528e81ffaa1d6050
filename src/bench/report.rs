//! The findings, and the timing of the tests that make them.

use std::fmt::{self, Display};
use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::json;

use crate::remedy::Setting;
use crate::{Clock, Result};

/// What [`run`](super::run) has found. It serializes as `usbpci bench` prints it.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// Whether the times come from the simulator's model, and are no measurements.
    pub modelled: bool,
    /// The tests that ran, in order.
    pub timings: Vec<Timing>,
    /// The tests that could not.
    pub skipped: Vec<Skipped>,
    /// On a `sim:` dock, what became of the data of the uploads that overlap.
    pub checks: Vec<Check>,
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let results = self.timings.iter().map(|timing| {
            json!({
                "name": timing.name, "bytes": timing.bytes, "us": timing.micros(),
                "mb_per_s": timing.mb_per_s(), "modelled": self.modelled,
            })
        });
        let skipped = self.skipped.iter().flat_map(|skipped| {
            skipped.names.iter().map(|name| json!({ "name": name, "reason": skipped.to_string() }))
        });
        let (results, skipped) = (Vec::from_iter(results), Vec::from_iter(skipped));
        json!({ "checks": self.checks, "results": results, "skipped": skipped })
            .serialize(serializer)
    }
}

/// An upload's data, compared with what the card then has.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// The test.
    pub name: &'static str,
    /// The bytes compared.
    pub bytes: u64,
    /// How many of them differ. For usbpci's own uploads, any is an error.
    pub wrong_bytes: u64,
    /// The transfers whose first sectors the simulator has dropped.
    pub lost_starts: u64,
    /// The pieces that were sent again.
    pub resent: u64,
}

/// The result of one test.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Timing {
    /// The test, such as `dma-upload`.
    pub name: String,
    /// What one round of it moves.
    pub bytes: u64,
    /// How long that takes.
    pub time: Duration,
}

impl Timing {
    /// The time in microseconds.
    pub fn micros(&self) -> f64 {
        self.time.as_secs_f64() * 1e6
    }

    /// The rate in millions of bytes a second.
    pub fn mb_per_s(&self) -> f64 {
        self.bytes as f64 / self.time.as_secs_f64().max(1e-9) / 1e6
    }
}

/// Tests that were left out for one reason.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Skipped {
    /// The tests.
    pub names: &'static [&'static str],
    /// Why.
    pub reason: String,
    /// The option that would let them run, if there is one.
    pub needs: Option<Need>,
}

/// The reason, with the option that is needed.
impl Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)?;
        match self.needs {
            Some(Need::ScratchBar) => write!(f, " with {}", Setting::BenchScratchBar),
            Some(Need::ScratchLba) => write!(f, " with {}", Setting::BenchScratchLba),
            None => Ok(()),
        }
    }
}

/// One of the [`Options`](super::Options) that a test cannot do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Need {
    /// [`scratch_bar`](super::Options::scratch_bar).
    ScratchBar,
    /// [`scratch_lba`](super::Options::scratch_lba).
    ScratchLba,
}

pub(super) struct Recorder {
    /// The clock of the device under test.
    pub clock: Clock,
    pub report: Report,
}

impl Recorder {
    pub fn new(clock: Clock) -> Self {
        Self { report: Report { modelled: clock.is_modelled(), ..Report::default() }, clock }
    }

    /// Times one call of `work`, which moves `bytes`. Calls under one name add up.
    pub fn time(
        &mut self,
        name: &str,
        bytes: usize,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.time_each(name, bytes, 1, work)
    }

    /// Times one call of `work`, which moves `bytes` `rounds` times, and records one round.
    pub fn time_each(
        &mut self,
        name: &str,
        bytes: usize,
        rounds: u32,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let start = self.clock.now();
        work().map_err(|error| error.context(name))?;
        let (bytes, time) = (bytes as u64, (self.clock.now() - start) / rounds);
        match self.report.timings.iter_mut().find(|timing| timing.name == name) {
            Some(sum) => (sum.bytes, sum.time) = (sum.bytes + bytes, sum.time + time),
            None => self.report.timings.push(Timing { name: name.into(), bytes, time }),
        }
        Ok(())
    }

    /// Times `copy` at sizes up to `most` that grow by four, as `NAME-SIZE`.
    pub fn sweep(
        &mut self,
        name: &str,
        (least, most): (usize, usize),
        mut copy: impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        const ROUNDS: u32 = 4;
        const LARGEST: usize = 4 << 20;
        let sizes = (3..).map(|power| 1 << (2 * power)).take_while(|&len| len <= most.min(LARGEST));
        sizes.filter(|&len| len >= least).try_for_each(|len| {
            let rounds = || (0..ROUNDS).try_for_each(|_| copy(len));
            self.time_each(&format!("{name}-{len}"), len, ROUNDS, rounds)
        })
    }

    pub fn skip(&mut self, names: &'static [&'static str], reason: impl Display) {
        self.report.skipped.push(Skipped { names, reason: reason.to_string(), needs: None });
    }

    pub fn skip_without(&mut self, names: &'static [&'static str], need: Need) {
        let reason = match need {
            Need::ScratchBar => "name a BAR that is plain memory",
            Need::ScratchLba => "say where the drive may be written",
        };
        self.report.skipped.push(Skipped { names, reason: reason.into(), needs: Some(need) });
    }
}
