//! `usbpci nvme`

mod admin;
mod blocks;
mod report;

use anyhow::Result;
use usbpci::nvme::{Disk, DiskOptions, Drive};
use usbpci::{Error, Layer, PciDevice};

use crate::context::{Context, number};
use crate::output;

/// Identify, read or write an NVMe drive by DMA
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci nvme identify
  usbpci nvme health
  usbpci nvme read --lba 0 --blocks 2048 -o first-mebibyte.bin
  usbpci nvme read --namespace 2 -o second.img
  usbpci nvme admin 0x06 --cdw10 1 --length 4096 -o identify.bin
  usbpci -d sim:qemu-nvme,disk=disk.img nvme write -i new.img --yes")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// The namespace's ID [default: the first; for admin, none]
    #[arg(short, long, global = true, value_name = "ID", value_parser = number::<u32>)]
    namespace: Option<u32>,
    /// Complete commands by MSI-X, not by polling; on a dock, run `usbpci selftest` first
    #[arg(long, global = true)]
    interrupts: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the model, and the size of each namespace
    Identify,
    /// Show the drive's health log, also known as SMART
    Health,
    /// Copy blocks to a file; a copy that fails or is stopped keeps what it has read
    Read(blocks::ReadArgs),
    /// Copy a file of whole blocks to the disk
    Write(blocks::WriteArgs),
    /// Send any admin command, with its fields as the NVMe specification has them
    Admin(admin::Args),
}

pub fn run(context: &Context, Args { action, namespace, interrupts }: Args) -> Result<()> {
    let device = open_device(context, interrupts)?;
    let is_simulated = context.target()?.is_simulated();
    // A built-in card has a drive's IDs, and only memory behind them.
    let is_stand_in = is_simulated && !context.selector().contains("sim:q");
    let explain = |error: &Error| {
        if is_stand_in && error.layer() == Layer::Nvme {
            output::note("The simulated card with a working drive is qemu-nvme,disk=FILE.");
        }
    };
    let open_drive = if interrupts { Drive::open_with_interrupts } else { Drive::open };
    let drive = || open_drive(&*device).inspect_err(explain);
    let disk = || {
        let mut options = DiskOptions::default();
        (options.namespace, options.interrupts) = (namespace, interrupts);
        let disk = Disk::open_with(&*device, &options).inspect_err(explain)?;
        let (used, all) = (disk.info().namespace, &disk.info().namespaces);
        if namespace.is_none() && all.len() > 1 {
            output::note(format_args!(
                "using namespace {used} of {all:?}; --namespace picks another"
            ));
        }
        anyhow::Ok(disk)
    };
    match action {
        Action::Identify => report::identify(context, &mut drive()?, namespace),
        Action::Health => report::health(context, &drive()?.health()?),
        Action::Read(args) => blocks::read(context, &mut disk()?, args),
        Action::Write(args) => blocks::write(context, &mut disk()?, args),
        Action::Admin(args) => admin::run(context, &mut drive()?, namespace.unwrap_or(0), args),
    }
}

fn open_device(context: &Context, interrupts: bool) -> Result<Box<dyn PciDevice>> {
    if !interrupts {
        return context.device();
    }
    let mut target = context.target()?.clone();
    target.options.interrupts = true;
    Ok(target.device()?)
}
