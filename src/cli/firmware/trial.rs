//! Installing the usbpci firmware: a trial boot, a self-test, and only then the permanent image.

use anyhow::{Context as _, Result};
use usbpci::flash::{Flasher, Job, Options, Plan, Trial};

use super::session::{Consent, carry_out, report, write};
use super::watch::watch;
use crate::context::Context;
use crate::output;

const NOTICE: &str = "\
This firmware has run only in simulation, never on a real chip. It is first written as a trial,
whose first act is to void its own copy in flash: if it then fails, removing all power starts the
ROM, and `usbpci firmware restore` brings the old firmware back. If it fails before or during that
act, only the debug port or an external programmer can. openpilot reflashes any dock whose firmware
it does not know, this one included. `usbpci firmware hook` and `load` try it with less risk.";

const CYCLE_POWER: &str = "\
The trial image is written, but is not running yet.
Remove all power from the dock ONCE, then run the same command again: it tests the trial and makes \
it permanent. If the dock does not appear, remove all power once more and run \
`usbpci firmware restore`.";

const GO_BACK: &str = "\
the trial was not made permanent; the same command tries again, and `usbpci firmware restore` \
brings the old firmware back, if need be after removing all power";

/// Each run does what is left to do, going by what the dock says that it runs.
pub fn install(
    context: &Context,
    mut flasher: Flasher,
    trial: &Trial,
    options: &Options,
    mut consent: Consent,
    by_power_cycle: bool,
) -> Result<()> {
    let job = Job::Flash(trial.permanent_image());
    let dock = context.target()?.follow()?;
    let connect = &|| dock.transport();
    let mut earlier = None;
    if !trial.is_running(flasher.info()) {
        let plan = watch(|observer| flasher.plan(job, options, observer));
        let is_trial = plan.as_ref().map_or(true, Plan::is_trial);
        if is_trial {
            output::note(NOTICE);
        }
        let mut written = match carry_out(context, &mut flasher, plan?, consent)? {
            Some(written) if is_trial => written,
            written => return report(context, written),
        };
        consent.yes |= written.has_written;
        let warn = |error: &_| output::note(format_args!("warning: {error}"));
        if by_power_cycle || !flasher.start_trial(trial, connect).inspect_err(warn).unwrap_or(false)
        {
            written.json["permanent"] = false.into();
            return context.print(&written.json, CYCLE_POWER);
        }
        earlier = Some(written.json);
    } else if consent.dry_run {
        return write(context, &mut flasher, job, options, consent).map(drop);
    } else {
        drop(flasher);
    }

    trial
        .self_test(connect, &dock.options)
        .map_err(|error| error.context("the trial failed its self-test").advise(GO_BACK))?;
    output::note("The trial is running, and has passed its self-test.");
    let mut flasher = Flasher::open(connect()?, &dock.options).context(GO_BACK)?;
    let Some(mut written) = write(context, &mut flasher, job, options, consent)? else {
        return Ok(());
    };
    if let Some(earlier) = earlier {
        written.json["backup"] = earlier["backup"].clone();
    }
    written.json["permanent"] = true.into();
    context.print(&written.json, "The usbpci firmware is running, and is now permanent.")
}
