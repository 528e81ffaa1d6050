use crate::support::Tool;

#[test]
fn bad_selectors_are_usage_errors_that_list_the_choices() {
    let tool = Tool::new();
    assert!(tool.fails(2, "-d floppy:0 up").contains("sim:CARD"));
    assert!(tool.fails(2, "-d sim:voodoo up").contains("rx7900xtx"));
    assert!(tool.fails(2, "-d sim:a750,speed=warp up").contains("super+"));
    assert!(tool.fails(2, "-d sim:a750 -s 4 up").contains("04:00.0"));
    assert!(tool.fails(1, "-d sim:a750 -s 09:00.0 config read 0").contains("09:00.0"));
}

#[test]
fn global_options_work_after_the_command_and_from_the_environment() {
    let tool = Tool::new();
    assert_eq!(tool.ok("config read 0 2 -d SIM:RX9070 -s 04:00.1"), "0x1002\n");
    let output =
        tool.command("config read 2 2").env("USBPCI_DEVICE", "sim:pm174x").output().unwrap();
    assert_eq!(output.stdout, b"0xa826\n");
}

#[test]
fn an_empty_slot_fails_and_says_why() {
    assert!(Tool::new().fails(1, "-d sim:empty up").contains("slot is empty"));
}

#[test]
fn status_power_and_reset_report_in_json() {
    let tool = Tool::new();
    assert_eq!(tool.json("-d sim:rx9070,speed=high status")["speed"], "high");
    assert_eq!(tool.json("-d sim:empty status")["link"]["state"], "detect");
    assert_eq!(tool.json("-d sim:rx9070 power off")["link"]["state"], "off");
    assert_eq!(tool.json("-d sim:rx9070 power on")["link"]["state"], "up");
    assert_eq!(tool.json("-d sim:rx9070 reset bus")["reset"], "bus");
    assert_eq!(tool.json("-d sim:pm174x reset")["reset"], "function");
    assert_eq!(tool.json("-d sim:pm174x reset bridge")["reset"], "bridge");
}

#[test]
fn unbind_takes_the_function_that_s_names() {
    // No machine has this domain, so nothing is ever unbound.
    for card in ["fffffffe:01:00.0", "-d pci:fffffffe:01:00.0"] {
        let error = Tool::new().fails(1, &format!("unbind {card} -s 01:00.1"));
        assert!(error.contains("fffffffe:01:00.1"), "{error}");
    }
}
