//! `usbpci selftest`: does a real dock behave as the driver assumes?
//!
//! A check is a function of the [`Rig`] and a line in [`CHECKS`]. It returns what it saw, fails
//! with any error, or gives [`rig::skip`] its reason. It puts back what it changes, and asks
//! [`Rig::require`] before it writes to the card's memory or resets anything.

mod card_memory;
mod chip;
mod lists;
mod nvme;
mod resets;
mod rig;
mod splitter;
mod sram;
mod tlps;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use usbpci::ErrorKind;
use usbpci::text::printable;

use crate::context::{Context, UsageError, number};
use crate::files::Output;
use crate::{doctor, list, output};
use rig::{Permission, Rig, Skipped};

/// A name, the assumption, and the function that checks it.
type Check = (&'static str, &'static str, fn(&Rig) -> Result<String>);

/// In order of need: each check relies only on those above it.
#[rustfmt::skip]
const CHECKS: &[Check] = &[
    ("xdata-write", "a byte written to the chip's memory is there at once", chip::write),
    ("xdata-read", "long reads of the chip's memory are whole and in order", chip::read),
    ("switch-bank", "bank 1 shows the chip's PCIe ports", chip::switch_bank),
    ("supply", "the power monitor answers and shows no fault", chip::supply),
    ("second-reader", "the link can be watched beside the bridge's owner", chip::second_reader),
    ("link", "the link comes up and stays up", chip::link),
    ("type-0", "the chip's upstream port answers type 0 requests on bus 0", tlps::type_0),
    ("type-1", "type 1 requests reach every function behind it", tlps::type_1),
    ("link-status", "bank 1 and config space agree about the link", tlps::link_status),
    ("read-lanes", "a partial read returns its bytes in their lanes", tlps::read_lanes),
    ("absent-device", "an absent device fails, and the engine carries on", tlps::absent_device),
    ("request-gap", "no request is lost at the chosen gap", tlps::request_gap),
    ("short-header", "3DW memory reads work below 4 GiB", tlps::short_header),
    ("long-header", "4DW memory reads work above 4 GiB", tlps::long_header),
    ("read-stream", "a read stream returns what single reads do", tlps::read_stream),
    ("single-write", "a read does not overtake a posted write", card_memory::single_write),
    ("byte-enables", "a partial write changes only its own bytes", card_memory::byte_enables),
    ("write-stream", "streams are exact around packet sizes and address carries", card_memory::streams),
    ("stream-gap", "the next request does not cut off a write stream", card_memory::stream_gap),
    ("front-page", "an upload to slot 0 shows at XDATA F000", sram::front_page),
    ("idle-flag", "an upload has arrived once the engine is idle", sram::idle_flag),
    ("re-arm", "an upload that follows another keeps its start", sram::re_arm),
    ("split-upload", "one arming takes two transfers, and shows the first before the second", sram::split_upload),
    ("neighbours", "an upload touches only its own sectors", sram::neighbours),
    ("polled-pages", "the fence and completion pages are plain memory", sram::polled_pages),
    ("engine-page", "arming the engine writes only below the fence page", sram::engine_page),
    ("lists", "command lists and their replies are exact around packet sizes", lists::packets),
    ("self-rearm", "an upload that is queued before the engine is armed arrives whole", lists::self_rearm),
    ("dma", "a card reads the SRAM, and its completion releases a download", nvme::identify),
    ("dma-slots", "a download of many slots is exact", nvme::long_download),
    ("abandoned-download", "SET_CONFIGURATION frees an armed engine", resets::abandoned_download),
    ("power-cycle", "the card comes back the same after its power is cycled", resets::power_cycle),
];

/// Check that a dock behaves as the driver assumes, and write a report to send us
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci selftest
  usbpci selftest --allow write,reset --report my-dock.json
  usbpci selftest --only link,dma")]
pub struct Args {
    /// Also run the checks that need this
    #[arg(long, value_name = "WHAT", value_delimiter = ',', ignore_case = true)]
    allow: Vec<Permission>,
    /// A BAR that is plain memory, for the checks that write [default: an AMD GPU's video memory]
    #[arg(long, value_name = "INDEX", value_parser = number::<u8>)]
    scratch_bar: Option<u8>,
    /// Run only these checks
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = check_name)]
    only: Vec<&'static str>,
    /// The report. The USB capture goes beside it as .pcap, unless --capture names it
    #[arg(long, value_name = "FILE", default_value = "usbpci-selftest.json")]
    report: PathBuf,
}

