//! `usbpci power`

use anyhow::Result;
use serde_json::json;

use crate::context::Context;
use crate::status::link_json;

/// Switch the slot's power
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  usbpci power off\n  usbpci power on")]
pub struct Args {
    #[arg(ignore_case = true)]
    state: State,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum State {
    /// Switch on and wait for the link; a card that is running is left alone
    On,
    /// Switch off; the card loses its state
    Off,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let bridge = context.bridge()?;
    let link = match args.state {
        State::On => bridge.power_on()?,
        State::Off => bridge.power_off().and_then(|()| bridge.link())?,
    };
    context.print(&json!({ "link": link_json(&link) }), format_args!("PCIe link: {link}"))
}
