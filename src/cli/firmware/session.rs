//! What every command that writes the flash does: plan, show, ask, write and report.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};
use usbpci::flash::{Assurance, Backup, ConfigSource, Flasher, Image, Job, Options, Plan, Route};
use usbpci::text::printable;
use usbpci::{ErrorKind, Layer};

use super::watch::watch;
use crate::context::Context;
use crate::output;

const MISSING_DOCK: &str = "\
A half-written dock appears as its ROM, perhaps under other IDs. One that is powered but stays off
USB after a write holds a complete image that hangs: run `usbpci firmware recover --ftdi`.";

#[derive(clap::Args)]
pub struct Directory {
    /// Where backups and their records are kept [default: usbpci/backups in your data directory]
    #[arg(long, env = "USBPCI_BACKUP_DIR", value_name = "DIR")]
    pub backup_dir: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Common {
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    /// Show what would happen, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Save the flash here first; an existing backup of this dock is kept, and supplies a lost
    /// configuration [default: a new file in the backup directory]
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
    #[command(flatten)]
    directory: Directory,
}

#[derive(Clone, Copy)]
pub struct Consent {
    pub yes: bool,
    pub dry_run: bool,
}

pub struct Written {
    pub json: Value,
    /// Not if the flash was right already.
    pub has_written: bool,
    pub is_verified: bool,
}

impl Common {
    pub fn consent(&self) -> Consent {
        Consent { yes: self.yes, dry_run: self.dry_run }
    }

    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.backup.clone_from(&self.backup);
        options.directory.clone_from(&self.directory.backup_dir);
        options
    }
}

pub fn open(context: &Context, yes: bool) -> Result<Flasher> {
    context.claim(yes, Flasher::open).inspect_err(|error| {
        let cause =
            error.downcast_ref::<usbpci::Error>().map(|error| (error.layer(), error.kind()));
        if cause == Some((Layer::Usb, ErrorKind::NotFound)) {
            output::note(MISSING_DOCK);
        }
    })
}

/// Plans `job`, and carries that out.
pub fn write(
    context: &Context,
    flasher: &mut Flasher,
    job: Job,
    options: &Options,
    consent: Consent,
) -> Result<Option<Written>> {
    let plan = watch(|observer| flasher.plan(job, options, observer))?;
    carry_out(context, flasher, plan, consent)
}

/// Shows the plan, asks and writes. A dry run only shows it, and gives `None`.
pub fn carry_out(
    context: &Context,
    flasher: &mut Flasher,
    plan: Plan,
    consent: Consent,
) -> Result<Option<Written>> {
    let (mut json, text) = describe(flasher, &plan);
    let warn = || plan.warnings().iter().for_each(|w| output::note(format_args!("warning: {w}")));
    if consent.dry_run {
        context.print(&json, text)?;
        warn();
        return Ok(None);
    }
    let writes = plan.sectors() > 0;
    if writes {
        output::note(text);
        warn();
        context.confirm("Write the flash?", consent.yes)?;
    }
    let outcome = watch(|observer| flasher.apply(plan, observer))?;
    json["written"] = writes.into();
    json["verified"] = outcome.verified.into();
    Ok(Some(Written { json, has_written: writes, is_verified: outcome.verified }))
}

pub fn report(context: &Context, written: Option<Written>) -> Result<()> {
    let Some(Written { json, has_written, is_verified }) = written else { return Ok(()) };
    let text = match (has_written, is_verified) {
        (false, _) => "The flash holds this already; nothing was written.",
        (true, true) => "Written and verified. Remove all power from the dock to start it.",
        (true, false) => {
            "Written, but not verified: the ROM cannot read the flash. Remove all power from the \
             dock to start it, then run `usbpci firmware verify`."
        }
    };
    context.print(&json, text)
}

fn describe(flasher: &Flasher, plan: &Plan) -> (Value, String) {
    let device = flasher.info();
    let present = match plan.current().map(Backup::image) {
        Some(Ok(image)) => name(&image),
        Some(Err(_)) if is_trial(device) => "the running trial, which has voided itself".into(),
        Some(Err(error)) => error.message().into(),
        None => "unknown".into(),
    };
    let assurance = match plan.assurance() {
        Assurance::OwnImage => "this dock's own",
        Assurance::Known(name) => name,
        Assurance::DebugPort => "unproven; the debug port can undo it",
        Assurance::Rehearsed => "this dock's own with the hook; it boots and loads in simulation",
        Assurance::PassedTrial => "its trial is running",
        _ => "unproven",
    };
    let config = match plan.config_source() {
        ConfigSource::Device => "kept as it is".into(),
        ConfigSource::Restored => "from the backup".into(),
        ConfigSource::File(path) => format!("from {}", path.display()),
        ConfigSource::DamageErased => "kept, but its damaged block is erased".into(),
        _ => "unknown, and not sent".into(),
    };
    let backup = plan.backup().map(|path| path.display().to_string());
    let lines = [
        ("Dock", format!("{} ({})", device.location, device.product)),
        ("Through", flasher.route().to_string()),
        ("Now", present),
        ("New", format!("{} ({assurance})", name(plan.image()))),
        ("Config", config),
        ("Backup", backup.clone().unwrap_or("no new one".into())),
        ("Sectors", format!("{} to write", plan.sectors())),
    ];
    let json = json!({
        "route": match flasher.route() {
            Route::Rom => "rom",
            Route::Stock => "stock",
            _ => "registers",
        },
        "md5": plan.image().md5(),
        "backup": backup,
        "sectors": plan.sectors(),
        "warnings": Vec::from_iter(plan.warnings().iter().map(ToString::to_string)),
        "written": false,
        "verified": false,
    });
    (json, lines.map(|(name, value)| format!("{name:8} {}", printable(&value))).join("\n"))
}

fn is_trial(device: &usbpci::usb::DeviceInfo) -> bool {
    device.product.ends_with(" trial")
}

fn name(image: &Image) -> String {
    let version = image.name().map(|name| format!("version {name}, "));
    let hook = if image.is_hooked() { "hooked, " } else { "" };
    let (size, crc) = (image.body().len(), image.crc32());
    format!("{}{hook}{size} bytes, CRC-32 {crc:08x}", version.unwrap_or_default())
}