fn check_name(text: &str) -> Result<&'static str, String> {
    let names = || CHECKS.iter().map(|check| check.0);
    names()
        .find(|name| name.eq_ignore_ascii_case(text.trim()))
        .ok_or_else(|| format!("the checks are {}", names().collect::<Vec<_>>().join(", ")))
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let capture = context.args.capture.clone().unwrap_or(args.report.with_extension("pcap"));
    if capture == args.report || args.report.as_os_str() == "-" {
        bail!(UsageError("the report needs a file of its own, such as report.json".into()));
    }
    let mut report = Output::create(&args.report)?;
    let rig = Rig::open(context.target()?, &capture, args.allow, args.scratch_bar)?;

    let chosen = CHECKS.iter().filter(|check| args.only.is_empty() || args.only.contains(&check.0));
    let (checks, is_complete) = run_checks(context, &rig, chosen)?;
    let [passed, failed, skipped] = ["passed", "failed", "skipped"]
        .map(|result| checks.iter().filter(|check| check["result"] == result).count());
    let json = json!({
        "system": doctor::system(context),
        "bridge": list::describe(rig.bridge.info(), rig.bridge.firmware()),
        "simulated": rig.target.is_simulated(),
        "gap_us": rig.target.options.gap.as_micros(),
        "usb_errors": rig.bridge.counters().errors,
        "capture": capture.file_name().map(|name| name.to_string_lossy()),
        "checks": checks,
        "passed": passed, "failed": failed, "skipped": skipped,
    });
    report.append(format!("{json:#}\n").as_bytes())?;
    report.finish()?;

    context.print(&json, format_args!("{passed} passed, {failed} failed, {skipped} skipped"))?;
    let files = format!("{} and {}", args.report.display(), capture.display());
    output::note(match rig.target.is_simulated() {
        true => format!("Wrote {files}. This dock is simulated, so they say nothing of hardware."),
        false => format!("Please send us {files}, whatever the result."),
    });
    ensure!(failed == 0, "selftest: {failed} of the driver's assumptions did not hold");
    ensure!(is_complete, "selftest: interrupted");
    Ok(())
}

/// Prints each result as it comes. Also says whether every check had its turn.
fn run_checks<'a>(
    context: &Context,
    rig: &Rig,
    checks: impl Iterator<Item = &'a Check>,
) -> Result<(Vec<Value>, bool)> {
    // Ctrl-C lets the running check put back what it has changed.
    static INTERRUPTED: AtomicBool = AtomicBool::new(false);
    ctrlc::set_handler(|| INTERRUPTED.store(true, Relaxed))?;

    let (mut results, mut halted) = (Vec::new(), None);
    for (name, assumption, check) in checks {
        halted = halted.or(INTERRUPTED.load(Relaxed).then_some("interrupted"));
        let (result, detail) = match halted.map_or_else(|| check(rig), rig::skip) {
            Ok(seen) => ("passed", seen),
            Err(error) if error.is::<Skipped>() => ("skipped", error.to_string()),
            Err(error) => match error.downcast_ref::<usbpci::Error>().map(|e| (e.kind(), e)) {
                Some((ErrorKind::Unsupported, cause)) => ("skipped", cause.message().into()),
                Some((ErrorKind::Disconnected, _)) => {
                    halted = Some("the bridge has gone");
                    ("failed", format!("{error:#}"))
                }
                _ => ("failed", format!("{error:#}")),
            },
        };
        if !context.args.json {
            let line = match result {
                "failed" => format!("FAILED   {name:18}  assumed that {assumption}, but: {detail}"),
                _ => format!("{result:7}  {name:18}  {detail}"),
            };
            // The report matters more than a reader that has left.
            _ = output::line(printable(&line));
        }
        results.push(
            json!({ "name": name, "assumption": assumption, "result": result, "detail": detail }),
        );
    }
    Ok((results, halted.is_none()))
}
