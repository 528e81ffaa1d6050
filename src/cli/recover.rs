//! `usbpci recover`

use anyhow::Result;
use serde_json::json;

use crate::context::Context;

/// Bring back a dock after a crash or a fault, by the mildest step that works
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci recover                 never resets a card whose link is up
  usbpci recover --may-reset     also resets the card or restarts the bridge if need be")]
pub struct Args {}

pub fn run(context: &Context, _: Args) -> Result<()> {
    let bridge = context.bridge()?;
    bridge.up()?;
    let last = bridge.recoveries().last;
    let json = json!({
        "step": last.as_ref().map(|recovery| recovery.step.to_string()),
        "cause": last.as_ref().map(|recovery| recovery.cause.message()),
    });
    let text = match &last {
        Some(last) => {
            format!("Recovered ({}): {}. The card is up.", last.step, last.cause.message())
        }
        None => "The endpoints are clear and the card is up.".into(),
    };
    context.print(&json, text)
}
