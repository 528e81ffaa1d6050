//! `usbpci link`

use anyhow::Result;
use serde_json::json;
use usbpci::bringup::{self, Hop, LinkEnd};
use usbpci::pci::LinkSpeed;

use crate::context::Context;
use crate::inspect::AsIs;
use crate::output;

/// Show each PCIe link on the way to the card, or retrain the card's
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci link
  usbpci link speed 1
  usbpci -s 03:00.0 link retrain     the link below that port

The card's link is the one above the function, or above a GPU's own switch.
ERRORS counts the kinds that are flagged; `usbpci errors` names and clears them.")]
pub struct Args {
    #[command(flatten)]
    access: AsIs,
    #[command(subcommand)]
    change: Option<Change>,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Retrain the card's link at another speed
    Speed {
        /// The generation, such as 1 or gen3, or the rate, such as 8GT/s
        #[arg(value_name = "GEN", value_parser = generation)]
        speed: LinkSpeed,
    },
    /// Retrain the card's link; the card keeps its state
    Retrain,
}

/// Reads a link speed for clap.
pub fn generation(text: &str) -> Result<LinkSpeed, String> {
    let plain = |text: &str| text.to_ascii_lowercase().replace(' ', "").replace(".0gt", "gt");
    let text = plain(text);
    let is_named = |speed: &LinkSpeed| {
        text.trim_start_matches("gen") == speed.0.to_string() || text == plain(&speed.to_string())
    };
    let found = (1..=6).map(LinkSpeed).find(is_named);
    found.ok_or_else(|| "write a generation from 1 to 6, or a rate such as 2.5GT/s".into())
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let device = args.access.look(context)?;
    let hops = match args.change {
        None => bringup::links(&*device)?,
        Some(Change::Speed { speed }) => vec![bringup::set_link_speed(&*device, speed)?],
        Some(Change::Retrain) => vec![bringup::retrain_link(&*device)?],
    };
    let text = match hops[..] {
        [] => format!("{} has no PCI Express link", device.identity().address),
        _ => output::table(
            ["LINK", "END", "CAPABLE", "TARGET", "ERRORS"],
            hops.iter().flat_map(rows),
        ),
    };
    context.print(&json!({ "links": hops }), text)
}

fn rows(hop: &Hop) -> Vec<[String; 5]> {
    let rate = |speed: LinkSpeed, width| format!("Gen{} x{width}", speed.0);
    let mut state = if hop.up { rate(hop.speed, hop.width) } else { "down".into() };
    let row = |end: &LinkEnd| {
        let target = end.target_speed.map_or("-".into(), |speed| format!("Gen{}", speed.0));
        let capable = rate(end.max_speed, end.max_width);
        [std::mem::take(&mut state), end.address.to_string(), capable, target, errors(end)]
    };
    hop.port.iter().chain(&hop.device).map(row).collect()
}

fn errors(end: &LinkEnd) -> String {
    let counts = [
        (end.fatal, "fatal"),
        (end.non_fatal, "non-fatal"),
        (end.correctable, "correctable"),
        (end.bad_lanes, "on lanes"),
    ];
    let found = counts.iter().filter(|(count, _)| *count > 0);
    let found: Vec<_> = found.map(|(count, kind)| format!("{count} {kind}")).collect();
    if found.is_empty() { "0".into() } else { found.join(", ") }
}
