//! The short version of the million operations.

use crate::support::Tool;

fn soak(keys: &str, operations: u64) {
    let result = Tool::new().json(&format!("-d sim:{keys} soak --operations {operations}"));
    assert_eq!(result["operations"], operations);
    for key in ["corruptions", "repeated_side_effects", "reported_losses"] {
        assert_eq!(result[key], 0, "{result}");
    }
    assert_eq!(result["failed_operations"], 0, "{result}");
    for key in ["usb_errors", "recoveries"] {
        assert!(result[key].as_u64().unwrap() > 10, "{result}");
    }
}

#[test]
fn the_field_firmware_at_one_error_in_1000() {
    soak("rx7900xtx,fw=field,errors=0.001", 15_000);
}

#[test]
fn the_field_firmware_on_a_terrible_cable() {
    soak("rx9070,fw=field,errors=0.02,speed=high,hazards=on", 2_000);
    soak("rx9070,fw=field,errors=0.02,build=april,hazards=on", 2_000);
}

#[test]
fn our_firmware() {
    soak("rx7900xtx,fw=usbpci,errors=0.01", 2_000);
}

#[test]
fn both_firmwares_under_bursts_of_errors() {
    soak("rx7900xtx,fw=field,errors=0.01,burst=1", 2_000);
    soak("rx7900xtx,fw=usbpci,errors=0.01,burst=1", 2_000);
}

#[test]
fn a_card_that_is_not_known_to_have_memory_is_written_only_where_told() {
    let tool = Tool::new();
    let output = tool.run("-d sim:pm174x soak --duration 100ms");
    assert!(output.status.success());
    assert!(String::from_utf8_lossy(&output.stderr).contains("BARs are left out"));
    assert!(
        tool.ok("-d sim:pm174x soak --operations 200 --scratch-bar 0").contains("Corruptions  0")
    );
    tool.fails(1, "-d sim:pm174x soak --scratch-bar 0 --scratch-offset 1GiB");
    tool.fails(2, "-d sim:pm174x soak --operations 1 --duration 1");
}
