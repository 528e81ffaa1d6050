//! Results on stdout; advice, logs and progress on stderr.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::OnceLock;

use anyhow::{Context, Result};
use comfy_table::{Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

static LOST_OUTPUT: OnceLock<io::Error> = OnceLock::new();

/// Prints a line for a command whose only job is to print, and which may stop if that fails.
pub fn line(text: impl Display) -> Result<()> {
    writeln!(io::stdout(), "{text}").context("writing to standard output")
}

/// Prints a line for a command that must go on. [`verify`] reports a failure afterwards.
pub fn result(text: impl Display) {
    if let Err(error) = writeln!(io::stdout(), "{text}") {
        _ = LOST_OUTPUT.set(error);
    }
}

/// Fails if a [`result`] could not be written.
pub fn verify() -> Result<()> {
    let Some(lost) = LOST_OUTPUT.get() else { return Ok(()) };
    Err(io::Error::new(lost.kind(), lost.to_string())).context("writing to standard output")
}

/// Prints a line of advice.
pub fn note(text: impl Display) {
    _ = Stderr.write_all(format!("{text}\n").as_bytes());
}

/// Takes whole messages, and never fails: with stderr gone there is nobody left to tell.
struct Stderr;

impl Write for Stderr {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        _ = io::stderr().write_all(message);
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start_logging(verbosity: u8) {
    let levels = [Level::WARN, Level::INFO, Level::DEBUG, Level::TRACE];
    // nusb logs as errors the failures that we expect, or report in our own words.
    let nusb = if verbosity == 0 { LevelFilter::OFF } else { LevelFilter::TRACE };
    tracing_subscriber::fmt()
        .with_max_level(levels[usize::from(verbosity).min(levels.len() - 1)])
        .with_writer(|| Stderr)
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
