//! `usbpci firmware`

mod files;
mod ram;
mod read;
mod recover;
mod session;
mod trial;
mod watch;
mod write;

use anyhow::Result;

use crate::context::Context;

/// Inspect firmware files; run firmware from RAM; back up, flash, restore and recover a bridge
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  usbpci firmware info firmware.bin
  usbpci firmware hook && usbpci firmware load --builtin
  usbpci firmware backup -o dock.bin
  usbpci firmware switch stock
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
    Hook(ram::HookArgs),
    Load(ram::LoadArgs),
    Unload(ram::UnloadArgs),
    Backup(read::BackupArgs),
    Flash(write::FlashArgs),
    Switch(write::SwitchArgs),
    Restore(write::RestoreArgs),
    Verify(read::VerifyArgs),
    Recover(recover::Args),
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    match args.command {
        Command::Info(args) => files::info(context, args),
        Command::Pack(args) => files::pack(context, args),
        Command::Hook(args) => ram::hook(context, args),
        Command::Load(args) => ram::load(context, args),
        Command::Unload(args) => ram::unload(context, args),
        Command::Backup(args) => read::backup(context, args),
        Command::Flash(args) => write::flash(context, args),
        Command::Switch(args) => write::switch(context, args),
        Command::Restore(args) => write::restore(context, args),
        Command::Verify(args) => read::verify(context, args),
        Command::Recover(args) => recover::run(context, args),
    }
}
