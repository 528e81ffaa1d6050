//! `usbpci serve`: offers cards to other processes and machines.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;
use usbpci::remote::{Dialect, Listener, ServedCard, Server, ServerOptions};
use usbpci::{ErrorKind, PciDevice, Target};

use crate::context::{Context, UsageError, number, seconds};
use crate::{ctrl_c, output};

/// Offer cards to other processes, or to tinygrad, until Ctrl-C
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Devices to serve, after the one that -d names [default: the only bridge]
    #[arg(value_name = "SELECTOR")]
    selectors: Vec<String>,
    /// Listen on a Unix socket that only you can use [default: $XDG_RUNTIME_DIR/usbpci.sock, or
    /// else ~/.usbpci.sock]
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// Listen on TCP, where every user of this machine can connect
    #[arg(long, value_name = "HOST:PORT", conflicts_with = "socket")]
    listen: Option<String>,
    /// Let --listen take an address other than loopback. Anyone who reaches it can take over this
    /// machine
    #[arg(long, requires = "listen")]
    allow_unauthenticated_network: bool,
    /// The protocol's revision: handles (tinygrad 0.14.0) or addresses (later)
    #[arg(long, default_value_t)]
    dialect: Dialect,
    /// Seconds for which a device, or a client in mid-request, may stall [default: 10]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// The most DMA memory that all clients together may hold [default: 4GiB]
    #[arg(long, value_name = "SIZE", value_parser = number::<u64>)]
    max_dma: Option<u64>,
}

const EXAMPLES: &str = "\
Examples:
  usbpci serve                                     the dock's card; connect with -d unix:
  usbpci serve --listen 127.0.0.1:6667             for tinygrad, or the far end of an SSH tunnel
  usbpci serve usb:2-1 vfio:0000:01:00.0           two cards, with indices 0 and 1

The protocol has no authentication, and a client controls the card's DMA.";

pub fn run(context: &Context, args: Args) -> Result<()> {
    let mut options = ServerOptions::default();
    options.dialect = args.dialect;
    options.timeout = args.timeout.unwrap_or(options.timeout);
    options.max_dma_bytes = args.max_dma.unwrap_or(options.max_dma_bytes);
    if options.timeout.is_zero() {
        return Err(UsageError("--timeout must be above 0".into()).into());
    }

    let listener = listen(&args)?;
    let devices = open_devices(context, &args.selectors)?;
    let identities: Vec<_> = devices.iter().map(|(_, device)| device.identity().clone()).collect();
    ctrl_c::catch()?;
    let server = Server::start_with(devices.into_iter().map(served).collect(), listener, options)?;

    let (mut entries, mut lines) = (Vec::new(), Vec::new());
    for (index, card) in identities.iter().enumerate() {
        let selector = server.selector(index);
        let [vendor, device] = [card.vendor, card.device].map(|id| format!("{id:04x}"));
        lines.push(format!("{selector}  {vendor}:{device} at {}", card.address));
        entries.push(json!({
            "index": index,
            "selector": selector,
            "address": card.address,
            "vendor": vendor,
            "device": device,
        }));
    }
    context.print(&json!({ "devices": entries }), lines.join("\n"))?;
    output::note("serving; Ctrl-C stops the clients' DMA and exits");
    ctrl_c::wait();
    Ok(())
}

fn listen(args: &Args) -> Result<Listener> {
    let listener = match (&args.listen, &args.socket) {
        (Some(address), _) if args.allow_unauthenticated_network => Listener::exposed(address),
        (Some(address), _) => Listener::loopback(address),
        (None, Some(path)) => Listener::unix(path),
        (None, None) => Listener::unix(&Listener::default_path()?),
    };
    listener.map_err(|error| match (error.layer(), error.kind()) {
        (usbpci::Layer::Input, ErrorKind::PermissionDenied) => {
            UsageError(format!("{error}, or pass --allow-unauthenticated-network")).into()
        }
        (usbpci::Layer::Input, _) => UsageError(error.to_string()).into(),
        _ => error.into(),
    })
}

type Opened = (Target, Box<dyn PciDevice>);

fn served((target, device): Opened) -> ServedCard {
    match target.is_bridge() {
        true => ServedCard::replugged(device, move || target.device()),
        false => ServedCard::new(device),
    }
}

fn open_devices(context: &Context, selectors: &[String]) -> Result<Vec<Opened>> {
    let global = &context.args;
    let named_by_option = global.device.as_ref().is_some_and(|text| !text.trim().is_empty());
    let has_first = named_by_option || selectors.is_empty();
    let is_single = usize::from(has_first) + selectors.len() == 1;
    if !is_single && (global.function.is_some() || global.capture.is_some()) {
        return Err(UsageError("-s and --capture apply to a single device".into()).into());
    }
    let targets = selectors.iter().map(|text| context.resolve(text)).collect::<Result<Vec<_>>>()?;
    let first = has_first.then(|| Ok((context.target()?.clone(), context.device()?)));
    let others = targets.iter().map(|target| Ok((target.clone(), target.device()?)));
    first.into_iter().chain(others).collect()
}
