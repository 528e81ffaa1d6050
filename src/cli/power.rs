//! `usbpci power`

use anyhow::Result;
use serde_json::json;

use crate::context::Context;

/// Switch the slot's power
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  usbpci power off\n  usbpci power on\n  usbpci power on --atx")]
pub struct Args {
    #[arg(ignore_case = true)]
    state: State,
    /// Also switch the dock's ATX supply, through GPIO 15; other boards may use that pin otherwise
    #[arg(long)]
    atx: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum State {
    /// Switch on and wait for the link; a card that is running is left alone
    On,
    /// Switch off; the card loses its state
    Off,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    context
        .dock("stop the server and run `usbpci power` there", "`usbpci reset` resets the card")?;
    let bridge = context.bridge()?;
    let switch_supply = |on| if args.atx { bridge.set_atx_supply(on) } else { Ok(()) };
    let link = match args.state {
        State::On => {
            switch_supply(true)?;
            bridge.power_on()?
        }
        State::Off => {
            bridge.power_off()?;
            switch_supply(false)?;
            bridge.link()?
        }
    };
    context.print(&json!({ "link": link }), format_args!("PCIe link: {link}"))
}
