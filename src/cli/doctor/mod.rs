//! `usbpci doctor`
//!
//! [`host`], [`dock`] and [`survey`] gather facts. [`judge`] turns facts into findings, and does
//! no I/O. This file takes turns between the two, down the chain, until a link is broken.

mod dock;
mod finding;
mod host;
mod judge;
mod survey;
#[cfg(all(test, unix))]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde_json::{Value, json};
use usbpci::asm24::Firmware;
use usbpci::{ErrorKind, Target, usb};

use crate::context::{Context, UsageError};
use crate::files::Output;
use crate::{list, output};
use finding::{Finding, Status};
use host::{Access, Holder, Surroundings};
pub use host::{Group, Node};
pub use survey::Survey;

const NOT_IN_LSPCI: &str = "\
The card will not appear in this system's own lspci or device manager, and no kernel driver will
bind to it: the system sees only a USB device. `usbpci lspci` lists the card.";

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
    if !target.is_bridge() {
        bail!(UsageError("doctor examines docks; give it a usb, sim: or redir: selector".into()));
    }
    let report = args.report.as_deref().map(Output::create).transpose()?;
    let mut chain = Chain { findings: Vec::new(), facts: json!({}), is_shown: !context.args.json };
    let broken = chain.follow(target, Path::new("/")).err();

    let mut json = json!({ "ok": broken.is_none(), "findings": chain.findings });
    let shown = match broken {
        _ if context.args.json => context.print(&json, ""),
        None => output::line(format_args!("\n{NOT_IN_LSPCI}")),
        Some(_) => Ok(()),
    };
    if let Some(mut report) = report {
        json["system"] = system(context);
        json["facts"] = chain.facts;
        report.append(format!("{json:#}\n").as_bytes())?;
        report.finish()?;
    }
    match broken {
        Some(Finding { step, code, .. }) => bail!("doctor: stopped at the {step} step ({code})"),
        None => shown,
    }
}

/// The tool and the machine, for reports.
pub fn system(context: &Context) -> Value {
    json!({
        "usbpci": env!("CARGO_PKG_VERSION"),
        "os": std::env::consts::OS,
        "arch": std::env::consts::ARCH,
        "usb_stack": context.args.usb_stack.to_string(),
        "linux": host::describe_linux(Path::new("/")),
    })
}

struct Chain {
    findings: Vec<Finding>,
    facts: Value,
    is_shown: bool,
}

impl Chain {
    /// Gives the finding back as an error if the chain ends at it.
    fn add(&mut self, finding: Finding) -> Result<(), Finding> {
        if self.is_shown {
            // The exit status and the report matter more than a reader that has left.
            _ = output::line(&finding);
        }
        self.findings.push(finding.clone());
        if finding.status == Status::Broken { Err(finding) } else { Ok(()) }
    }

    /// The value of a step that worked; otherwise ends the chain with what `explain` finds.
    fn step<T>(
        &mut self,
        outcome: usbpci::Result<T>,
        explain: impl FnOnce(&mut Value, &usbpci::Error) -> Finding,
    ) -> Result<T, Finding> {
        outcome.map_err(|error| {
            self.facts["error"] = error.to_string().into();
            let finding = explain(&mut self.facts, &error);
            self.add(finding.clone()).err().unwrap_or(finding)
        })
    }

    fn follow(&mut self, target: &Target, root: &Path) -> Result<(), Finding> {
        let device = self.step(target.info(), |facts, error| {
            if error.kind() != ErrorKind::NotFound || target.is_simulated() {
                return Finding::from_error("device", "not-attached", error);
            }
            let surroundings = Surroundings::gather(root, &usb::list().unwrap_or_default());
            facts["surroundings"] = json!(surroundings);
            judge::host::absence(&surroundings, error)
        })?;
        let firmware = Firmware::of(&device);
        self.facts["bridge"] = json!(firmware.map(|firmware| list::describe(&device, firmware)));
        self.add(judge::dock::device(&device))?;
        self.add(judge::dock::firmware(&device, firmware))?;

        let node = Node::gather(root, &device);
        self.facts["node"] = json!(node);
        let transport = self.step(target.transport(), |facts, error| match &node {
            Some(node) if error.kind() == ErrorKind::PermissionDenied || node.mode.is_none() => {
                let access = Access::gather(root, &device);
                facts["access"] = json!(access);
                judge::host::refusal(&device, node, &access)
            }
            _ => Finding::from_error("access", "cannot-open", error),
        })?;
        self.add(judge::host::access(node.as_ref()))?;

        let claimed = usbpci::asm24::Bridge::open(transport, target.options.clone());
        let bridge = self.step(claimed, |facts, error| match error.kind() {
            ErrorKind::Busy => {
                let holder = node.as_ref().map(|node| Holder::gather(root, node));
                facts["holder"] = json!(holder);
                judge::host::holder(&device, &holder.unwrap_or_default(), error)
            }
            _ => Finding::from_error("interface", "bridge-silent", error),
        })?;
        self.add(Finding::ok("interface", "no driver or other process holds it"))?;
        self.add(judge::dock::usb_speed(&device))?;

        let silent =
            |step| move |_: &mut _, error: &_| Finding::from_error(step, "bridge-silent", error);
        let slot = self.step(dock::Slot::gather(&bridge, &target.options), silent("power"))?;
        self.facts["slot"] = slot.describe();
        self.add(judge::dock::power(&slot))?;
        self.add(judge::dock::link(&slot))?;

        let survey = self.step(Survey::take_whole(&bridge), silent("card"))?;
        self.facts["bus"] = json!(survey);
        judge::dock::link_quality(&slot, &survey).into_iter().try_for_each(|f| self.add(f))?;
        self.add(judge::dock::card(&survey))
    }
}
