//! usbfs, nusb and libusb on Linux's USB stack, in a guest with simulated bridges on its xHCI controller.

use std::process::Command;

use usbpci::ErrorKind;
use usbpci::usb::{self, DeviceInfo, Operation, Speed, Stack};

use crate::redir::Served;
use crate::suite;

const STACKS: &[Stack] = &[
    Stack::Usbfs,
    Stack::Nusb,
    #[cfg(feature = "libusb")]
    Stack::Libusb,
];

/// On the host this boots the guest, which runs this same test.
#[test]
#[ignore = "needs qemu-system-x86"]
fn real_stacks_conform() {
    let kernel_arguments = std::fs::read_to_string("/proc/cmdline").unwrap_or_default();
    if kernel_arguments.contains("usbpci_guest") { inside_the_guest() } else { boot_the_guest() }
}

fn boot_the_guest() {
    let keys = ["speed=super", "speed=high", "fw=stock"];
    let docks = keys.map(|key| Served::with(&format!("{},{key}", suite::CARD)));
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tools/guest/run"));
    for served in &docks {
        guest.arg("--usb").arg(&served.socket);
    }
    guest.args(["--timeout", "400"]).arg(std::env::current_exe().unwrap());
    guest.args(["--ignored", "--nocapture", "--exact", "kernel::real_stacks_conform"]);
    let output = guest.output().unwrap();
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && report.contains("1 passed"), "{report}");
    docks.iter().for_each(|served| assert_eq!(served.dock.violations(), []));
}

fn inside_the_guest() {
    let devices = usb::list().unwrap();
    let find = |class, speed| {
        let mut all = devices.iter();
        all.find(|device| (device.interface_class, device.speed) == (class, speed)).unwrap()
    };
    for &stack in STACKS {
        for speed in [Speed::Super, Speed::High] {
            println!("{stack} at {speed}");
            suite::run(&|| usb::open(find(0xff, speed), stack).unwrap());
        }
        zero_copy_buffers_leave_room_for_others(find(0xff, Speed::Super), stack);
    }
    let stock = find(0x08, Speed::Super);
    // usbredir carries no bulk streams here, so the driver is told to ignore UAS.
    let no_uas = format!("quirks={:04x}:{:04x}:u", stock.vendor_id, stock.product_id);
    let driver = Command::new("modprobe").args(["usb-storage", &no_uas, "delay_use=600"]).status();
    assert!(driver.unwrap().success());
    for &stack in STACKS {
        the_storage_driver_yields_and_returns(stock, stack);
    }
}

fn zero_copy_buffers_leave_room_for_others(device: &DeviceInfo, stack: Stack) {
    let mut usb = suite::claimed(&|| usb::open(device, stack).unwrap());
    let buffers: Vec<_> = (0..64).map(|_| usb.allocate(512 << 10)).collect();
    assert_eq!(buffers.iter().filter(|buffer| buffer.is_zero_copy()).count(), 16);
    drop(buffers);
    assert!(usb.allocate(512 << 10).is_zero_copy());

    let limit = "/sys/module/usbcore/parameters/usbfs_memory_mb";
    std::fs::write(limit, "1").unwrap();
    let refused = usb.allocate(2 << 20);
    assert!(!refused.is_zero_copy() && refused.capacity() >= 2 << 20);
    std::fs::write(limit, "16").unwrap();

    let mut survivor = usb.allocate(4096);
    drop(usb);
    survivor.extend_from_slice(b"still mapped");
    assert!(survivor.is_zero_copy() && &survivor[..] == b"still mapped");
    suite::claimed(&|| usb::open(device, stack).unwrap());
}

fn the_storage_driver_yields_and_returns(device: &DeviceInfo, stack: Stack) {
    assert_eq!(device.has_uas, Some(true));
    let assert_held_by_driver = || {
        let error = usb::open(device, stack).unwrap().perform(Operation::Claim).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Busy);
        assert!(error.message().contains("the usb-storage driver"), "{error}");
    };
    assert_held_by_driver();
    let mut usb = usb::open(device, stack).unwrap();
    for operation in [Operation::DetachAndClaim, Operation::Reset, Operation::Configure] {
        usb.perform(operation).unwrap();
        usb.perform(Operation::SelectSetting).unwrap();
    }
    drop(usb);
    assert_held_by_driver();
}
