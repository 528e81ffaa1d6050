//! `usbpci firmware`

mod files;
mod read;
mod recover;
mod trial;
mod watch;
mod write;

use std::path::PathBuf;

use anyhow::Result;
use usbpci::flash::Flasher;
use usbpci::{ErrorKind, Layer};

use crate::context::Context;
use crate::output;

const MISSING_DOCK: &str = "\
A half-written dock appears as its ROM, perhaps under other IDs. One that is powered but stays off
USB after a write holds a complete image that hangs: run `usbpci firmware recover --ftdi`.";

/// Inspect firmware files; back up, flash, restore and recover a bridge
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  usbpci firmware info firmware.bin
  usbpci firmware backup -o dock.bin
  usbpci firmware flash firmware.bin --dry-run
  usbpci firmware flash --builtin --accept-brick-risk
  usbpci firmware recover --ftdi && usbpci firmware restore dock.bin")]
pub struct Args {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Info(files::InfoArgs),
    Pack(files::PackArgs),
    Backup(read::BackupArgs),
    Flash(write::FlashArgs),
    Restore(write::RestoreArgs),
    Verify(read::VerifyArgs),
    Recover(recover::Args),
}

#[derive(clap::Args)]
struct Directory {
    /// Where backups and their records are kept [default: usbpci/backups in your data directory]
    #[arg(long, env = "USBPCI_BACKUP_DIR", value_name = "DIR")]
    backup_dir: Option<PathBuf>,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    match args.command {
        Command::Info(args) => files::info(context, args),
        Command::Pack(args) => files::pack(context, args),
        Command::Backup(args) => read::backup(context, args),
        Command::Flash(args) => write::flash(context, args),
        Command::Restore(args) => write::restore(context, args),
        Command::Verify(args) => read::verify(context, args),
        Command::Recover(args) => recover::run(context, args),
    }
}

fn open(context: &Context, yes: bool) -> Result<Flasher> {
    context.claim(yes, Flasher::open).inspect_err(|error| {
        let cause =
            error.downcast_ref::<usbpci::Error>().map(|error| (error.layer(), error.kind()));
        if cause == Some((Layer::Usb, ErrorKind::NotFound)) {
            output::note(MISSING_DOCK);
        }
    })
}
