//! `usbpci config`, by offset or by setpci's names.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use usbpci::pci::{Register, Snapshot};
use usbpci::{PciDevice, PciDeviceExt, bringup};

use super::access::{self, ReadArgs};
use super::config_operands::{self, Assignment, Place, Writes, length_or_place, place};
use super::spaces::Space;
use crate::context::{Context, UsageError};
use crate::filters::Filters;
use crate::inspect::AsIs;
use crate::lspci;

/// Read or write a function's configuration space
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci config read 0 4
  usbpci config read --bare COMMAND CAP_EXP+12.w
  usbpci config write COMMAND=0400:0400       set one bit and keep the others
  usbpci config write COMMAND=6 3c.b=10,0     a second value goes to the next register
  usbpci -s 04:00 config read DEVICE_ID       of every function of that device
  usbpci -s 04:00.1 config write 0x3c 0x0b --width 1
  usbpci -s 00:00.0 config read --as-is SECONDARY_BUS

A register is a plain offset, or is written as for setpci: a name or hex offset, then +OFFSET,
a width (.b, .w or .l) and @N. In setpci's notation the values are hexadecimal too.
A masked write clears a write-1-to-clear bit only if both the value and the mask have it.
A card that has been set up is taken as it is, so a read shows what a write has left.")]
pub struct ConfigArgs {
    #[command(flatten)]
    access: AsIs,
    #[command(flatten)]
    filters: Filters,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show values or a dump, or save bytes to a file
    Read {
        /// An offset, or a register such as COMMAND or CAP_PM+4.w
        #[arg(value_parser = place)]
        register: Place,
        /// How many bytes, where 1, 2, 4 or 8 show as one value; or more registers
        #[arg(value_name = "LENGTH|REGISTER", value_parser = length_or_place)]
        more: Vec<Place>,
        /// Save the bytes to this file, or - for stdout
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Print bare hexadecimal digits, as setpci does
        #[arg(long, conflicts_with = "output")]
        bare: bool,
        /// Read a dump made with `lspci -x` instead of a device
        #[arg(short = 'F', long, value_name = "FILE")]
        file: Option<PathBuf>,
    },
    /// Write values, some bits of them, or a file
    Write {
        /// An offset or a register, or REGISTER=VALUE[:MASK][,VALUE[:MASK]...]
        register: String,
        /// The value, and the bits of it to write; or more of REGISTER=VALUE
        #[arg(value_name = "VALUE[:MASK]")]
        more: Vec<String>,
        /// The value's size in bytes: 1, 2, 4 or 8 [default: one register]
        #[arg(short, long, value_parser = access::width, conflicts_with = "input")]
        width: Option<u64>,
        /// Write this file, or - for stdin
        #[arg(short, long, value_name = "FILE", conflicts_with = "more")]
        input: Option<PathBuf>,
    },
}

const NO_MATCH: &str =
    "no function matches -s and -d; `usbpci lspci -nn` lists those that there are";

pub fn run_config(context: &Context, args: ConfigArgs) -> Result<()> {
    let ConfigArgs { access: as_is, filters, action } = args;
    let devices = || {
        if filters.is_empty() {
            return Ok(vec![as_is.open_keeping_changes(context)?]);
        }
        let mut devices = as_is.open_all_keeping_changes(context)?;
        devices.retain(|device| {
            let it = device.identity();
            filters.pass(context.args.function, it.address, (it.vendor, it.device), it.class)
        });
        ensure!(!devices.is_empty(), NO_MATCH);
        Ok(devices)
    };
    match action {
        Action::Read { register, more, output, bare, file } => {
            let places = config_operands::reads(register, more).map_err(UsageError)?;
            let spaces = match file {
                Some(path) => Vec::from_iter(
                    from_dump(context, &path, &filters)?.into_iter().map(Space::Dump),
                ),
                None => Vec::from_iter(devices()?.into_iter().map(Space::Config)),
            };
            let mut reads = Vec::new();
            for space in &spaces {
                for (place, length) in &places {
                    let (offset, length) = locate(space, place, *length)?;
                    reads.push((space, ReadArgs { offset, length, output: output.clone(), bare }));
                }
            }
            read(context, reads, places.len() > 1 || !filters.is_empty())
        }
        Action::Write { register, more, width, input } => {
            match config_operands::writes(&register, &more, width, input).map_err(UsageError)? {
                Writes::Registers(assignments) => {
                    write(context, &devices()?, &assignments, &filters)
                }
                Writes::Bytes(args) => match <[_; 1]>::try_from(devices()?) {
                    Ok([device]) => access::write(context, &Space::Config(device), args),
                    Err(_) => bail!("several functions match; name one, or write like 3c.b=10"),
                },
            }
        }
    }
}

fn from_dump(context: &Context, path: &Path, filters: &Filters) -> Result<Vec<Snapshot>> {
    if filters.is_empty() {
        return Ok(vec![lspci::one_from_dump(path, context.args.function)?]);
    }
    let mut dump = lspci::read_dump(path)?;
    dump.retain(|it| {
        filters.pass(context.args.function, it.address(), (it.vendor(), it.device()), it.class())
    });
    ensure!(!dump.is_empty(), NO_MATCH);
    Ok(dump)
}

fn locate(space: &Space, place: &Place, length: Option<u64>) -> Result<(u64, Option<u64>)> {
    Ok(match place {
        Place::Offset(offset) => (*offset, length),
        Place::Named(register) => {
            let offset = register.locate(|offset| space.config_dword(offset))?;
            (offset.into(), length.or(Some(register.width().into())))
        }
    })
}

/// With `is_list`, the JSON has one shape however many functions have matched.
fn read(context: &Context, reads: Vec<(&Space, ReadArgs)>, is_list: bool) -> Result<()> {
    let has_output = reads.iter().any(|(_, args)| args.output.is_some());
    ensure!(
        !has_output || reads.len() == 1,
        UsageError("--output takes one register of one function".into())
    );
    if !(context.args.json && is_list) || has_output {
        return reads.into_iter().try_for_each(|(space, args)| access::read(context, space, args));
    }
    let entry = |(space, args): (&Space, ReadArgs)| {
        let len = args.length.unwrap_or(space.word());
        let mut entry = access::to_json(args.offset, &access::fetch(space, args.offset, len)?);
        entry["function"] = json!(space.function());
        Ok(entry)
    };
    let registers: Vec<Value> = reads.into_iter().map(entry).collect::<Result<_>>()?;
    context.print(&json!({ "registers": registers }), "")
}

/// Finds every register before it writes the first.
fn write(
    context: &Context,
    devices: &[Box<dyn PciDevice>],
    assignments: &[Assignment],
    filters: &Filters,
) -> Result<()> {
    let mut writes = Vec::new();
    for device in devices {
        for Assignment { register, values } in assignments {
            let (first, width) =
                (register.locate(|at| device.read_config_u32(at))?, register.width());
            for (offset, &bits) in (first..).step_by(width.into()).zip(values) {
                writes.push((device, offset, Register::at(offset, width)?, bits));
            }
        }
    }
    let mut registers = Vec::new();
    for (device, offset, register, (value, mask)) in &writes {
        bringup::write_register(device.as_ref(), register, *value, *mask)?;
        let function = device.identity().address;
        registers
            .push(json!({ "function": function, "offset": offset, "length": register.width() }));
    }
    match &writes[..] {
        [(_, offset, register, _)] if filters.is_empty() => {
            access::report(context, (*offset).into(), register.width().into())
        }
        _ if context.args.json => context.print(&json!({ "registers": registers }), ""),
        _ => Ok(()),
    }
}
