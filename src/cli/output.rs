//! Results on stdout; advice, logs and progress on stderr.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Result;
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

/// Prints a line of the result. Unlike `println!`, it does not panic on a closed pipe.
pub fn line(text: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{text}")?)
}

/// Prints a line of advice.
pub fn note(text: impl Display) {
    // With stderr gone there is nobody left to tell.
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn start_logging(verbosity: u8) {
    let levels = [Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];
    // nusb logs as errors the failures that we expect, or report in our own words.
    let nusb = if verbosity == 0 { LevelFilter::OFF } else { LevelFilter::TRACE };
    tracing_subscriber::fmt()
        .with_max_level(levels[usize::from(verbosity).min(levels.len() - 1)])
        .with_writer(io::stderr)
        .with_target(false)
        .without_time()
        .finish()
        .with(Targets::new().with_default(Level::TRACE).with_target("nusb", nusb))
        .init();
}

/// Aligned columns under a header.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

/// A bar for a transfer of `len` bytes. It shows only on a terminal, and clears itself.
pub fn progress(len: u64) -> ProgressBar {
    const TEMPLATE: &str = "{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left";
    let style = ProgressStyle::with_template(TEMPLATE).expect("the template is valid");
    ProgressBar::new(len).with_style(style).with_finish(ProgressFinish::AndClear)
}
