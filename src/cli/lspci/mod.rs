//! `usbpci lspci`

mod details;
mod entry;
mod machine;
mod tree;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use entry::{EXTENDED_SIZE, Entry, STANDARD_SIZE, device_label, label};
use serde_json::Value;
use usbpci::PciDevice;
use usbpci::asm24::Bridge;
use usbpci::pci::{self, Address, Layout, SlotFilter, Snapshot, names};
use usbpci::text::printable;

use crate::context::Context;
use crate::filters::Filters;
use crate::inspect::{self, AsIs};
use crate::output;

/// The uses of `-v` that ask for decoding, as in pciutils, and not for a log.
pub const DECODING_LEVELS: u8 = 3;

const EXAMPLES: &str = "\
-v sums up BARs, windows and capabilities; -vv and -vvv decode every field, as pciutils does.
Here -s also takes part of an address, and -d a filter of IDs.

Examples:
  usbpci lspci -tv
  usbpci lspci -nn -d ::0300
  usbpci -d sim:rtx3090 lspci -vvv -s 02:00.0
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
    /// Show IDs instead of names; -nn shows both
    #[arg(short, action = clap::ArgAction::Count)]
    numeric: u8,
    /// Show the subsystem, and the kernel driver of a card in this machine
    #[arg(short)]
    kernel: bool,
    /// Always show the domain
    #[arg(short = 'D')]
    domains: bool,
    /// Show bus addresses, which is all that this tool ever shows
    #[arg(short, hide = true)]
    bus_centric: bool,
    /// Print for programs to read, as pciutils' -mm does; with -v, one field a line
    #[arg(short, action = clap::ArgAction::Count)]
    machine: u8,
    #[command(flatten)]
    filters: Filters,
    /// Read a dump made with -x, by this tool or pciutils, instead of a device
    #[arg(short = 'F', long, value_name = "FILE")]
    file: Option<PathBuf>,
    #[command(flatten)]
    access: AsIs,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let hex_size = match args.hex {
        _ if args.tree || context.args.json => 0,
        0 => 0,
        1 | 2 => inspect::HEADER_SIZE,
        3 => STANDARD_SIZE,
        _ => EXTENDED_SIZE,
    };
    let mut entries = select(load(context, &args)?, context.args.function, &args)?;
    entries.iter_mut().try_for_each(|entry| entry.extend(hex_size))?;
    let verbosity = context.args.verbose;
    if context.args.json {
        context.print(&entry::json(&entries, verbosity > 1)?, "")
    } else if args.tree {
        tree::draw(&entries, (verbosity > 0).then_some(args.numeric))
            .into_iter()
            .try_for_each(output::line)
    } else {
        list(&entries, &args, verbosity, hex_size)
    }
}

/// Every function of a card that is up, as `--json` prints it.
pub fn json(bridge: &Bridge, layout: &Layout) -> Result<Value> {
    Ok(entry::json(&from_devices(inspect::devices(bridge, layout)?)?, false)?)
}

/// The function of a dump that `wanted` names, or its only one.
pub fn one_from_dump(path: &Path, wanted: Option<Address>) -> Result<Snapshot> {
    let mut dump = read_dump(path)?;
    let known: Vec<_> = dump.iter().take(16).map(|config| config.address().to_string()).collect();
    dump.retain(|config| wanted.is_none_or(|at| SlotFilter::from(at).matches(config.address())));
    match &dump[..] {
        [] => bail!("the dump has no such function; choose one of {}", known.join(", ")),
        [first, .., last] if first.address() != last.address() => {
            bail!("the dump has several functions; choose with -s among {}", known.join(", "))
        }
        [.., latest] => Ok(latest.clone()),
    }
}

pub fn read_dump(path: &Path) -> Result<Vec<Snapshot>> {
    let read = || anyhow::Ok(pci::read_dump(BufReader::new(File::open(path)?))?);
    read().with_context(|| printable(&path.to_string_lossy()))
}

