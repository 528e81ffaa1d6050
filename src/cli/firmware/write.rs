//! `usbpci firmware flash` and `restore`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::{Value, json};
use usbpci::flash::{
    Assurance, Backup, ConfigSource, FirmwareFile, Flasher, Image, Job, Options, Plan, Route, Trial,
};
use usbpci::text::printable;

use super::watch::watch;
use super::{Directory, recover, trial};
use crate::context::Context;
use crate::output;

/// Write an image, keeping the dock's configuration; run it again to complete a broken-off write
#[derive(clap::Args)]
pub struct FlashArgs {
    /// An image, or a backup whose image is taken
    #[arg(required_unless_present = "builtin")]
    file: Option<PathBuf>,
    /// Install the usbpci firmware, by way of a trial boot. It has run only in simulation
    #[arg(long, conflicts_with = "file")]
    builtin: bool,
    /// Start the trial only by a power cycle, which proves more than a restart does
    #[arg(long)]
    power_cycle: bool,
    /// Go on even if the dock's configuration can be neither read nor found in a backup
    #[arg(long)]
    without_config: bool,
    #[command(flatten)]
    common: Common,
}

/// Write one of the dock's own backups back, configuration and all
#[derive(clap::Args)]
pub struct RestoreArgs {
    /// The backup [default: the dock's only one in the backup directory]
    file: Option<PathBuf>,
    /// Restore even if the backup's configuration is not the dock's present one
    #[arg(long)]
    replace_config: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
    /// Show what would happen, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Save the flash here first; an existing backup of this dock is kept, and supplies a lost
    /// configuration [default: a new file in the backup directory]
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
    #[command(flatten)]
    directory: Directory,
    /// Write an image that is not known to run; if it hangs, only the debug port can undo that
    #[arg(long)]
    accept_brick_risk: bool,
    /// This dock's debug port is attached: check that, in place of --accept-brick-risk
    #[arg(long, value_name = "SERIAL|PORT", require_equals = true)]
    ftdi: Option<Option<String>>,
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
    is_verified: bool,
}

impl Common {
    fn consent(&self) -> Consent {
        Consent { yes: self.yes, dry_run: self.dry_run }
    }

    fn options(&self, context: &Context) -> Result<Options> {
        let port = self.ftdi.as_ref().map(|name| recover::debug_port(context, name.as_deref()));
        let mut options = Options::default();
        options.debug_port = port.transpose()?.is_some();
        options.backup.clone_from(&self.backup);
        options.directory.clone_from(&self.directory.backup_dir);
        options.accept_brick_risk = self.accept_brick_risk;
        Ok(options)
    }
}

pub fn flash(context: &Context, args: FlashArgs) -> Result<()> {
    let image = args.file.as_deref().map_or_else(|| Ok(Image::builtin()), load)?;
    let mut options = args.common.options(context)?;
    options.without_config = args.without_config;
    let mut flasher = super::open(context, args.common.yes)?;
    let consent = args.common.consent();
    match Trial::of(&image) {
        Some(it) => trial::install(context, flasher, &it, &options, consent, args.power_cycle),
        None => {
            report(context, write(context, &mut flasher, Job::Flash(&image), &options, consent)?)
        }
    }
}

fn load(file: &Path) -> usbpci::Result<Image> {
    let image = FirmwareFile::load(file)?.image();
    image
        .and_then(|image| Job::Flash(&image).image())
        .map_err(|error| error.context(file.display()))
}

pub fn restore(context: &Context, args: RestoreArgs) -> Result<()> {
    let named = args.file.as_ref().map(Backup::load).transpose()?;
    let mut options = args.common.options(context)?;
    options.replace_config = args.replace_config;
    let mut flasher = super::open(context, args.common.yes)?;
    let backup = match named {
        Some(backup) => backup,
        None => {
            let directory = options.directory.as_deref();
            let path = watch(|observer| flasher.find_backup(directory, observer))?;
            output::note(format_args!("Restoring {}", path.display()));
            Backup::load(path)?
        }
    };
    let job = Job::Restore(&backup);
    report(context, write(context, &mut flasher, job, &options, args.common.consent())?)
}

/// Plans, asks and writes. A dry run prints the plan, and gives `None`.
pub fn write(
    context: &Context,
    flasher: &mut Flasher,
    job: Job,
    options: &Options,
    consent: Consent,
) -> Result<Option<Written>> {
    let plan = watch(|observer| flasher.plan(job, options, observer))?;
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
        Some(Err(error)) => error.message().into(),
        None => "unknown".into(),
    };
    let assurance = match plan.assurance() {
        Assurance::OwnImage => "this dock's own",
        Assurance::Known(name) => name,
        Assurance::DebugPort => "unproven; the debug port can undo it",
        _ => "unproven",
    };
    let config = match plan.config_source() {
        ConfigSource::Device => "kept as it is".into(),
        ConfigSource::Restored => "from the backup".into(),
        ConfigSource::File(path) => format!("from {}", path.display()),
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

fn name(image: &Image) -> String {
    let version = image.version().map(|version| format!("version {version}, "));
    let (size, crc) = (image.body().len(), image.crc32());
    format!("{}{size} bytes, CRC-32 {crc:08x}", version.unwrap_or_default())
}
