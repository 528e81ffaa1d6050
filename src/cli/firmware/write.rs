//! `usbpci firmware flash`, `switch` and `restore`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use usbpci::asm24::Firmware;
use usbpci::flash::{Backup, FirmwareFile, Flasher, Image, Job, Options, Trial};

use super::session::{self, Common, report, write};
use super::watch::watch;
use super::{recover, trial};
use crate::context::Context;
use crate::output;

const WAY_BACK: &str = "\
Stock firmware offers a USB4 tunnel, but usbpci has no DMA through it over USB 3. The way back,
`usbpci firmware switch field`, needs Linux, this computer's backups, and a port or hub without USB4.";

/// Write an image, keeping the dock's configuration; run it again to complete a broken-off write
#[derive(clap::Args)]
pub struct FlashArgs {
    /// An image, or a backup whose image is taken
    #[arg(required_unless_present = "builtin")]
    file: Option<PathBuf>,
    /// Install the usbpci firmware, by way of a trial boot. It has run only in simulation
    #[arg(long, conflicts_with = "file")]
    builtin: bool,
    #[command(flatten)]
    flashing: Flashing,
}

/// Change to another firmware from the dock's backups, keeping its configuration
#[derive(clap::Args)]
pub struct SwitchArgs {
    /// The firmware to change to
    #[arg(ignore_case = true)]
    firmware: Choice,
    /// An image or a backup that holds it [default: the dock's newest backup that does; for
    /// usbpci, the built-in image]
    file: Option<PathBuf>,
    #[command(flatten)]
    flashing: Flashing,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Choice {
    /// ASMedia's, which offers a USB4 tunnel
    Stock,
    /// tinygrad's, which docks ship with
    Field,
    /// This project's, by way of a trial boot
    Usbpci,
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
    writing: Writing,
}

#[derive(clap::Args)]
struct Flashing {
    /// Start the trial only by a power cycle, which proves more than a restart does
    #[arg(long)]
    power_cycle: bool,
    /// Go on even if the dock's configuration can be neither read nor found in a backup; sending
    /// the ROM an image without one is unproven on hardware
    #[arg(long)]
    without_config: bool,
    #[command(flatten)]
    writing: Writing,
}

#[derive(clap::Args)]
struct Writing {
    #[command(flatten)]
    common: Common,
    /// Write an image that is not known to run; if it hangs, only the debug port can undo that
    #[arg(long)]
    accept_brick_risk: bool,
    /// This dock's debug port is attached: check that, in place of --accept-brick-risk
    #[arg(long, value_name = "SERIAL|PORT", require_equals = true)]
    ftdi: Option<Option<String>>,
}

impl Writing {
    fn open(&self, context: &Context) -> Result<(Flasher, Options)> {
        let port = self.ftdi.as_ref().map(|name| recover::debug_port(context, name.as_deref()));
        let mut options = self.common.options();
        options.debug_port = port.transpose()?.is_some();
        options.accept_brick_risk = self.accept_brick_risk;
        Ok((session::open(context, self.common.yes)?, options))
    }
}

impl Flashing {
    fn run(
        &self,
        context: &Context,
        (mut flasher, mut options): (Flasher, Options),
        image: &Image,
    ) -> Result<()> {
        options.without_config = self.without_config;
        let consent = self.writing.common.consent();
        match Trial::of(image) {
            Some(it) => trial::install(context, flasher, &it, &options, consent, self.power_cycle),
            None => {
                report(context, write(context, &mut flasher, Job::Flash(image), &options, consent)?)
            }
        }
    }
}

pub fn flash(context: &Context, FlashArgs { file, flashing, .. }: FlashArgs) -> Result<()> {
    let image = file.as_deref().map_or_else(|| Ok(Image::builtin()), load)?;
    flashing.run(context, flashing.writing.open(context)?, &image)
}

pub fn switch(
    context: &Context,
    SwitchArgs { firmware, file, flashing }: SwitchArgs,
) -> Result<()> {
    let firmware = match firmware {
        Choice::Stock => Firmware::Stock,
        Choice::Field => Firmware::Field,
        Choice::Usbpci => Firmware::Usbpci,
    };
    let mut image = (firmware == Firmware::Usbpci).then(Image::builtin);
    if let Some(file) = file {
        ensure!(
            image.insert(load(&file)?).firmware() == Some(firmware),
            "flash: {} does not hold the {firmware}; `usbpci firmware info` says what it holds, \
             and `usbpci firmware flash` writes any image",
            file.display(),
        );
    }
    let (mut flasher, options) = flashing.writing.open(context)?;
    let image = match image {
        Some(image) => image,
        None => {
            let directory = options.directory.as_deref();
            let (image, path) = watch(|it| flasher.find_image(firmware, directory, it))?;
            path.inspect(|it| output::note(format_args!("Taking the image in {}", it.display())));
            image
        }
    };
    if firmware == Firmware::Stock {
        output::note(WAY_BACK);
    }
    flashing.run(context, (flasher, options), &image)
}

fn load(file: &Path) -> usbpci::Result<Image> {
    let image = FirmwareFile::load(file)?.image();
    image
        .and_then(|image| Job::Flash(&image).image())
        .map_err(|error| error.context(file.display()))
}

pub fn restore(context: &Context, args: RestoreArgs) -> Result<()> {
    let named = args.file.as_ref().map(Backup::load).transpose()?;
    let (mut flasher, mut options) = args.writing.open(context)?;
    options.replace_config = args.replace_config;
    let backup = match named {
        Some(backup) => backup,
        None => {
            let directory = options.directory.as_deref();
            let path = watch(|observer| flasher.find_backup(directory, observer))?;
            output::note(format_args!("Restoring {}", path.display()));
            Backup::load(path)?
        }
    };
    let (job, consent) = (Job::Restore(&backup), args.writing.common.consent());
    report(context, write(context, &mut flasher, job, &options, consent)?)
}
