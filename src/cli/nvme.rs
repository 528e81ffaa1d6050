//! `usbpci nvme`

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use usbpci::nvme::{Disk, DiskInfo};
use usbpci::text::Size;

use crate::context::{Context, number};
use crate::files::{self, Input, Output};
use crate::output;

/// Identify, read or write an NVMe drive by DMA
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci nvme identify
  usbpci nvme read --lba 0 --blocks 2048 -o first-mebibyte.bin
  usbpci -d sim:qemu-nvme,disk=disk.img nvme write -i new.img --yes")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Complete commands by MSI-X, not by polling; on a dock, run `usbpci selftest` first
    #[arg(long, global = true)]
    interrupts: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the model and the size
    Identify,
    /// Copy blocks to a file
    Read {
        /// The first block
        #[arg(long, default_value = "0", value_parser = number::<u64>)]
        lba: u64,
        /// How many blocks [default: to the end of the disk]
        #[arg(long, value_parser = number::<u64>)]
        blocks: Option<u64>,
        /// The file to create, or - for stdout
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Copy a file of whole blocks to the disk
    Write {
        /// The first block
        #[arg(long, default_value = "0", value_parser = number::<u64>)]
        lba: u64,
        /// How many blocks, as a check of the file's size
        #[arg(long, value_parser = number::<u64>)]
        blocks: Option<u64>,
        /// The file to read, or - for stdin
        #[arg(short, long, value_name = "FILE")]
        input: PathBuf,
        /// Do not ask before overwriting
        #[arg(short, long)]
        yes: bool,
    },
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let is_simulated = context.target()?.is_simulated();
    let mut disk = open(context, args.interrupts)?.inspect_err(|error| {
        if is_simulated && error.layer() == usbpci::Layer::Nvme {
            output::note("The simulated card with a working drive is qemu-nvme,disk=FILE.");
        }
    })?;
    let info = disk.info().clone();
    let block_size = info.block_size as u64;
    let report = |lba: u64, len: u64| match context.args.json {
        true => output::line(json!({ "lba": lba, "blocks": len / block_size, "bytes": len })),
        false => Ok(()),
    };
    match args.action {
        Action::Identify => identify(context, &info),
        Action::Read { lba, blocks, output } => {
            let len =
                blocks.unwrap_or(info.blocks.saturating_sub(lba).max(1)).saturating_mul(block_size);
            disk.check_range(lba, len - len % block_size)?;
            let mut file = Output::create(&output)?;
            files::in_pieces(len, |position, piece| {
                disk.read(lba + position / block_size, piece)?;
                file.append(piece)
            })?;
            file.finish()?;
            if output.as_os_str() == "-" { Ok(()) } else { report(lba, len) }
        }
        Action::Write { lba, blocks, input, yes } => {
            let input = Input::open(&input, info.blocks.saturating_mul(block_size))?;
            let (len, count) = (input.len, input.len / block_size);
            disk.check_range(lba, len)?;
            anyhow::ensure!(
                blocks.is_none_or(|blocks| blocks == count),
                "input: the file holds {count} blocks; correct or leave out --blocks"
            );
            let DiskInfo { model, serial, .. } = &info;
            let last = lba + count - 1;
            context.confirm(
                &format!("Overwrite blocks {lba} to {last} of {model} ({serial})?"),
                yes,
            )?;
            input.for_each_piece(|position, piece| {
                Ok(disk.write(lba + position / block_size, piece)?)
            })?;
            disk.flush()?;
            report(lba, len)
        }
    }
}

fn open(context: &Context, interrupts: bool) -> Result<usbpci::Result<Disk>> {
    if !interrupts {
        return Ok(Disk::open(&*context.device()?));
    }
    let mut target = context.target()?.clone();
    target.options.interrupts = true;
    Ok(Disk::open_with_interrupts(&*target.device()?))
}

fn identify(context: &Context, info: &DiskInfo) -> Result<()> {
    let DiskInfo { model, serial, firmware, namespace, blocks, block_size, .. } = info;
    let size = blocks.saturating_mul(*block_size as u64);
    let json = json!({
        "model": model, "serial": serial, "firmware": firmware,
        "namespace": namespace, "blocks": blocks, "block_size": block_size, "size": size,
    });
    let text = format!(
        "Model      {model}\nSerial     {serial}\nFirmware   {firmware}\n\
         Namespace  {namespace}: {blocks} blocks of {block_size} bytes, {}",
        Size(size)
    );
    context.print(&json, text)
}
