//! `usbpci up`

use anyhow::Result;

use crate::context::Context;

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
    let lines: Vec<_> = layout
        .functions()
        .iter()
        .map(|function| {
            format!("{} {:04x}:{:04x}", function.address, function.vendor, function.device)
        })
        .collect();
    context.print(&serde_json::to_value(&layout)?, lines.join("\n"))
}
