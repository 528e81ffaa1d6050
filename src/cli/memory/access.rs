//! `read` and `write`, the same for every space.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use pretty_hex::{HexConfig, config_hex};
use serde_json::{Value, json};

use super::spaces::Space;
use crate::context::{Context, UsageError, number};
use crate::files::{self, Input, Output};
use crate::output;

#[derive(clap::Args)]
pub struct ReadArgs {
    /// Where to start
    #[arg(value_parser = number::<u64>)]
    pub offset: u64,
    /// How many bytes; 1, 2, 4 or 8 show as one little-endian value [default: one register]
    #[arg(value_parser = number::<u64>)]
    pub length: Option<u64>,
    /// Save the bytes to this file, or - for stdout
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Print bare hexadecimal digits: a value without 0x, or longer data in order
    #[arg(long, conflicts_with = "output")]
    pub bare: bool,
}

#[derive(clap::Args)]
pub struct WriteArgs {
    /// Where to start
    #[arg(value_parser = number::<u64>)]
    pub offset: u64,
    /// The value, stored little-endian
    #[arg(value_parser = number::<u64>, required_unless_present = "input")]
    pub value: Option<u64>,
    /// The value's size in bytes: 1, 2, 4 or 8 [default: one register]
    #[arg(short, long, value_parser = width, conflicts_with = "input")]
    pub width: Option<u64>,
    /// Write this file, or - for stdin
    #[arg(short, long, value_name = "FILE", conflicts_with = "value")]
    pub input: Option<PathBuf>,
}

fn is_word(len: u64) -> bool {
    matches!(len, 1 | 2 | 4 | 8)
}

pub fn width(text: &str) -> Result<u64, String> {
    number(text).ok().filter(|&len| is_word(len)).ok_or_else(|| "use 1, 2, 4 or 8".into())
}

/// Reads `VALUE[:MASK]`.
pub fn masked<T>(
    text: &str,
    number: fn(&str) -> Result<T, String>,
) -> Result<(T, Option<T>), String> {
    match text.split_once(':') {
        Some((value, mask)) => Ok((number(value)?, Some(number(mask)?))),
        None => Ok((number(text)?, None)),
    }
}

pub fn read(context: &Context, space: &Space, args: ReadArgs) -> Result<()> {
    let (offset, len) = (args.offset, args.length.unwrap_or(space.word()));
    space.check(offset, len)?;
    if let Some(path) = args.output {
        let mut file = Output::create(&path)?;
        files::in_pieces(len, |position, piece| {
            space.read(offset + position, piece)?;
            file.append(piece)
        })?;
        file.finish()?;
        return if path.as_os_str() == "-" { Ok(()) } else { report(context, offset, len) };
    }
    if !context.args.json && !is_word(len) {
        return files::in_pieces(len, |position, piece| {
            space.read(offset + position, piece)?;
            let display_offset = (offset + position) as usize;
            let format = HexConfig { title: false, display_offset, ..HexConfig::default() };
            output::line(if args.bare { hex::encode(piece) } else { config_hex(&piece, format) })
        });
    }
    if len > files::PIECE {
        return stream_json(space, offset, len);
    }
    let mut data = fetch(space, offset, len)?;
    let json = to_json(offset, &data);
    data.reverse();
    context.print(&json, format_args!("{}{}", if args.bare { "" } else { "0x" }, hex::encode(data)))
}

pub fn fetch(space: &Space, offset: u64, len: u64) -> Result<Vec<u8>> {
    space.check(offset, len)?;
    let mut data = vec![0; len as usize];
    space.read(offset, &mut data)?;
    Ok(data)
}

pub fn to_json(offset: u64, data: &[u8]) -> Value {
    let len = data.len() as u64;
    let value =
        is_word(len).then(|| data.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte)));
    json!({ "offset": offset, "length": len, "data": hex::encode(data), "value": value })
}

/// Prints the JSON of a long read piece by piece. If a later piece fails, the object ends with
/// the length that was read, and the error follows it.
fn stream_json(space: &Space, offset: u64, len: u64) -> Result<()> {
    let mut stdout = Output::create(Path::new("-"))?;
    let mut done = 0;
    let outcome = files::in_pieces(len, |position, piece| {
        space.read(offset + position, piece)?;
        if position == 0 {
            stdout.append(b"{\n  \"data\": \"")?;
        }
        let mut digits = vec![0; 2 * piece.len()];
        hex::encode_to_slice(&piece, &mut digits)?;
        stdout.append(&digits)?;
        done += piece.len();
        Ok(())
    });
    let end =
        format!("\",\n  \"length\": {done},\n  \"offset\": {offset},\n  \"value\": null\n}}\n");
    let ended = if done > 0 { stdout.append(end.as_bytes()) } else { Ok(()) };
    outcome.and(ended).and(stdout.finish())
}

pub fn write(context: &Context, space: &Space, args: WriteArgs) -> Result<()> {
    let WriteArgs { offset, value, width, input } = args;
    let len = if let Some(path) = input {
        let input = Input::open(&path, space.size(), space)?;
        let len = input.len;
        space.check(offset, len)?;
        input.for_each_piece(|position, piece| Ok(space.write(offset + position, piece)?))?;
        len
    } else {
        let (value, len) = (value.unwrap_or(0), width.unwrap_or(space.word()));
        if value.checked_shr(8 * len as u32).is_some_and(|excess| excess != 0) {
            bail!(UsageError(format!(
                "{value:#x} does not fit in {} bits; give a larger --width",
                8 * len
            )));
        }
        space.check(offset, len)?;
        space.write(offset, &value.to_le_bytes()[..len as usize])?;
        len
    };
    space.flush()?;
    report(context, offset, len)
}

/// Success is silent, except for scripts that ask for JSON.
pub fn report(context: &Context, offset: u64, len: u64) -> Result<()> {
    if context.args.json {
        output::line(json!({ "offset": offset, "length": len }))
    } else {
        Ok(())
    }
}
