//! Installing the usbpci firmware: a trial boot, a self-test, and only then the permanent image.

use std::time::Duration;

use anyhow::{Context as _, Result};
use serde_json::Value;
use usbpci::flash::{Flasher, Job, Options, Route, Trial};
use usbpci::{Clock, Target};

use super::write::{Consent, Written, report, write};
use crate::context::Context;
use crate::output;

const NOTICE: &str = "\
This firmware has run only in simulation, never on a real chip. It is first written as a trial,
whose first act is to void its own copy in flash: if it then fails, removing all power starts the
ROM, and `usbpci firmware restore` brings the old firmware back. If it fails before or during that
act, only the debug port or an external programmer can. openpilot reflashes any dock whose firmware
it does not know, this one included.";

const CYCLE_POWER: &str = "\
Remove all power from the dock ONCE, then run the same command again: it tests the trial and makes \
it permanent. If the dock does not appear, remove all power once more and run \
`usbpci firmware restore`.";

const GO_BACK: &str = "\
the trial was not made permanent; the same command tries again, and `usbpci firmware restore` \
brings the old firmware back, if need be after removing all power";

/// A restart, the slowest link training, and the firmware's own second attempt to attach.
const COMING_BACK: Duration = Duration::from_secs(12);
const LOOK_INTERVAL: Duration = Duration::from_millis(250);

/// Each run does what is left to do, going by what the dock says that it runs.
pub fn install(
    context: &Context,
    mut flasher: Flasher,
    trial: &Trial,
    options: &Options,
    mut consent: Consent,
    by_power_cycle: bool,
) -> Result<()> {
    let permanent = Job::Flash(trial.permanent_image());
    if trial.is_installed(flasher.info()) {
        return report(context, write(context, &mut flasher, permanent, options, consent)?);
    }
    output::note(NOTICE);
    let mut target = context.target()?.clone();
    let mut earlier = None;
    if !trial.is_running(flasher.info()) {
        let mut options = options.clone();
        options.leave_unprotected = true;
        let job = Job::Flash(trial.trial_image());
        let Some(written) = write(context, &mut flasher, job, &options, consent)? else {
            return Ok(());
        };
        consent.yes |= written.has_written;
        let is_restartable = flasher.route() == Route::Registers && !by_power_cycle;
        let found = if is_restartable { restart(context, flasher, trial)? } else { None };
        let Some(found) = found else { return ask_for_power_cycle(context, written.json) };
        (target, earlier) = (found, Some(written.json));
    } else if consent.dry_run {
        return write(context, &mut flasher, permanent, options, consent).map(drop);
    } else {
        drop(flasher);
    }

    trial
        .self_test(&|| target.transport(), &target.options)
        .map_err(|error| error.context("the trial failed its self-test").advise(GO_BACK))?;
    output::note("The trial is running, and has passed its self-test.");
    let mut flasher = Flasher::open(target.transport()?, &target.options).context(GO_BACK)?;
    let Some(Written { mut json, .. }) = write(context, &mut flasher, permanent, options, consent)?
    else {
        return Ok(());
    };
    if let Some(earlier) = earlier {
        json["backup"] = earlier["backup"].clone();
    }
    json["permanent"] = true.into();
    context.print(&json, "The usbpci firmware is running, and is now permanent.")
}

fn ask_for_power_cycle(context: &Context, mut json: Value) -> Result<()> {
    json["permanent"] = false.into();
    context.print(
        &json,
        format_args!("The trial image is written, but is not running yet.\n{CYCLE_POWER}"),
    )
}

/// Whether a restart loads the flash is disputed, so only the descriptors can tell.
fn restart(context: &Context, flasher: Flasher, trial: &Trial) -> Result<Option<Target>> {
    let mut targets = vec![context.target()?.clone()];
    if !targets[0].is_simulated() {
        // The selector may name IDs that the dock no longer has.
        targets.extend(context.resolve(&flasher.info().location));
    }
    let clock = targets[0].transport().map_or(Clock::default(), |transport| transport.clock());
    output::note("Restarting the dock.");
    if let Err(error) = flasher.restart_from_flash() {
        output::note(format_args!("warning: {error}"));
        return Ok(None);
    }
    let is_back = |target: &&Target| {
        target.transport().is_ok_and(|transport| trial.is_running(transport.info()))
    };
    Ok(clock.poll(COMING_BACK, || {
        clock.sleep(LOOK_INTERVAL);
        Ok(targets.iter().find(is_back).cloned())
    })?)
}
