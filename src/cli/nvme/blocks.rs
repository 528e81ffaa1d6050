//! `usbpci nvme read` and `write`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde_json::json;
use usbpci::nvme::{Disk, DiskInfo};

use crate::context::{Context, number};
use crate::files::{self, Input, Output};
use crate::{ctrl_c, output};

#[derive(clap::Args)]
pub struct ReadArgs {
    /// The first block
    #[arg(long, default_value = "0", value_parser = number::<u64>)]
    lba: u64,
    /// How many blocks [default: to the end of the disk]
    #[arg(long, value_parser = number::<u64>)]
    blocks: Option<u64>,
    /// The file to create, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

#[derive(clap::Args)]
pub struct WriteArgs {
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
}

pub fn read(context: &Context, disk: &mut Disk, args: ReadArgs) -> Result<()> {
    let ReadArgs { lba, blocks, output: path } = args;
    let block_size = disk.info().block_size as u64;
    let blocks = blocks.unwrap_or(disk.info().blocks.saturating_sub(lba).max(1));
    let len = blocks.min(u64::MAX / block_size) * block_size;
    disk.check_range(lba, len)?;
    let mut file = Output::create(&path)?;
    // A stream has what was read already, and a write to it must not be deaf to Ctrl-C.
    if !file.is_stream() {
        ctrl_c::catch()?;
    }
    let mut copied = 0;
    let outcome = files::in_pieces(len, |position, piece| {
        let read = || disk.read_until_error(lba + position / block_size, piece);
        let (good, outcome) = usbpci::interruptible(ctrl_c::was_pressed, read);
        file.append(&piece[..good])?;
        copied += good as u64;
        Ok(outcome?)
    });
    if outcome.is_ok() {
        file.finish()?;
    } else if copied == 0 {
        return outcome;
    } else if let Some(kept) = file.keep_part(copied)? {
        let (last, kept) = (lba + copied / block_size - 1, kept.display());
        output::note(format_args!("{kept} has blocks {lba} to {last}; --lba can start further on"));
    }
    if path.as_os_str() != "-" {
        report(context, lba, copied, block_size)?;
    }
    outcome
}

pub fn write(context: &Context, disk: &mut Disk, args: WriteArgs) -> Result<()> {
    let WriteArgs { lba, blocks, input, yes } = args;
    let DiskInfo { model, serial, namespace, namespaces, blocks: size, block_size, .. } =
        disk.info();
    let block_size = *block_size as u64;
    let input = Input::open(&input, size.saturating_mul(block_size), "the disk")?;
    let (len, count) = (input.len, input.len / block_size);
    disk.check_range(lba, len)?;
    ensure!(
        blocks.is_none_or(|blocks| blocks == count),
        "input: the file holds {count} blocks; correct or leave out --blocks"
    );
    let part = if namespaces.len() > 1 { &format!("namespace {namespace} of ") } else { "" };
    let last = lba + count - 1;
    context
        .confirm(&format!("Overwrite blocks {lba} to {last} of {part}{model} ({serial})?"), yes)?;
    input.for_each_piece(|position, piece| Ok(disk.write(lba + position / block_size, piece)?))?;
    disk.flush()?;
    report(context, lba, len, block_size)
}

/// Success is silent, except for scripts that ask for JSON.
fn report(context: &Context, lba: u64, len: u64, block_size: u64) -> Result<()> {
    match context.args.json {
        true => output::line(json!({ "lba": lba, "blocks": len / block_size, "bytes": len })),
        false => Ok(()),
    }
}
