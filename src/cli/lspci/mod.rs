//! `usbpci lspci`

mod details;
mod entry;
mod tree;

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use entry::{EXTENDED_SIZE, Entry, HEADER_SIZE, STANDARD_SIZE};
use serde_json::Value;
use usbpci::asm24::Bridge;
pub use usbpci::pci::names;
use usbpci::pci::{self, Address, Layout, Snapshot};
use usbpci::text::printable;

use crate::context::Context;
use crate::output;

const EXAMPLES: &str = "\
With -v it decodes BARs, windows and capabilities; -s picks one function.

Examples:
  usbpci lspci -tv
  usbpci -d sim:rtx3090 lspci -v -s 02:00.0
  usbpci lspci -xxxx > card.txt      a dump that `lspci -F` loads
  usbpci lspci -v -F card.txt";

/// List the functions on the card and in the bridge, as pciutils does
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Draw the buses as a tree
    #[arg(short, long)]
    tree: bool,
    /// Show config space in hex: -x its header, -xxx 256 bytes, -xxxx all 4 KiB
    #[arg(short = 'x', action = clap::ArgAction::Count)]
    hex: u8,
    /// Read a dump made with -x, by this tool or pciutils, instead of a device
    #[arg(short = 'F', long, value_name = "FILE")]
    file: Option<PathBuf>,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let hex_size = match args.hex {
        _ if args.tree || context.args.json => 0,
        0 => 0,
        1 | 2 => HEADER_SIZE,
        3 => STANDARD_SIZE,
        _ => EXTENDED_SIZE,
    };
    let wanted = context.args.function;
    let entries = match &args.file {
        Some(path) => from_dump(path, wanted, args.tree)?,
        None if context.target()?.is_bridge() => {
            let bridge = context.bridge()?;
            from_bridge(&bridge, &bridge.up()?, wanted, args.tree, hex_size)?
        }
        None => {
            let device = match context.target()?.native() {
                Some((address, _)) => usbpci::native::inspect(address)?,
                None => context.device()?,
            };
            vec![Entry::from_device(device, hex_size)?]
        }
    };
    let is_verbose = context.args.verbose > 0;
    if context.args.json {
        context.print(&entry::json(&entries)?, "")
    } else if args.tree {
        tree::draw(&entries, is_verbose).into_iter().try_for_each(output::line)
    } else {
        list(&entries, is_verbose, hex_size)
    }
}

/// Every function of a card that is up, as `--json` prints it.
pub fn json(bridge: &Bridge, layout: &Layout) -> Result<Value> {
    Ok(entry::json(&from_bridge(bridge, layout, None, false, 0)?)?)
}

fn from_dump(path: &Path, wanted: Option<Address>, with_path: bool) -> Result<Vec<Entry>> {
    let read = || anyhow::Ok(pci::read_dump(BufReader::new(File::open(path)?))?);
    let dump = read().with_context(|| printable(&path.to_string_lossy()))?;
    let position = |config: &Snapshot| (config.address(), config.forwarding());
    Ok(select(dump, position, wanted, with_path)?.into_iter().map(Entry::from_dump).collect())
}

fn from_bridge(
    bridge: &Bridge,
    layout: &Layout,
    wanted: Option<Address>,
    with_path: bool,
    hex_size: usize,
) -> Result<Vec<Entry>> {
    let position = |function: &pci::Function| (function.address, function.bridge.clone());
    select(layout.functions().to_vec(), position, wanted, with_path)?
        .iter()
        .map(|function| Ok(Entry::from_device(bridge.device(Some(function.address))?, hex_size)?))
        .collect()
}

/// Keeps the function that `-s` names, if any, and for a tree the bridges on the way to it.
fn select<T>(
    mut functions: Vec<T>,
    position: impl Fn(&T) -> (Address, Option<pci::Forwarding>),
    wanted: Option<Address>,
    with_path: bool,
) -> Result<Vec<T>> {
    let Some(wanted) = wanted else { return Ok(functions) };
    let in_domain = |at: Address| wanted.domain.is_none_or(|d| d == at.domain.unwrap_or(0));
    let is_wanted =
        |at: Address| in_domain(at) && Address { domain: wanted.domain, ..at } == wanted;
    if !functions.iter().any(|function| is_wanted(position(function).0)) {
        bail!("there is no function {wanted}; leave out -s to list those that there are");
    }
    functions.retain(|function| {
        let (at, bridge) = position(function);
        let buses = bridge.filter(|bridge| bridge.secondary > at.bus);
        let is_above = buses.is_some_and(|b| (b.secondary..=b.subordinate).contains(&wanted.bus));
        is_wanted(at) || with_path && in_domain(at) && is_above
    });
    Ok(functions)
}

fn list(entries: &[Entry], is_verbose: bool, hex_size: usize) -> Result<()> {
    let has_domains = entries.iter().any(|entry| entry.address().domain.unwrap_or(0) != 0);
    for entry in entries {
        let (at, config) = (entry.address(), &entry.config);
        let at = Address { domain: at.domain.filter(|_| has_domains), ..at };
        let class = names::class(config.class());
        let name = names::device(config.vendor(), config.device());
        let revision = match config.revision() {
            0 => String::new(),
            revision => format!(" (rev {revision:02x})"),
        };
        output::line(format_args!("{at} {class}: {name}{revision}"))?;
        if is_verbose {
            for line in details::lines(entry)? {
                output::line(format_args!("\t{line}"))?;
            }
        }
        if is_verbose || hex_size > 0 {
            let shown = &config.bytes()[..hex_size.min(config.bytes().len())];
            output::line(Snapshot::new(at, shown.to_vec()).hex_lines())?;
        }
    }
    Ok(())
}
