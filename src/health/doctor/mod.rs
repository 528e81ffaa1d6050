//! Following the chain from this machine to the card.
//!
//! [`host`], [`slot`] and the survey gather facts. [`judge`] turns facts into findings, and does
//! no I/O. This file takes turns between the two, down the chain, until a link is broken.

mod host;
mod judge;
mod served;
mod slot;
#[cfg(all(test, unix))]
mod tests;

use std::path::Path;

use serde::Serialize;
use serde_json::{Value, json};

use super::counts::ErrorCounts;
use super::finding::{Finding, Status};
use super::json::{describe, system};
use super::linux::Node;
use super::survey::Survey;
use super::vitals;
use crate::asm24::protocol::Shortcut;
use crate::asm24::{Bridge, Firmware, Options, Telemetry};
use crate::flash::FirmwareState;
use crate::{ErrorKind, Layer, Target, usb};
use host::{Access, Holder, Surroundings};
use slot::Slot;

/// Enough to see a cable that spoils one transfer in a few hundred.
const CABLE_TRANSFERS: u64 = 1000;

/// What [`doctor`] found.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// Whether no link is broken. There may be warnings.
    pub ok: bool,
    /// From this machine towards the card. Only the last can be broken.
    pub findings: Vec<Finding>,
    /// This library and machine, for bug reports.
    pub system: Value,
    /// What the findings rest on, for bug reports. Its keys may change.
    pub facts: Value,
}

impl Diagnosis {
    /// The link at which the chain ends, if one is broken.
    pub fn broken(&self) -> Option<&Finding> {
        self.findings.last().filter(|finding| finding.status == Status::Broken)
    }
}

/// Finds out why a dock does not work, and shows `on_finding` each finding as it comes.
///
/// It claims the bridge, so close it first. It never switches the slot, and brings up only a card
/// that sleeps or that no driver has enabled. Of a served card it checks only the server and the
/// card.
pub fn doctor(target: &Target, mut on_finding: impl FnMut(&Finding)) -> Diagnosis {
    let mut chain = Chain { findings: Vec::new(), facts: json!({}), on_finding: &mut on_finding };
    let ok = match target.is_bridge() {
        true => chain.follow(target, Path::new("/")).is_ok(),
        false => served::examine(target).into_iter().try_for_each(|it| chain.add(it)).is_ok(),
    };
    Diagnosis { ok, findings: chain.findings, system: system(target), facts: chain.facts }
}

struct Chain<'a> {
    findings: Vec<Finding>,
    facts: Value,
    on_finding: &'a mut dyn FnMut(&Finding),
}

impl Chain<'_> {
    fn record(&mut self, finding: Finding) {
        (self.on_finding)(&finding);
        self.findings.push(finding);
    }

    /// Gives the finding back as an error if the chain ends at it.
    fn add(&mut self, finding: Finding) -> Result<(), Finding> {
        self.record(finding.clone());
        if finding.status == Status::Broken { Err(finding) } else { Ok(()) }
    }

    /// The value of a step that worked; otherwise ends the chain with what `explain` finds.
    fn step<T>(
        &mut self,
        outcome: crate::Result<T>,
        explain: impl FnOnce(&mut Value, &crate::Error) -> Finding,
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
        self.facts["bridge"] = json!(firmware.map(|_| describe(&device)));
        self.add(judge::dock::device(&device))?;
        self.add(judge::dock::firmware(&device, firmware))?;
        self.add(vitals::usb_speed(&device))?;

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

        let claimed = Bridge::open(transport, target.options.clone());
        let bridge = self.step(claimed, |facts, error| match error.kind() {
            ErrorKind::Unsupported if error.layer() == Layer::Bridge => {
                Finding::from_error("firmware", "rom-or-stock", error)
            }
            // The driver's own advice never takes away a disk that is in use.
            ErrorKind::Busy | ErrorKind::Unsupported if vitals::is_disk(&device) => {
                Finding::from_error("interface", "held-by-driver", error)
            }
            ErrorKind::Busy => {
                let holder = node.as_ref().map(|node| Holder::gather(root, node));
                facts["holder"] = json!(holder);
                judge::host::holder(&device, &holder.unwrap_or_default(), error)
            }
            _ => Finding::from_error("interface", "bridge-silent", error),
        })?;
        self.add(Finding::ok("interface", "no driver or other process holds it"))?;
        judge::dock::dma_windows(&bridge.recoveries()).into_iter().for_each(|it| self.record(it));

        // Old firmware ignores this request, and stock firmware refuses some of those that open
        // it. Neither is the cable's fault.
        let supply = bridge.telemetry();
        let at_open = ErrorCounts::of(&bridge);
        let last =
            self.follow_slot(&bridge, &target.options, supply).unwrap_or_else(|(step, error)| {
                self.facts["error"] = error.to_string().into();
                Finding::from_error(step, "bridge-silent", &error)
            });
        if last.code != "bridge-silent" {
            _ = exercise_cable(&bridge);
        }
        let counts = ErrorCounts::of(&bridge).since(&at_open);
        self.facts["errors"] = json!(counts);
        let sound = || Finding::ok("cable", "no USB transfer failed");
        self.add(counts.warning().unwrap_or_else(sound))?;
        self.add(last)
    }

    /// Goes from the flash to the card. Returns the last finding, broken or not, without adding it.
    fn follow_slot(
        &mut self,
        bridge: &Bridge,
        options: &Options,
        supply: crate::Result<Option<Telemetry>>,
    ) -> Result<Finding, (&'static str, crate::Error)> {
        if let Some(state) = FirmwareState::of(bridge).map_err(|error| ("flash", error))? {
            self.facts["firmware_state"] = json!(state);
            self.record(judge::dock::flash(&state, bridge.firmware()));
        }
        let slot = supply.and_then(|supply| Slot::gather(bridge, options, supply));
        let slot = slot.map_err(|error| ("power", error))?;
        self.facts["slot"] = json!(slot);
        let link = judge::dock::link(&slot, options.link_timeout);
        for finding in [vitals::power(&slot.link, slot.supply), link] {
            if finding.status == Status::Broken {
                return Ok(finding);
            }
            self.record(finding);
        }
        let survey = Survey::take_whole(bridge).map_err(|error| ("card", error))?;
        self.facts["bus"] = json!(survey);
        judge::dock::link_quality(&slot, &survey).into_iter().for_each(|it| self.record(it));
        judge::dock::sleep(&survey).into_iter().for_each(|it| self.record(it));
        for shortcut in [Shortcut::Pairing, Shortcut::Overlap] {
            let is_supported = bridge.supports(shortcut).map_err(|error| ("shortcut", error))?;
            let file = bridge.shortcuts_file();
            is_supported.inspect(|&it| self.record(judge::dock::shortcut(shortcut, it, file)));
        }
        Ok(judge::dock::card(&survey))
    }
}

/// Adds harmless reads to the few that a running card needs.
fn exercise_cable(bridge: &Bridge) -> crate::Result<()> {
    // A bad cable is slow, and ten errors show it well enough.
    let errors = bridge.counters().errors;
    while bridge.counters().transfers < CABLE_TRANSFERS && bridge.counters().errors < errors + 10 {
        bridge.link()?;
    }
    Ok(())
}