fn load(context: &Context, args: &Args) -> Result<Vec<Entry>> {
    if let Some(path) = &args.file {
        // A mistyped filter must not pass for a selector that is not needed.
        if context.args.device != std::env::var("USBPCI_DEVICE").ok() {
            context.target()?;
        }
        return Ok(read_dump(path)?.into_iter().map(Entry::from_dump).collect());
    }
    from_devices(args.access.look_at_all(context)?)
}

fn from_devices(devices: Vec<Box<dyn PciDevice>>) -> Result<Vec<Entry>> {
    Ok(devices.into_iter().map(Entry::from_device).collect::<Result<_, _>>()?)
}

/// Keeps the functions that the filters pass, and for a tree the bridges on the way to them.
fn select(mut entries: Vec<Entry>, named: Option<Address>, args: &Args) -> Result<Vec<Entry>> {
    let is_named =
        |entry: &Entry| named.is_none_or(|at| SlotFilter::from(at).matches(entry.address()));
    if let Some(named) = named.filter(|_| !entries.iter().any(is_named)) {
        bail!("there is no function {named}; leave out -s to list those that there are");
    }
    let is_wanted = |entry: &Entry| {
        let config = &entry.config;
        args.filters.pass(
            named,
            entry.address(),
            (config.vendor(), config.device()),
            config.class(),
        )
    };
    let place = |entry: &Entry| (entry.address().domain, entry.address().bus);
    let buses: BTreeSet<_> = entries.iter().filter(|entry| is_wanted(entry)).map(place).collect();
    entries.retain(|entry| {
        let (domain, bus) = place(entry);
        let leads_to_one = |bridge: pci::Forwarding| {
            (bridge.secondary..=bridge.subordinate)
                .any(|below| below > bus && buses.contains(&(domain, below)))
        };
        is_wanted(entry) || args.tree && entry.config.forwarding().is_some_and(leads_to_one)
    });
    Ok(entries)
}

fn list(entries: &[Entry], args: &Args, verbosity: u8, hex_size: usize) -> Result<()> {
    let needs_domain = |entry: &Entry| entry.address().domain.unwrap_or(0) != 0;
    // As in pciutils, the lines for people all have a domain if one needs it.
    let has_domains = args.domains || args.machine == 0 && entries.iter().any(needs_domain);
    for entry in entries {
        let (at, config) = (entry.address(), &entry.config);
        let domain = (has_domains || needs_domain(entry)).then(|| at.domain.unwrap_or(0));
        let at = Address { domain, ..at };
        let driver = if args.kernel { entry.kernel_driver()? } else { None };
        let fields = || machine::Fields::of(entry, at, args.numeric);
        output::line(match (args.machine, verbosity) {
            (0, _) => for_people(entry, at, args, verbosity, driver)?,
            (_, 0) => fields()?.line(),
            (1, _) => fields()?.record("Device", driver),
            _ => fields()?.record("Slot", driver),
        })?;
        if verbosity > 0 || hex_size > 0 {
            let shown = &config.bytes()[..hex_size.min(config.bytes().len())];
            output::line(Snapshot::new(at, shown.to_vec()).hex_lines())?;
        }
    }
    Ok(())
}

fn for_people(
    entry: &Entry,
    at: Address,
    args: &Args,
    verbosity: u8,
    driver: Option<String>,
) -> Result<String> {
    let (config, class) = (&entry.config, entry.config.class());
    let class = label(args.numeric, || names::class(class), format!("{:04x}", class >> 8));
    let revision = match config.revision() {
        0 => String::new(),
        revision => format!(" (rev {revision:02x})"),
    };
    let mut lines = vec![format!("{at} {class}: {}{revision}", device_label(config, args.numeric))];
    match verbosity {
        0 if args.kernel => {
            lines.extend(details::subsystem(config).map(|ids| format!("\tSubsystem: {ids}")))
        }
        0 => {}
        1 => lines.push(format!("\t{}", details::lines(entry)?.join("\n\t"))),
        _ => lines.push(entry.describe()?.to_string()),
    }
    lines.extend(driver.map(|driver| format!("\tKernel driver in use: {driver}")));
    Ok(lines.join("\n"))
}
