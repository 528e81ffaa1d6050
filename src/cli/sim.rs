//! `usbpci sim`

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::json;
use usbpci::sim::{Server, Simulator};
use usbpci::usb::set_redir_plugged;

use crate::context::{Context, UsageError};
use crate::{ctrl_c, output};

/// Serve the simulated bridge to QEMU or to other usbpci commands
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci -d sim:rx7900xtx sim serve --socket dock.sock &
  usbpci -d redir:dock.sock up
  usbpci sim unplug --socket dock.sock")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Offer the bridge that -d sim:CARD names over usbredir, until interrupted
    Serve(Socket),
    /// Pull the USB cable of a served bridge; the dock keeps its power
    Unplug(Socket),
    /// Put the cable back
    Replug(Socket),
}

#[derive(clap::Args)]
struct Socket {
    /// The server's Unix socket
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    match args.action {
        Action::Serve(Socket { socket }) => serve(context, &socket),
        Action::Unplug(Socket { socket }) => Ok(set_redir_plugged(socket, false)?),
        Action::Replug(Socket { socket }) => Ok(set_redir_plugged(socket, true)?),
    }
}

/// Not the context's own target, whose violations would be listed a second time at the end.
fn simulator(context: &Context) -> Result<Simulator> {
    if context.args.capture.is_some() {
        bail!(UsageError("a server records nothing; pass --capture to its clients".into()));
    }
    let selector = context.args.device.as_deref().unwrap_or_default().trim();
    let is_simulated = selector.to_ascii_lowercase().starts_with("sim:");
    let target = is_simulated.then(|| context.resolve(selector)).transpose()?;
    target.and_then(|target| target.simulator().cloned()).ok_or_else(|| {
        UsageError("say what to serve with -d sim:CARD, such as -d sim:rx7900xtx".into()).into()
    })
}

fn serve(context: &Context, socket: &Path) -> Result<()> {
    let dock = simulator(context)?;
    ctrl_c::catch()?;
    let mut server = Server::bind(dock.clone(), socket)?;
    output::note(format_args!("serving on redir:{}; Ctrl-C stops", socket.display()));

    let (mut violations, mut shown) = (0, 0);
    while !ctrl_c::was_pressed() {
        server.step()?;
        if dock.stats().violations > violations {
            violations = dock.stats().violations;
            for violation in dock.violations().iter().skip(shown) {
                output::note(format_args!("violation: {violation}"));
                shown += 1;
            }
        }
    }
    let transfers = dock.stats().transfers;
    context.print(
        &json!({ "transfers": transfers, "violations": violations }),
        format_args!("served {transfers} transfers; violations: {violations}"),
    )?;
    if violations > 0 {
        bail!("sim: a client's use of the hardware was forbidden or unknown; see the list above");
    }
    Ok(())
}
