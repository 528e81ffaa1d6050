//! `usbpci reset`

use anyhow::Result;
use serde_json::json;
use usbpci::device::Reset;

use crate::context::Context;

/// Reset the function, the card or the bridge
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  usbpci reset\n  usbpci -s 04:00.1 reset function")]
pub struct Args {
    /// What to reset [default: the function if it can be, else the bus]
    #[arg(ignore_case = true)]
    scope: Option<Scope>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Scope {
    /// Function-level reset; its configuration is restored
    Function,
    /// Secondary bus reset of the whole card; its configuration is restored
    Bus,
    /// Restart the bridge's CPU. Not proven on hardware: the dock may need a power cycle
    Bridge,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    if let Some(Scope::Bridge) = args.scope {
        context.bridge()?.restart()?;
        let text = "The bridge is restarting. If it is not back in 3 s, cycle its power.";
        return context.print(&json!({ "reset": "bridge" }), text);
    }
    let device = context.device()?;
    let mut kind = if let Some(Scope::Bus) = args.scope { Reset::Bus } else { Reset::Function };
    match device.reset(kind) {
        Err(error) if args.scope.is_none() && error.kind() == usbpci::ErrorKind::Unsupported => {
            kind = Reset::Bus;
            device.reset(kind)?;
        }
        outcome => outcome?,
    }
    let address = device.identity().address;
    let json = json!({ "reset": kind.to_string(), "address": address });
    context.print(&json, format_args!("{address}: {kind} reset done, configuration restored"))
}
