//! `usbpci selftest`

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use serde_json::json;
use usbpci::health::{self, Permission, SelftestOptions, SelftestReport};

use crate::context::{Context, UsageError, number};
use crate::files::Output;
use crate::{ctrl_c, output};

/// Check that a dock behaves as the driver assumes, and write a report to send us
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci selftest
  usbpci selftest --allow write,reset --report my-dock.json
  usbpci selftest --only link,dma")]
pub struct Args {
    /// Also run the checks that need this
    #[arg(long, value_name = "WHAT", value_delimiter = ',', ignore_case = true)]
    allow: Vec<Allow>,
    /// A BAR that is plain memory, for the checks that write [default: an AMD GPU's video memory]
    #[arg(long, value_name = "INDEX", value_parser = number::<u8>)]
    scratch_bar: Option<u8>,
    /// Run only these checks
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = check_name)]
    only: Vec<String>,
    /// The report. The USB capture goes beside it as .pcap, unless --capture names it
    #[arg(long, value_name = "FILE", default_value = "usbpci-selftest.json")]
    report: PathBuf,
}

fn check_name(text: &str) -> Result<String, String> {
    let names = SelftestOptions::check_names;
    names()
        .find(|name| name.eq_ignore_ascii_case(text.trim()))
        .map(String::from)
        .ok_or_else(|| format!("the checks are {}", names().collect::<Vec<_>>().join(", ")))
}

#[derive(Clone, Copy, ValueEnum)]
enum Allow {
    /// Write to the card's memory, and put back what was there
    Write,
    /// Reset the card, which loses its state, and take over one that another driver set up
    Reset,
    /// Read the first blocks of an NVMe drive, which then are in the capture
    ReadDisk,
}

impl From<Allow> for Permission {
    fn from(allow: Allow) -> Self {
        match allow {
            Allow::Write => Self::Write,
            Allow::Reset => Self::Reset,
            Allow::ReadDisk => Self::ReadDisk,
        }
    }
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let capture = context.args.capture.clone().unwrap_or(args.report.with_extension("pcap"));
    if capture == args.report || args.report.as_os_str() == "-" {
        bail!(UsageError("the report needs a file of its own, such as report.json".into()));
    }
    let mut file = Output::create(&args.report)?;
    let mut target = context.target()?.clone();
    target.capture = Some(capture.clone());
    let mut options = SelftestOptions::default();
    options.allow = args.allow.into_iter().map(Permission::from).collect();
    (options.scratch_bar, options.only) = (args.scratch_bar, args.only);

    // Ctrl-C lets the running check put back what it has changed.
    ctrl_c::catch()?;
    let report = health::selftest(&target, &options, |check| {
        if !context.args.json {
            output::result(check);
        }
        ctrl_c::control_flow()
    })?;
    let json = json!(report);
    file.append(format!("{json:#}\n").as_bytes())?;
    file.finish()?;

    let SelftestReport { passed, failed, skipped, is_complete, .. } = report;
    context.print(&json, format_args!("{passed} passed, {failed} failed, {skipped} skipped"))?;
    let files = format!("{} and {}", args.report.display(), capture.display());
    output::note(match target.is_simulated() {
        true => format!("Wrote {files}. This dock is simulated, so they say nothing of hardware."),
        false => format!("Please send us {files}, whatever the result."),
    });
    ensure!(failed == 0, "selftest: {failed} of the driver's assumptions did not hold");
    ensure!(is_complete, "selftest: interrupted");
    Ok(())
}
