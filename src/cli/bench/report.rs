//! Timing the tests and showing the results.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context as _, Result};
use serde_json::json;
use usbpci::Clock;
use usbpci::text::Size;

use crate::context::Context;
use crate::output;

struct Row {
    name: String,
    bytes: usize,
    time: Duration,
}

impl Row {
    fn mb_per_s(&self) -> f64 {
        self.bytes as f64 / self.time.as_secs_f64().max(1e-9) / 1e6
    }

    fn micros(&self) -> f64 {
        self.time.as_secs_f64() * 1e6
    }
}

pub struct Report {
    /// The clock of the device under test.
    pub clock: Clock,
    rows: Vec<Row>,
    skipped: Vec<(&'static [&'static str], String)>,
}

impl Report {
    pub fn new(clock: Clock) -> Self {
        Self { clock, rows: Vec::new(), skipped: Vec::new() }
    }

    /// Times one call of `work`, which moves `bytes`.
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
        work().with_context(|| name.to_owned())?;
        self.rows.push(Row { name: name.into(), bytes, time: (self.clock.now() - start) / rounds });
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
        self.skipped.push((names, reason.to_string()));
    }

    pub fn print(&self, context: &Context) -> Result<()> {
        let modelled = self.clock.is_modelled();
        let results = self.rows.iter().map(|row| {
            json!({
                "name": row.name, "bytes": row.bytes, "us": row.micros(),
                "mb_per_s": row.mb_per_s(), "modelled": modelled,
            })
        });
        let skipped = self.skipped.iter().flat_map(|(names, reason)| {
            names.iter().map(move |name| json!({ "name": name, "reason": reason }))
        });
        let json = json!({
            "results": results.collect::<Vec<_>>(),
            "skipped": skipped.collect::<Vec<_>>(),
        });
        let rows = self.rows.iter().map(|row| {
            let (rate, size) = (row.mb_per_s(), Size(row.bytes as u64).to_string());
            let decimals = [10.0, 1.0, 0.1].into_iter().filter(|&limit| rate < limit).count() + 1;
            [row.name.clone(), size, format!("{:.1}", row.micros()), format!("{rate:.decimals$}")]
        });
        let time = if modelled { "Modelled µs" } else { "Measured µs" };
        context.print(&json, output::table(["Test", "Size", time, "MB/s"], rows))?;
        for (names, reason) in self.skipped.iter().filter(|_| !context.args.json) {
            output::note(format_args!("Left out {}: {reason}", names.join(", ")));
        }
        if !modelled && context.target()?.is_simulated() {
            output::note("This dock is simulated, so these times say nothing of hardware.");
        }
        Ok(())
    }
}
