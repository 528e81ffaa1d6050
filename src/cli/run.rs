//! `usbpci run`

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use usbpci::run::{Route, Settings, exit_like};
use usbpci::{ErrorKind, usb};

use crate::context::{Context, UsageError};
use crate::{doctor, output};

/// Run tinygrad, or another libusb program, with usbpci driving the dock
#[derive(clap::Args)]
#[command(after_help = "Examples:
  DEV=USB+AMD usbpci run -- python model.py
  usbpci -d sim:rx7900xtx run --stats -- ./my-driver

The program's exit status and signals are passed on. Our own lines go to stderr.")]
pub struct Args {
    /// At the end, print the libusb requests, the transfers made, the errors and the route
    #[arg(long)]
    stats: bool,
    /// First run the usbpci firmware from RAM, on a dock that `firmware hook` has prepared
    #[arg(long)]
    fast: bool,
    /// Let each upload arrive before the next starts: slower, for a dock that damages long uploads
    #[arg(long)]
    safe_uploads: bool,
    /// Pass every request through unchanged, to see what the program costs alone
    #[arg(long, conflicts_with = "safe_uploads")]
    direct: bool,
    /// Write the program's requests to a text file
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// Force a route: `library`, in libusb's place, or `adapter`, inside tinygrad 0.14.0
    /// [default: the adapter where it is installed and fits]
    #[arg(long)]
    route: Option<Route>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let global = &context.args;
    if global.usb_stack == usb::Stack::Libusb {
        let problem = "`run` takes libusb's place, so it cannot use it; leave --usb-stack out";
        return Err(UsageError(problem.into()).into());
    }
    let mut settings = Settings::new(context.selector());
    (settings.direct, settings.safe_uploads) = (args.direct, args.safe_uploads);
    (settings.record, settings.capture) = (args.record, global.capture.clone());
    (settings.fast, settings.field_requests) = (args.fast, global.field_requests);
    settings.gap = Duration::from_micros(global.gap_us.unwrap_or(0).into());
    settings.route = args.route;
    (settings.link_timeout, settings.wait) = (global.link_timeout, global.wait.unwrap_or_default());
    let mut command = Command::new(&args.command[0]);
    command.args(&args.command[1..]);
    let running = settings.launch(command).map_err(|error| match error.kind() {
        ErrorKind::InvalidInput => anyhow::Error::new(UsageError(error.to_string())),
        _ => error.into(),
    })?;
    let (status, report) = running.wait_passing_signals()?;

    for note in report.notes(status.success()) {
        output::note(format_args!("usbpci: {note}"));
    }
    // A `sim:` dock has gone with the program.
    let is_own = context.selector().trim_start().to_lowercase().starts_with("sim");
    if report.failure.is_some() && status.code().is_some_and(|code| code != 0) && !is_own {
        let mut dock = context.target()?.clone();
        // It would take the place of the run's own.
        dock.capture = None;
        dock.wait = Duration::ZERO;
        doctor::explain(&dock);
    }
    match (args.stats, global.json) {
        (true, true) => output::note(serde_json::to_string(&report)?),
        (true, false) => {
            let route = match (report.route, &report.route_reason) {
                (Some(Route::Library), Some(reason)) => format!("library, since {reason}"),
                (Some(route), _) => route.to_string(),
                (None, _) => "none".into(),
            };
            output::note(format_args!("usbpci: {}; route: {route}", report.tally));
        }
        (false, _) => {}
    }
    if status.success() && args.route == Some(Route::Adapter) && report.route != args.route {
        bail!("the program succeeded, but not by the route that was asked for");
    }
    exit_like(status, &report)
}
