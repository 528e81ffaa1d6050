//! The diagnoses that need a kernel or a dock that the simulator lacks, on made-up facts.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::host::{Access, Holder, Surroundings};
use super::judge;
use crate::asm24::Firmware;
use crate::health::finding::Finding;
use crate::health::linux::Node;
use crate::health::survey::{Silence, Survey};
use crate::health::udev::Rule;
use crate::pci::Address;
use crate::usb::DeviceInfo;
use crate::{Error, ErrorKind, Layer};

const RULE: &str = "etc/udev/rules.d/70-usbpci.rules";
const NODE: &str = "dev/bus/usb/002/007";
const PLUGDEV: u32 = 46;

/// A Linux machine with udev, a dock at port 2-1, and the user `ada`, who is in no group.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        let machine = Self(TempDir::new().unwrap());
        machine.write("sys/bus/usb/devices/2-1/busnum", "2\n");
        machine.write("sys/bus/usb/devices/2-1/devnum", "7\n");
        machine.write("run/udev/control", "");
        machine.write("etc/passwd", "root:x:0:0::/:/bin/sh\nada:x:1000:1000::/:/bin/sh\n");
        machine.write("etc/group", "root:x:0:\nplugdev:x:46:bob\n");
        machine.write("proc/self/status", "Uid:\t1000\t1000\nGid:\t1000\t1000\nGroups:\t27 \n");
        machine.write(NODE, "");
        machine
    }

    fn with_rule(rule: Rule) -> Self {
        let machine = Self::new();
        machine.write(RULE, &rule.text());
        machine
    }

    fn root(&self) -> &Path {
        self.0.path()
    }

    fn place(&self, file: &str) -> PathBuf {
        let path = self.root().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    fn write(&self, file: &str, text: &str) {
        fs::write(self.place(file), text).unwrap();
    }

    fn node(&self) -> Node {
        Node::gather(self.root(), &dock()).unwrap()
    }

    fn absence(&self, devices: &[DeviceInfo]) -> Finding {
        judge::host::absence(&Surroundings::gather(self.root(), devices), &error())
    }

    /// A test cannot give a file away, so the node's group and the refusal are filled in.
    fn refusal(&self, device: &DeviceInfo, mode: u32, gid: u32) -> Finding {
        fs::set_permissions(self.place(NODE), fs::Permissions::from_mode(mode)).unwrap();
        let node = Node { gid: Some(gid), is_accessible: false, ..self.node() };
        judge::host::refusal(device, &node, &Access::gather(self.root(), device))
    }

    fn holder(&self, driver: &str) -> Finding {
        let link = self.place("sys/bus/usb/devices/2-1/2-1:1.0/driver");
        symlink(format!("../../drivers/{driver}"), link).unwrap();
        judge::host::holder(&dock(), &Holder::gather(self.root(), &self.node()), &error())
    }
}

fn device(id: (u16, u16), product: &str, class: u8) -> DeviceInfo {
    let mut device = DeviceInfo::default();
    (device.location, device.product) = ("usb:2-1".into(), product.into());
    ((device.vendor_id, device.product_id), device.interface_class) = (id, class);
    device
}

fn dock() -> DeviceInfo {
    device((0x3801, 1), "custom ed4e39b7-CLEAN", 0xff)
}

fn error() -> Error {
    Error::new(Layer::Usb, ErrorKind::NotFound, "no match").advise("choose -d usb:2-1")
}

#[track_caller]
fn expect(finding: Finding, code: &str, words: &str) {
    assert_eq!(finding.code, code, "{finding}");
    assert!(finding.to_string().contains(words), "{finding}");
}

#[test]
fn nothing_attached() {
    let machine = Machine::new();
    expect(machine.absence(&[]), "not-attached", "data cable");
    expect(machine.absence(&[dock()]), "not-attached", "choose -d usb:2-1");
    let disk = device((0x1234, 0x5678), "Fast\x1b[2J", 0x08);
    expect(machine.absence(&[disk]), "not-attached", r"usb:2-1 (1234:5678 Fast\u{1b}[2J)");
    fs::remove_dir_all(machine.root().join("sys/bus/usb")).unwrap();
    expect(machine.absence(&[]), "no-usb", "pass the dock through");
}

#[test]
fn windows_may_hide_a_dock_that_has_no_driver() {
    let nothing = Surroundings::gather(Machine::new().root(), &[]);
    let around = Surroundings { hides_driverless: true, ..nothing };
    expect(judge::host::absence(&around, &error()), "not-attached", "WinUSB");
}

#[test]
fn a_usb4_tunnel_shows_as_a_router() {
    let machine = Machine::new();
    let router = |name: &str, vendor| {
        machine.write(&format!("sys/bus/thunderbolt/devices/{name}/vendor_name"), vendor);
    };
    router("0-0", "ASMedia");
    router("0-0:1.1", "ASMedia");
    router("domain0", "ASMedia");
    router("0-3", "Dell");
    expect(machine.absence(&[]), "not-attached", "If USB4 device 0-3 (Dell");
    router("0-1", "Gopod Group Limited.\n");
    expect(machine.absence(&[]), "usb4-tunnel", "USB4 device 0-1");
}

