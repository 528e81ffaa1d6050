//! `usbpci up`

use anyhow::Result;
use usbpci::pci::{Function, Layout, names};
use usbpci::text::Size;

use crate::context::Context;
use crate::{lspci, output};

/// Power the slot, train the link, number the buses and place the BARs
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  usbpci up\n  usbpci -d sim:rx7900xtx up --json")]
pub struct Args {
    /// Start afresh even if the card is up already; this disturbs a running card
    #[arg(long)]
    force: bool,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let bridge = context.bridge()?;
    let layout = if args.force { bridge.up_afresh()? } else { bridge.up()? };
    if context.args.json {
        return context.print(&lspci::json(&bridge, &layout)?, "");
    }
    print_bus(&layout, 0, "")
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
