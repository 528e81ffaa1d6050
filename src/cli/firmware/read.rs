//! `usbpci firmware backup` and `verify`, which never write to the flash.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde_json::json;
use usbpci::flash::{FirmwareFile, Job};
use usbpci::text::Size;

use super::session::{self, Directory};
use super::watch::watch;
use crate::context::{Context, UsageError};
use crate::output;

/// Save the flash to a file, once two reads of it agree
#[derive(clap::Args)]
pub struct BackupArgs {
    /// The file, which must not exist [default: a new one in the backup directory]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    #[command(flatten)]
    directory: Directory,
    /// Take the enclosure from the storage driver without asking
    #[arg(short, long)]
    yes: bool,
}

/// Compare the flash with an image or a backup
#[derive(clap::Args)]
pub struct VerifyArgs {
    /// An image or a backup
    file: PathBuf,
    /// Take the enclosure from the storage driver without asking
    #[arg(short, long)]
    yes: bool,
}

pub fn backup(context: &Context, args: BackupArgs) -> Result<()> {
    let (file, directory) = (args.output.as_deref(), args.directory.backup_dir.as_deref());
    if let Some(file) = file {
        let name = file.display();
        ensure!(
            file != Path::new("-"),
            UsageError("a backup goes to a file, not to stdout".into())
        );
        ensure!(
            !file.exists(),
            "flash: {name} exists, and is never overwritten; choose another name"
        );
    }
    let mut flasher = session::open(context, args.yes)?;
    let (backup, path) = watch(|observer| flasher.back_up(file, directory, observer))?;
    if let Err(error) = backup.image() {
        output::note(format_args!("warning: in this flash {}", error.message()));
    }
    let (path, size) = (path.display().to_string(), backup.bytes().len() as u64);
    let text = format!("Saved {} to {path}", Size(size));
    context.print(&json!({ "backup": path, "size": size }), text)
}

pub fn verify(context: &Context, args: VerifyArgs) -> Result<()> {
    let name = args.file.display();
    let file = FirmwareFile::load(&args.file)?;
    let image;
    let job = match &file {
        FirmwareFile::Backup(backup) => Job::Restore(backup),
        other => {
            image = other.image().map_err(|error| error.context(&name))?;
            Job::Flash(&image)
        }
    };
    let mut flasher = session::open(context, args.yes)?;
    let compared = watch(|observer| flasher.verify(job, observer))
        .map_err(|error| error.context(format_args!("comparing with {name}")))?;
    let text = format!("The flash matches {name} in all {compared} bytes compared.");
    context.print(&json!({ "verified": true, "compared": compared }), text)
}
