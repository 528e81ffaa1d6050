//! `usbpci doctor`

use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;
use usbpci::health::{self, Finding};

use crate::context::Context;
use crate::files::Output;
use crate::output;

const NOT_IN_LSPCI: &str = "\
The card will not appear in this system's own lspci or device manager, and no kernel driver will
bind to it: the system sees only a USB device. `usbpci lspci` lists the card.";
const ONLY_SERVED: &str = "\
The dock itself cannot be seen from here. On the server's machine, `usbpci status` shows its link
and supply beside the server.";

/// Find out why a dock does not work, and what to do; leaves a running card alone
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  usbpci doctor\n  usbpci doctor --report usbpci-doctor.json")]
pub struct Args {
    /// Also save the findings and the facts behind them, for a bug report
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let target = context.target()?;
    let report = args.report.as_deref().map(Output::create).transpose()?;
    let diagnosis = health::doctor(target, |finding| {
        if !context.args.json {
            output::result(finding);
        }
    });
    if context.args.json || diagnosis.ok {
        let json = json!({ "ok": diagnosis.ok, "findings": diagnosis.findings });
        let remark = if target.is_bridge() { NOT_IN_LSPCI } else { ONLY_SERVED };
        context.print(&json, format_args!("\n{remark}"))?;
    }
    if let Some(mut report) = report {
        report.append(format!("{:#}\n", json!(diagnosis)).as_bytes())?;
        report.finish()?;
    }
    match diagnosis.broken() {
        Some(Finding { step, code, .. }) => bail!("doctor: stopped at the {step} step ({code})"),
        None => Ok(()),
    }
}

/// Says on stderr what is amiss with a dock that nobody holds, and returns the broken link.
#[cfg(unix)]
pub fn explain(target: &usbpci::Target) -> Option<Finding> {
    let diagnosis = health::doctor(target, |_| {});
    diagnosis.findings.iter().filter(|it| it.status != health::Status::Ok).for_each(output::note);
    diagnosis.broken().cloned()
}
