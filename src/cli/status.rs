//! `usbpci status`

use std::time::{Duration, SystemTime};

use anyhow::{Result, bail};
use serde_json::json;
use usbpci::Target;
use usbpci::asm24::Firmware;
use usbpci::health::{Change, Finding, Reading, Watcher};
use usbpci::text::printable;

use crate::context::Context;
use crate::output;

const WATCH_INTERVAL: Duration = Duration::from_millis(250);

/// Show the link, its speed and the supply; works while another process owns the bridge
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci status
  usbpci status --check && ./train.sh
  usbpci status --watch --json >> dock.log")]
pub struct Args {
    /// Keep running, and print a line with the time whenever something changes
    #[arg(long)]
    watch: bool,
    /// Exit with 1 on a fault: no link, a low or faulty supply, or USB 2. Ends --watch at the first
    #[arg(long)]
    check: bool,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let target = context.dock(
        "run `usbpci status` there, which works beside the server",
        "`usbpci lspci -v` shows the card's state",
    )?;
    if args.watch {
        return watch(context, target, args.check);
    }
    let reading = context.claim(false, |transport, options| {
        drop(transport);
        let mut target = target.clone();
        target.options = options.clone();
        Reading::take(&target)
    })?;
    let Reading { bridge, link, .. } = &reading;
    let firmware = Firmware::of(bridge).expect("only bridges can be read");
    let (location, product) = (printable(&bridge.location), printable(&bridge.product));
    let mut lines = vec![
        format!("Bridge  {location}, {firmware} ({product})"),
        format!("USB     {}", bridge.speed),
        format!("PCIe    {link}"),
        format!("Supply  {}", reading.describe_supply()),
    ];
    lines.extend(reading.flash.as_ref().map(|state| format!("Flash   {state}")));
    if let Some(counts) = reading.counters {
        lines.push(format!(
            "Counted {} stalls, {} bad packets, {} failed lists, {} failed requests, \
             {} flagged writes, {} engine resets",
            counts.stalls,
            counts.bad_packets,
            counts.failed_lists,
            counts.failed_requests,
            counts.flagged_writes,
            counts.engine_resets,
        ));
        if counts.failed_requests > 0 {
            lines.push(
                "        A healthy dock has such failures too: each scan of the bus adds hundreds."
                    .into(),
            );
        }
    }
    context.print(&json!(reading), lines.join("\n"))?;
    let faults = reading.faults();
    faults.iter().for_each(output::note);
    if args.check { require_none(&faults) } else { Ok(()) }
}

fn watch(context: &Context, target: &Target, check: bool) -> Result<()> {
    let (mut watcher, mut known_faults) = (Watcher::new(target), Vec::new());
    output::note("Watching the dock; Ctrl-C stops.");
    loop {
        let changes = watcher.look()?;
        let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
        for change @ Change { event, summary, .. } in &changes {
            let mut json = json!(change);
            json["time"] = json!(time);
            let text = format!("{time}  {event:8}  {}", printable(summary));
            let line = if context.args.json { json.to_string() } else { text };
            // A check matters more than a reader that has left.
            if check { output::result(line) } else { output::line(line)? }
        }
        match changes.last() {
            Some(Change { status: Some(reading), .. }) => {
                let faults = reading.faults();
                faults.iter().filter(|it| !known_faults.contains(&it.code)).for_each(output::note);
                known_faults = faults.iter().map(|fault| fault.code).collect();
                if check {
                    require_none(&faults)?;
                }
            }
            Some(Change { event, .. }) if check => bail!("status: the dock is {event}"),
            _ => {}
        }
        std::thread::sleep(WATCH_INTERVAL);
        #[cfg(feature = "sim")]
        target.simulator().inspect(|simulator| simulator.clock().sleep(WATCH_INTERVAL));
    }
}

fn require_none(faults: &[Finding]) -> Result<()> {
    match faults.last() {
        Some(Finding { summary, code, .. }) => bail!("status: {summary} ({code})"),
        None => Ok(()),
    }
}
