//! Diagnoses of what stands between this process and the bridge.

use crate::Error;
use crate::health::doctor::host::{Access, Holder, Surroundings};
use crate::health::finding::Finding;
use crate::health::linux::Node;
use crate::health::udev::{self, Rule};
use crate::remedy::{Remedy, Setting};
use crate::usb::DeviceInfo;

const AVOID_USB4: &str =
    "Use a port, hub or cable that has USB 3 but not USB4, such as USB-A to USB-C.";

fn install(rule: &Rule) -> String {
    Remedy::RunAsRoot(&format!("udev install{}", rule.options())).into()
}

fn try_simulator() -> String {
    format!("To try usbpci without a dock, use {}.", Setting::Selector("sim:rx7900xtx"))
}

/// Why the selector finds no bridge.
pub fn absence(around: &Surroundings, error: &Error) -> Finding {
    let broken = |code, summary: &str| Finding::broken("device", code, summary);
    if around.bridges > 0 {
        return Finding::from_error("device", "not-attached", error);
    }
    if let Some(tunnel) = around.tunnels.first() {
        return broken("usb4-tunnel", &format!("the dock came up as a USB4 tunnel: {tunnel}"))
            .then(AVOID_USB4)
            .then("Or use the card as this machine's own: `usbpci list --native` shows it.");
    }
    if around.has_usb == Some(false) {
        return broken("no-usb", "no bridge is attached, and this system shows no USB controller")
            .then("In a virtual machine, a container or WSL, pass the dock through from the host.")
            .then(try_simulator());
    }
    let mut finding = match around.hides_driverless {
        true => broken("not-attached", "no bridge is attached, or Windows has no driver for it")
            .then(
                "If Device Manager shows it, bind the WinUSB driver to it, for example with Zadig.",
            ),
        false => broken("not-attached", "no bridge is attached"),
    }
    .then("Connect the dock's supply and a USB data cable, and allow it 3 s to appear.")
    .then(try_simulator());
    for device in &around.other_usb4 {
        finding = finding.then(format!("If {device} is the dock: {AVOID_USB4}"));
    }
    for disk in &around.disks {
        finding = finding
            .then(format!("If {disk} is it, under its maker's IDs, select it by that name."));
    }
    finding
}

/// The device could be opened.
pub fn access(node: Option<&Node>) -> Finding {
    match node {
        Some(node) if node.autosuspends => {
            Finding::warning("access", "autosuspend", "Linux may suspend the dock while it is idle")
                .then(format!("The udev rule prevents that: {}", install(&Rule::default())))
        }
        _ => Finding::ok("access", "this user can open it"),
    }
}

/// Why Linux does not let this user open the device.
pub fn refusal(device: &DeviceInfo, node: &Node, access: &Access) -> Finding {
    let Access { rule, .. } = access;
    let (path, group) = (&node.path, &rule.group);
    let broken =
        |code, why: &str| Finding::broken("access", code, format!("you cannot open {path}: {why}"));
    let join = format!("sudo usermod -aG {group} \"$USER\"");
    let Some((mode, gid)) = node.mode.zip(node.gid) else {
        return broken("no-node", "it does not exist").then(
            "In a container, mount the host's whole /dev/bus/usb: names change at each replug.",
        );
    };
    // A group from a directory service is not in /etc/group, but shows on the node.
    let is_applied = mode & 0o060 == 0o060 && access.rule_gid.map_or(gid != 0, |ours| gid == ours);

    if node.is_accessible {
        broken("sandboxed", "its permissions allow it, but a sandbox or security policy does not")
            .then("In Docker, add --device-cgroup-rule='c 189:* rmw'; in a snap, connect raw-usb.")
    } else if !access.udev_runs && !is_applied {
        let finding = broken("udev-not-running", "udev is not running, so no rule can apply")
            .then("Start it: sudo systemctl start systemd-udevd")
            .then("In a container, install the rule on the host.");
        match access.rule_file {
            Some(_) => finding,
            None => finding.then(format!("Install the rule too: {}", install(rule))),
        }
    } else if !access.rule_covers_device {
        let mut wider = rule.clone();
        let id = (device.vendor_id, device.product_id);
        if !udev::covers(&wider.text(), device) {
            wider.ids.push(id);
        }
        match &access.rule_file {
            None => broken("no-rule", "the udev rule is not installed"),
            Some(file) => {
                broken("rule-lacks-id", &format!("{file} lacks {:04x}:{:04x}", id.0, id.1))
            }
        }
        .then(install(&wider))
    } else if !is_applied && access.rule_gid.is_none() {
        broken("no-group", &format!("the rule's group {group} does not exist"))
            .then(format!("sudo groupadd --system {group}"))
            .then(join)
            .then(install(rule))
            .then("Then log in again.")
    } else if !is_applied || access.gids.contains(&gid) {
        broken(
            "rule-not-applied",
            &format!("the rule is installed, but not applied (mode {mode:o})"),
        )
        .then(format!("Replug the dock, or run: {}", install(rule)))
        .then("If that does not help, a later rule in /etc/udev/rules.d overrides it.")
    } else if access.is_listed_in_group {
        broken("stale-login", &format!("you joined the group {group} after this login began"))
            .then(format!("Log in again, or run: newgrp {group}"))
    } else {
        broken("not-in-group", &format!("you are not in the group {group}"))
            .then(join)
            .then("Then log in again.")
    }
}

/// Why the interface cannot be claimed.
pub fn holder(device: &DeviceInfo, holder: &Holder, error: &Error) -> Finding {
    const STOP_IT: &str =
        "A bridge has one owner: stop that program. `usbpci status` works beside it.";
    let by_process = |who: &str| {
        Finding::broken("interface", "held-by-process", format!("{who} holds the bridge"))
            .then(STOP_IT)
    };
    match holder.driver.as_deref() {
        Some("usbfs") if holder.processes.is_empty() => by_process("another process")
            .then(format!("To name it, run: {}", Remedy::RunAsRoot("doctor"))),
        Some("usbfs") => by_process(&holder.processes.join(" or ")),
        Some(driver) => {
            let port = device.location.trim_start_matches("usb:");
            let unbind = format!("/sys/bus/usb/devices/{port}:1.0/driver/unbind");
            Finding::broken("interface", "held-by-driver", format!("the {driver} driver holds it"))
                .then(format!("Release it: echo {port}:1.0 | sudo tee {unbind}"))
        }
        // Without sysfs, the transport's own words are all that is known.
        None if !error.message().contains("driver") => by_process("another process"),
        None if !error.message().contains("process") => {
            Finding::broken("interface", "held-by-driver", "a kernel driver holds it")
                .then("Unbind that driver, and keep it from loading for the dock's IDs.")
        }
        None => by_process("another process, or a driver,"),
    }
}
