//! `usbpci nvme admin`

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use pretty_hex::{HexConfig, config_hex};
use serde_json::json;
use usbpci::nvme::{AdminCommand, Drive, DriveInfo};

use crate::context::{Context, UsageError, number, seconds};
use crate::files::{Input, Output, PIECE};

#[derive(clap::Args)]
pub struct Args {
    /// The command's opcode, such as 0x06 for Identify
    #[arg(value_parser = number::<u8>)]
    opcode: u8,
    /// Command dword 10
    #[arg(long, default_value = "0", value_name = "N", value_parser = number::<u32>)]
    cdw10: u32,
    /// Command dword 11
    #[arg(long, default_value = "0", value_name = "N", value_parser = number::<u32>)]
    cdw11: u32,
    /// Command dword 12
    #[arg(long, default_value = "0", value_name = "N", value_parser = number::<u32>)]
    cdw12: u32,
    /// Command dword 13
    #[arg(long, default_value = "0", value_name = "N", value_parser = number::<u32>)]
    cdw13: u32,
    /// Command dword 14
    #[arg(long, default_value = "0", value_name = "N", value_parser = number::<u32>)]
    cdw14: u32,
    /// Command dword 15
    #[arg(long, default_value = "0", value_name = "N", value_parser = number::<u32>)]
    cdw15: u32,
    /// How many bytes the command returns, up to 128KiB
    #[arg(long, value_parser = number::<u64>)]
    length: Option<u64>,
    /// Save those bytes to this file, or - for stdout
    #[arg(short, long, value_name = "FILE", requires = "length")]
    output: Option<PathBuf>,
    /// Send this file with the command, or - for stdin
    #[arg(short, long, value_name = "FILE", conflicts_with = "length")]
    input: Option<PathBuf>,
    /// How long the command may take [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Do not ask before a command that may change the drive
    #[arg(short, long)]
    yes: bool,
}

pub fn run(context: &Context, drive: &mut Drive, namespace: u32, args: Args) -> Result<()> {
    let mut command = AdminCommand::new(args.opcode);
    command.namespace = namespace;
    command.dwords = [args.cdw10, args.cdw11, args.cdw12, args.cdw13, args.cdw14, args.cdw15];
    command.timeout = args.timeout.unwrap_or(command.timeout);
    let mut data = data_for(&command, &args)?;
    let file = args.output.as_deref().map(Output::create).transpose()?;

    let (DriveInfo { model, serial, .. }, opcode) = (drive.info(), args.opcode);
    let question =
        format!("Command {opcode:#04x} may change or erase {model} ({serial}). Send it?");
    context.confirm(&question, args.yes || command.is_query())?;
    let result = drive.admin(&command, &mut data)?;

    let (mut json, mut text) = (json!({ "result": result }), format!("Result {result:#010x}"));
    if let Some(mut file) = file {
        file.append(&data)?;
        file.finish()?;
    } else if args.length.is_some() {
        json["data"] = hex::encode(&data).into();
        text +=
            &format!("\n{}", config_hex(&data, HexConfig { title: false, ..HexConfig::default() }));
    }
    if args.output.is_some_and(|path| path.as_os_str() == "-") {
        Ok(())
    } else {
        context.print(&json, text)
    }
}

/// What the command sends, or room for what it returns.
fn data_for(command: &AdminCommand, args: &Args) -> Result<Vec<u8>> {
    let misuse = |text: &str| UsageError(format!("command {:#04x} {text}", command.opcode));
    let Some(path) = &args.input else {
        let len = args.length.unwrap_or(0);
        ensure!(len == 0 || command.returns_data(), misuse("returns no data; leave out --length"));
        ensure!(len <= PIECE, misuse("cannot return that much; the most is 128KiB"));
        return Ok(vec![0; len as usize]);
    };
    ensure!(command.sends_data(), misuse("takes no data; leave out --input"));
    let input = Input::open(path, PIECE, "what a command can hold")?;
    ensure!(input.len <= PIECE, misuse("cannot take that much; the most is 128KiB"));
    let mut data = Vec::new();
    input.for_each_piece(|_, piece| {
        data.extend_from_slice(piece);
        Ok(())
    })?;
    Ok(data)
}
