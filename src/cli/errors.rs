//! `usbpci errors`

use anyhow::Result;
use serde_json::json;
use usbpci::bringup::{self, FunctionErrors};

use crate::context::Context;
use crate::inspect::AsIs;

/// Show the PCIe errors flagged by the card and the bridges above it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci errors --clear              before a test
  usbpci errors                      after it

A flag stays set until it is cleared. Enumeration itself sets some, by probing empty places.")]
pub struct Args {
    /// Clear the errors after showing them
    #[arg(long)]
    clear: bool,
    #[command(flatten)]
    access: AsIs,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let device = args.access.look(context)?;
    let read = if args.clear { bringup::clear_errors } else { bringup::errors };
    let functions = read(&*device)?;
    let lines: Vec<_> = functions.iter().flat_map(lines).collect();
    context.print(&json!({ "functions": functions, "cleared": args.clear }), lines.join("\n"))
}

fn lines(FunctionErrors { address, log, .. }: &FunctionErrors) -> Vec<String> {
    let mut lines = Vec::new();
    for error in &log.errors {
        let (severity, name, register, bit) =
            (error.severity, &error.name, error.register, error.bit);
        lines.push(format!("{address}  {severity}: {name} ({register} bit {bit})"));
        if let Some((packet, header)) = error.packet().zip(error.header) {
            let header = header.map(|dword| format!("{dword:08x}")).join(" ");
            lines.push(format!("{address}    {packet}; header {header}"));
        }
    }
    if !log.lanes.is_empty() {
        lines.push(format!("{address}  errors on lanes {:?}", log.lanes));
    }
    if lines.is_empty() {
        let limit = if log.advanced { "" } else { " (it has no advanced error reporting)" };
        lines.push(format!("{address}  no errors{limit}"));
    }
    lines
}
