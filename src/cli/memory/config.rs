//! `usbpci config`, by offset or by setpci's names.

use std::path::PathBuf;

use anyhow::{Result, bail};
use usbpci::pci::Register;
use usbpci::{PciDeviceExt, bringup};

use super::access::{self, ReadArgs, WriteArgs};
use super::spaces::Space;
use crate::context::{Context, UsageError, number};
use crate::inspect::AsIs;
use crate::lspci;

/// Read or write a function's configuration space
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci config read 0 4
  usbpci config read CAP_EXP+12.w
  usbpci config write COMMAND=0400:0400       set one bit and keep the others
  usbpci -s 04:00.1 config write 0x3c 0x0b --width 1
  usbpci -s 00:00.0 config read --as-is SECONDARY_BUS

A register is a plain offset, or is written as for setpci: a name or hex offset, then +OFFSET,
a width (.b, .w or .l) and @N. In setpci's notation the values are hexadecimal too.
A masked write clears a write-1-to-clear bit only if both the value and the mask have it.")]
pub struct ConfigArgs {
    #[command(flatten)]
    access: AsIs,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show a value or a dump, or save bytes to a file
    Read {
        /// An offset, or a register such as COMMAND or CAP_PM+4.w
        #[arg(value_parser = place)]
        register: Place,
        /// How many bytes; 1, 2, 4 or 8 show as one little-endian value [default: one register]
        #[arg(value_parser = number::<u64>)]
        length: Option<u64>,
        /// Save the bytes to this file, or - for stdout
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Read a dump made with `lspci -x` instead of a device
        #[arg(short = 'F', long, value_name = "FILE")]
        file: Option<PathBuf>,
    },
    /// Write a value, some bits of one, or a file
    Write {
        /// An offset or a register, or REGISTER=VALUE[:MASK]
        register: String,
        /// The value, and the bits of it to write
        #[arg(value_name = "VALUE[:MASK]")]
        value: Option<String>,
        /// The value's size in bytes: 1, 2, 4 or 8 [default: one register]
        #[arg(short, long, value_parser = access::width, conflicts_with = "input")]
        width: Option<u64>,
        /// Write this file, or - for stdin
        #[arg(short, long, value_name = "FILE", conflicts_with = "value")]
        input: Option<PathBuf>,
    },
}

#[derive(Clone)]
enum Place {
    Offset(u64),
    Named(Register),
}

fn place(text: &str) -> Result<Place, String> {
    match number(text) {
        Ok(offset) => Ok(Place::Offset(offset)),
        // 3c as hexadecimal, beside 10 as decimal, would be a trap.
        Err(_) if text.trim().chars().all(|c| c.is_ascii_hexdigit()) => {
            Err("write a hexadecimal offset like 0x3c, or with its width, like 3c.b".into())
        }
        Err(_) => text.parse().map(Place::Named).map_err(|error| error.to_string()),
    }
}

/// What `config write` is to do.
enum Write {
    Bytes(WriteArgs),
    Bits { register: Register, value: u32, mask: u32 },
}

pub fn run_config(context: &Context, args: ConfigArgs) -> Result<()> {
    match args.action {
        Action::Read { register, length, output, file } => {
            let space = match file {
                Some(path) => Space::Dump(lspci::one_from_dump(&path, context.args.function)?),
                None => Space::Config(args.access.open(context)?),
            };
            let (offset, length) = match register {
                Place::Offset(offset) => (offset, length),
                Place::Named(register) => {
                    let offset = register.locate(|offset| space.config_dword(offset))?;
                    (offset.into(), length.or(Some(register.width().into())))
                }
            };
            access::read(context, &space, ReadArgs { offset, length, output })
        }
        Action::Write { register, value, width, input } => {
            let write =
                parse_write(&register, value.as_deref(), width, input).map_err(UsageError)?;
            let device = args.access.open(context)?;
            match write {
                Write::Bytes(args) => access::write(context, &Space::Config(device), args),
                Write::Bits { register, value, mask } => {
                    let offset = register.locate(|offset| device.read_config_u32(offset))?;
                    if let Err(error) = bringup::write_register(&*device, &register, value, mask) {
                        match error.layer() {
                            usbpci::Layer::Input => bail!(UsageError(error.to_string())),
                            _ => bail!(error),
                        }
                    }
                    access::report(context, offset.into(), register.width().into())
                }
            }
        }
    }
}

fn parse_write(
    register: &str,
    value: Option<&str>,
    width: Option<u64>,
    input: Option<PathBuf>,
) -> Result<Write, String> {
    let (place, value) = match (register.split_once('='), value) {
        (None, value) => (place(register)?, value),
        (Some((name, value)), None) if input.is_none() => match place(name)? {
            Place::Offset(_) => return Err(format!("{name} needs a width: .b, .w or .l")),
            named => (named, Some(value)),
        },
        _ => return Err("write one value at a time".into()),
    };
    let (register, (value, mask)) = match (place, value) {
        (Place::Offset(offset), None) if input.is_some() => {
            return Ok(Write::Bytes(WriteArgs { offset, value: None, width, input }));
        }
        (Place::Named(_), None) if input.is_some() => {
            return Err("a file needs a plain offset".into());
        }
        (_, None) => return Err("give a VALUE, or a file with --input".into()),
        (Place::Offset(offset), Some(value)) if !value.contains(':') => {
            return Ok(Write::Bytes(WriteArgs {
                offset,
                value: Some(number(value)?),
                width,
                input,
            }));
        }
        (Place::Offset(offset), Some(value)) => {
            let offset = offset.try_into().unwrap_or(u16::MAX);
            (Register::at(offset, width.unwrap_or(4) as u8), access::masked(value, number)?)
        }
        (Place::Named(register), Some(value)) => {
            let width = width.map_or(register.width(), |width| width as u8);
            (register.with_width(width), access::masked(value, hexadecimal)?)
        }
    };
    let register = register.map_err(|error| error.to_string())?;
    Ok(Write::Bits { register, value, mask: mask.unwrap_or(u32::MAX) })
}

fn hexadecimal(text: &str) -> Result<u32, String> {
    let digits = text.trim().to_ascii_lowercase();
    u32::from_str_radix(digits.strip_prefix("0x").unwrap_or(&digits), 16)
        .map_err(|_| format!("{text:?} is not a hexadecimal value of up to 32 bits"))
}
