//! `usbpci up`

use anyhow::Result;
use usbpci::asm24::Bridge;
use usbpci::pci::{Function, Layout, LinkSpeed, names};
use usbpci::text::Size;

use crate::context::{Context, number};
use crate::{link, lspci, output};

/// Power the slot, train the link, number the buses and place the BARs
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  usbpci up\n  usbpci up --max-speed 1 --bar-size 1=256MiB\n  usbpci -d sim:rx7900xtx up --json"
)]
pub struct Args {
    /// Start afresh even if the card is up already; this disturbs a running card
    #[arg(long)]
    force: bool,
    /// Hold the slot's link to this generation at most
    #[arg(long, value_name = "GEN", value_parser = link::generation)]
    max_speed: Option<LinkSpeed>,
    /// Leave resizable BARs at the size that they have, instead of growing video memory
    #[arg(long)]
    keep_bar_sizes: bool,
    /// Give this size to a resizable BAR of the main function, or of the one that -s names
    #[arg(long, value_name = "BAR=SIZE", value_parser = bar_size)]
    bar_size: Vec<(u8, u64)>,
}

fn bar_size(text: &str) -> Result<(u8, u64), String> {
    let (index, size) = text.split_once('=').ok_or("write it like 0=256MiB")?;
    Ok((number(index)?, number(size)?))
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let bridge = open(context, &args)?;
    let mut layout = if args.force { bridge.up_afresh()? } else { bridge.up()? };
    for (index, size) in args.bar_size {
        bridge.device(context.args.function)?.resize_bar(index, size)?;
        layout = bridge.up()?;
    }
    if context.args.json {
        return context.print(&lspci::json(&bridge, &layout)?, "");
    }
    print_bus(&layout, 0, "")
}

fn open(context: &Context, args: &Args) -> Result<Bridge> {
    context.claim(false, |transport, options| {
        let mut options = options.clone();
        options.max_link_speed = args.max_speed;
        options.grow_bars = !args.keep_bar_sizes;
        Bridge::open(transport, options)
    })
}

fn print_bus(layout: &Layout, bus: u8, indent: &str) -> Result<()> {
    let mut on_bus = layout.functions().iter().filter(|f| f.address.bus == bus).peekable();
    while let Some(function) = on_bus.next() {
        let (branch, below) = match on_bus.peek() {
            _ if bus == 0 => ("", ""),
            Some(_) => ("+- ", "|  "),
            None => ("\\- ", "   "),
        };
        let Function { address, vendor, device, .. } = *function;
        let name = names::device(vendor, device);
        output::line(format_args!("{indent}{branch}{address} [{vendor:04x}:{device:04x}] {name}"))?;

        let indent = format!("{indent}{below}");
        let has_children = function.bridge.as_ref().is_some_and(|bridge| {
            layout.functions().iter().any(|child| child.address.bus == bridge.secondary)
        });
        for bar in &function.bars {
            let trunk = if has_children { '|' } else { ' ' };
            let place = bar.address.map_or("unassigned".into(), |at| format!("at {at:#x}"));
            let (index, kind, size) = (bar.index, bar.kind, Size(bar.size));
            output::line(format_args!(
                "{indent}{trunk} BAR {index}  {kind:10} {size:>7}  {place}"
            ))?;
        }
        if let Some(bridge) = &function.bridge {
            print_bus(layout, bridge.secondary, &indent)?;
        }
    }
    Ok(())
}
