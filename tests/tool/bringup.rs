//! The commands for bringing up an unknown card.

use serde_json::json;

use crate::support::Tool;

#[test]
fn config_takes_the_names_of_setpci() {
    let tool = Tool::new();
    let config = |line: &str| format!("-d sim:rx7900xtx config {line}");
    for (register, value) in
        [("device_id", "0x744c"), ("CAP_EXP+12.w", "0x1104"), ("34.b", "0x50"), ("52 1", "0x50")]
    {
        assert_eq!(tool.ok(&config(&format!("read {register}"))).trim(), value);
    }
    for write in
        ["CAP_EXP+8.w=1000:7000", "CAP_EXP+8.w 1000", "CAP_EXP+8 0x1000 -w 2", "0x6c 1:1 -w 2"]
    {
        assert_eq!(
            tool.json(&config(&format!("write {write}"))),
            json!({ "offset": 0x6c, "length": 2 })
        );
    }
    for (status, line, reason) in [
        (2, "read 3c", "3c.b"),
        (2, "write 3b 10", "3c.b"),
        (2, "read COMMANDO", "is not a register"),
        (2, "read CAP_EXP+1.w", "aligned"),
        (2, "write 4=6", "needs a width"),
        (2, "write COMMAND=10000", "16 bits"),
        (2, "write COMMAND=6:x", "hexadecimal"),
        (2, "write COMMAND", "VALUE"),
        (1, "read CAP_MSIX.w", "CAP_PM, CAP_EXP, CAP_MSI"),
        (1, "read SECONDARY_BUS", "another type of header"),
        (1, "read CAP_EXP+fff.b", "outside config space"),
        (1, "read --as-is COMMAND", "out of reach as things are"),
    ] {
        let stderr = tool.fails(status, &config(line));
        assert!(stderr.contains(reason) && !stderr.contains("violation"), "{line}: {stderr}");
    }
    tool.write("dump", tool.ok("-d sim:rx7900xtx lspci -xxx"));
    assert_eq!(tool.ok("config read -F dump -s 01:00.0 CAP_EXP+12.w"), "0x3023\n");
    assert!(tool.fails(1, "config read -F dump COMMAND").contains("choose with -s"));
    assert!(tool.fails(1, "config read -F dump -s 04:00.0 ECAP_AER.l").contains("the dump ends"));
}

#[test]
fn link_errors_rom_and_up_report_in_json() {
    let tool = Tool::new();
    let gpu = |line: &str| tool.json(&format!("-d sim:rx9060xt {line}"));
    let links = &gpu("link")["links"];
    assert_eq!(
        (&links[0]["speed"], &links[1]["device"]["address"]),
        (&json!(3), &json!("04:00.0"))
    );
    for (line, speed) in [("link speed gen1", 1), ("link speed 5.0GT/s", 2), ("link retrain", 3)] {
        assert_eq!(gpu(line)["links"][0]["speed"], speed);
    }
    let error = tool.fails(1, "-d sim:rx9060xt,gen=2 link speed 3");
    assert!(error.contains("retrained at 5 GT/s, not 8 GT/s"), "{error}");
    assert_eq!(gpu("errors --clear")["functions"][4]["errors"], json!([]));
    assert_eq!(gpu("rom read -o vbios.rom")["images"][1]["kind"], "efi");
    assert_eq!(tool.read("vbios.rom").len(), 128 << 10);
    for (option, size) in [
        ("--max-speed 1", 16u64 << 30),
        ("--keep-bar-sizes", 256 << 20),
        ("--bar-size 0=1GiB", 1 << 30),
    ] {
        assert_eq!(gpu(&format!("up {option}"))["functions"][4]["bars"][0]["size"], size);
    }
    assert!(tool.ok("-d sim:rx9060xt up").contains("Radeon RX 9060 XT (Navi 44)"));
    assert_eq!(gpu("bar wait 5 0x10 0:0xff")["value"], 0);
    assert!(
        tool.fails(1, "-d sim:rx9060xt bar wait 5 0 1 -t 20ms").contains("reads 0x0 after 20ms")
    );
    assert_eq!(gpu("bar read 5 8 --watch --duration 20ms --interval 5ms")["offset"], 8);
}

#[test]
fn an_empty_card_file_is_named_as_empty() {
    let tool = Tool::new();
    tool.write("card.toml", "");
    assert!(tool.fails(2, "-d sim:card.toml up").contains("card file card.toml is empty"));
    tool.write("card.toml", "name = 'nothing yet'");
    assert!(tool.fails(1, "-d sim:card.toml up").contains("lists no [[function]]"));
}

