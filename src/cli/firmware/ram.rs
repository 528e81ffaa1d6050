//! `usbpci firmware hook`, `load` and `unload`: running firmware from RAM.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use usbpci::flash::{self, FirmwareFile, FirmwareState, Job, Payload};
use usbpci::text::printable;
use usbpci::usb::DeviceInfo;
use usbpci::{Clock, Target};

use super::session::{self, Common, report, write};
use super::watch::watch;
use crate::context::Context;
use crate::output;

const UNPROVEN: &str = "\
Running firmware from RAM has been tried only in simulation. The card is reset; if the dock does not
come back, remove all its power. openpilot reflashes a dock while it runs other firmware, which also
takes out the hook, so remove all power before you hand the dock to it.";

/// Add a small stub to the dock's own image, once, so that it can run other firmware from RAM
#[derive(clap::Args)]
pub struct HookArgs {
    /// Take the stub out again
    #[arg(long)]
    remove: bool,
    #[command(flatten)]
    common: Common,
}

/// Run firmware from RAM on a hooked dock, until its power is removed; writes no flash
#[derive(clap::Args)]
pub struct LoadArgs {
    /// An image, a backup, a bare binary or Intel HEX [default: the usbpci firmware]
    image: Option<PathBuf>,
    /// Load the usbpci firmware. It has run only in simulation
    #[arg(long, conflicts_with = "image")]
    builtin: bool,
}

/// Go back from loaded firmware to the one in flash
#[derive(clap::Args)]
pub struct UnloadArgs {}

pub fn hook(context: &Context, HookArgs { remove, common }: HookArgs) -> Result<()> {
    let job = if remove { Job::Unhook } else { Job::Hook };
    let mut flasher = session::open(context, common.yes)?;
    let written = write(context, &mut flasher, job, &common.options(), common.consent())?;
    let Some(mut written) = written else { return Ok(()) };
    written.json["hooked"] = (!remove).into();
    let text = match (written.has_written, written.is_verified, remove) {
        (true, false, _) => return report(context, Some(written)),
        (true, _, false) => {
            "The dock is hooked. `usbpci firmware load` now runs firmware from RAM."
        }
        (true, _, true) => "The hook is removed, and the dock's image is as it was before.",
        (false, _, false) => "The dock is hooked already; nothing was written.",
        (false, _, true) => "The dock has no hook; nothing was written.",
    };
    context.print(&written.json, text)
}

pub fn load(context: &Context, args: LoadArgs) -> Result<()> {
    let payload = match &args.image {
        None => Payload::builtin(),
        Some(path) => Payload::new(&FirmwareFile::load(path)?)
            .map_err(|error| error.context(path.display()))?,
    };
    let dock = context.target()?.follow()?;
    if FirmwareState::read(dock.transport()?)?.is_some_and(|state| state.is_hooked) {
        output::note(UNPROVEN);
    }
    let stopwatch = Stopwatch::start(&dock)?;
    let back = watch(|it| flash::load(&|| dock.transport(), &payload, &dock.options, it))?;
    stopwatch.report(context, &back, true)
}

pub fn unload(context: &Context, _: UnloadArgs) -> Result<()> {
    let dock = context.target()?.follow()?;
    let stopwatch = Stopwatch::start(&dock)?;
    match watch(|observer| flash::unload(&|| dock.transport(), &dock.options, observer))? {
        Some(back) => stopwatch.report(context, &back, false),
        None => {
            let json = json!({ "product": dock.info()?.product, "from_ram": false });
            context.print(&json, "Nothing is loaded: the dock runs what it started from flash.")
        }
    }
}

struct Stopwatch(Clock, std::time::Duration);

impl Stopwatch {
    fn start(dock: &Target) -> Result<Self> {
        let clock = dock.transport()?.clock();
        Ok(Self(clock.clone(), clock.now()))
    }

    fn report(self, context: &Context, back: &DeviceInfo, is_from_ram: bool) -> Result<()> {
        let Self(clock, started) = self;
        let micros = (clock.now() - started).as_micros() as u64;
        let json = json!({
            "product": back.product,
            "from_ram": is_from_ram,
            "modelled_us": clock.is_modelled().then_some(micros),
            "measured_us": (!clock.is_modelled()).then_some(micros),
        });
        let source = if is_from_ram { " from RAM, until its power is removed" } else { " again" };
        let (product, speed) = (printable(&back.product), back.speed);
        context.print(&json, format_args!("The dock runs {product}{source} ({speed})."))
    }
}