#[test]
fn a_usb4_tunnel_shows_as_a_pci_bridge() {
    let machine = Machine::new();
    machine.write("sys/bus/pci/devices/0000:05:00.0/vendor", "0x1b21\n");
    machine.write("sys/bus/pci/devices/0000:05:00.0/device", "0x1242\n");
    expect(machine.absence(&[]), "not-attached", "no bridge");
    machine.write("sys/bus/pci/devices/0000:05:00.0/device", "0x2463\n");
    expect(machine.absence(&[]), "usb4-tunnel", "0000:05:00.0");
}

#[test]
fn no_rule() {
    let machine = Machine::new();
    expect(machine.refusal(&dock(), 0o664, 0), "no-rule", " udev install");
    let renamed = device((0x1234, 0xabcd), "custom 1", 0xff);
    expect(machine.refusal(&renamed, 0o664, 0), "no-rule", "udev install --id 1234:abcd");
}

#[test]
fn a_rule_without_the_id_is_widened_and_keeps_its_options() {
    let machine =
        Machine::with_rule(Rule { group: "gpu".into(), ids: vec![(1, 2)], enclosures: true });
    let finding = machine.refusal(&device((0x1234, 0xabcd), "custom 1", 0xff), 0o664, 0);
    expect(
        finding,
        "rule-lacks-id",
        "install --group gpu --id 0001:0002 --id 1234:abcd --enclosures",
    );
}

#[test]
fn udev_not_running() {
    let machine = Machine::with_rule(Rule::default());
    fs::remove_file(machine.root().join("run/udev/control")).unwrap();
    expect(machine.refusal(&dock(), 0o600, 0), "udev-not-running", "systemd-udevd");
}

#[test]
fn a_packaged_rule_that_is_not_applied() {
    let machine = Machine::new();
    machine.write("usr/lib/udev/rules.d/70-usbpci.rules", &Rule::default().text());
    expect(machine.refusal(&dock(), 0o664, 0), "rule-not-applied", "Replug");
}

#[test]
fn the_group_is_missing_or_comes_from_a_directory_service() {
    let machine = Machine::with_rule(Rule { group: "gpu".into(), ..Rule::default() });
    expect(machine.refusal(&dock(), 0o660, 0), "no-group", "groupadd --system gpu");
    expect(machine.refusal(&dock(), 0o660, 5000), "not-in-group", "usermod -aG gpu");
}

#[test]
fn the_user_is_not_in_the_group_or_has_only_just_joined() {
    let machine = Machine::with_rule(Rule::default());
    expect(machine.refusal(&dock(), 0o660, PLUGDEV), "not-in-group", "usermod -aG plugdev");
    machine.write("etc/group", "plugdev:x:46:bob,ada\n");
    expect(machine.refusal(&dock(), 0o660, PLUGDEV), "stale-login", "newgrp plugdev");
}

#[test]
fn a_container_hides_or_forbids_the_node() {
    let machine = Machine::new();
    let access = Access::gather(machine.root(), &dock());
    expect(judge::host::refusal(&dock(), &machine.node(), &access), "sandboxed", "cgroup");
    fs::remove_file(machine.root().join(NODE)).unwrap();
    expect(
        judge::host::refusal(&dock(), &machine.node(), &access),
        "no-node",
        "/dev/bus/usb/002/007",
    );
}

#[test]
fn autosuspend() {
    let machine = Machine::new();
    for (setting, code) in [("on\n", "ok"), ("auto\n", "autosuspend")] {
        machine.write("sys/bus/usb/devices/2-1/power/control", setting);
        assert_eq!(judge::host::access(Some(&machine.node())).code, code);
    }
}

#[test]
fn the_holder_is_named() {
    expect(Machine::new().holder("usb-storage"), "held-by-driver", "the usb-storage driver");
    expect(Machine::new().holder("usbfs"), "held-by-process", "To name it");

    let machine = Machine::new();
    for (pid, name, file) in [(7_000_001, "python3", NODE), (7_000_002, "bash", "dev/null")] {
        machine.write(&format!("proc/{pid}/comm"), name);
        symlink(format!("/{file}"), machine.place(&format!("proc/{pid}/fd/3"))).unwrap();
    }
    expect(machine.holder("usbfs"), "held-by-process", "  python3 (pid 7000001) holds");
}

#[test]
fn firmware_that_the_simulator_lacks() {
    for (id, product, class, code) in [
        ((0xadd1, 1), "usb", 0xff, "too-old"),
        ((0xadd1, 0xb007), "bootstub", 0xff, "bootstub"),
        ((0x3801, 1), "", 0xff, "no-name"),
        ((0x174c, 0x2362), "ASM236x series", 0x08, "asm236x"),
        ((0x046d, 1), "Mouse", 0x03, "not-a-bridge"),
    ] {
        let device = device(id, product, class);
        expect(judge::dock::firmware(&device, Firmware::of(&device)), code, "BROKEN");
    }
}

#[test]
fn the_chips_own_port_is_silent() {
    let silence = Silence { address: Address::new(0, 0, 0), behind: None, is_required: true };
    let survey = Survey { silences: vec![silence], ..Survey::default() };
    expect(judge::dock::card(&survey), "silent-hop", "the chip's own upstream port, 00:00.0");
}