#[test]
#[cfg(unix)]
fn a_card_stays_as_it_was_left_and_an_owner_is_explained() {
    let served = crate::served::Served::new("rtx3090");
    let run = |line: &str| served.tool.ok(&format!("-d redir:dock {line}"));
    run("up --max-speed 2 --bar-size 1=512MiB");
    assert!(run("lspci -vvv -s 02:00.0").contains("BAR 1: current size: 512MB"));
    assert!(run("link").contains("Gen2 x2"));
    run("config write --as-is COMMAND=0:2");
    assert_eq!(run("config read --as-is COMMAND"), "0x0004\n");
    assert!(run("lspci --as-is -vv -s 02:00.0").contains("prefetchable) [disabled]"));
    run("up");
    assert_eq!(run("config read COMMAND"), "0x0006\n");

    let _owner = served.owner();
    let error = served.tool.fails(1, "-d redir:dock lspci -vvv");
    assert!(error.contains("holds the bridge") && error.contains("`usbpci serve`"), "{error}");
}

#[test]
#[cfg(unix)]
fn config_takes_several_registers_and_functions_and_undoes_no_write() {
    let served = crate::served::Served::new("rx7900xtx");
    let line = |line: &str| format!("-d redir:dock {line}");
    let run = |command: &str| served.tool.ok(&line(command));
    assert_eq!(run("config read --bare 4.w"), "0006\n");
    assert_eq!(run("bar read 5 0 2 --bare") + &run("config read 0 3 --bare"), "0000\n02104c\n");
    assert_eq!(run("config read COMMAND STATUS"), "0x0006\n0x0010\n");
    assert_eq!(run("-s 04:00 config read --bare DEVICE_ID 4.b"), "744c\n06\nab30\n06\n");
    let audio = served.tool.json(&line("config read -d ::0403 DEVICE_ID"));
    let read =
        json!({ "function": "04:00.1", "offset": 2, "length": 2, "data": "30ab", "value": 0xab30 });
    assert_eq!(audio, json!({ "registers": [read] }));

    run("config write CAP_EXP+8.w=2000:7000 COMMAND=2");
    assert_eq!(run("config read CAP_EXP+8.w COMMAND"), "0x2810\n0x0002\n");
    run("config write -s 04:00 3b.b=0,10");
    assert_eq!(run("config read -s 04:00 3c.b"), "0x10\n0x10\n");
    for (status, operands) in
        [(2, "3c.b=5 COMMAND=10000"), (1, "3c.b=5 CAP_MSIX.w=0"), (1, "fff.b=5,5"), (2, "3c.b=5 6")]
    {
        served.tool.fails(status, &line(&format!("config write {operands}")));
    }
    assert_eq!(run("config read 3c.b"), "0x10\n");
    assert!(served.tool.fails(1, &line("-s 09: config read 0")).contains("no function matches"));

    // Bits 8 to 13 give the size of the resizable BAR.
    run("config write COMMAND=0");
    run("config write ECAP_REBAR+8.l=900:3f00");
    assert_eq!(run("config read COMMAND ECAP_REBAR+9.b"), "0x0000\n0x09\n");
    assert!(served.tool.fails(0, &line("lspci")).contains("--as-is would leave it alone"));
    assert_eq!(served.tool.fails(0, &line("lspci")), "");
    assert_eq!(run("config read COMMAND ECAP_REBAR+9.b"), "0x0006\n0x0f\n");
}

#[test]
fn a_card_with_one_lane_trains_with_one_and_the_doctor_is_content() {
    let tool = Tool::new();
    let function = |path: &str, class: u32, keys: &str| {
        format!("[[function]]\npath = '{path}'\nid = '1234:5678'\nclass = {class}\n{keys}\n")
    };
    tool.write(
        "card.toml",
        function("00.0", 0x02_0000, "lanes = 1") + &function("00.1", 0x02_0000, ""),
    );
    for dock in ["sim:card.toml", "sim:card.toml,lanes=1"] {
        let report = tool.ok(&format!("-d {dock} doctor"));
        assert!(report.contains("up, Gen3 x1") && !report.contains("lane"), "{report}");
    }
    assert!(
        tool.ok("-d sim:card.toml -s 02:00.1 lspci -v").contains("x1, capable of 16 GT/s x1\n")
    );

    let switch = function("00.0", 0x06_0400, "") + &function("00.0/00.0", 0x06_0400, "");
    tool.write("card.toml", switch + &function("00.0/00.0/00.0", 0x02_0000, "lanes = 4"));
    let links = &tool.json("-d sim:card.toml link")["links"];
    assert_eq!((&links[0]["width"], &links[1]["width"]), (&json!(2), &json!(4)));
    tool.write("card.toml", function("00.0", 0x02_0000, "lanes = 3"));
    assert!(tool.fails(2, "-d sim:card.toml up").contains("lanes is 1, 2, 4, 8 or 16"));
}

#[test]
fn a_sagging_supply_comes_with_the_way_to_limit_the_card() {
    let advice = Tool::new().fails(1, "-d sim:rx9070,supply=sag status --watch --check");
    assert!(advice.contains("AM_POWER_LIMIT"), "{advice}");
}
