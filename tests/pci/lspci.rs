//! The output of `lspci` and `up`.

use serde_json::{Value, json};

use crate::support::Tool;

pub fn functions(tool: &Tool, line: &str) -> Vec<Value> {
    tool.json(line)["functions"].as_array().unwrap().clone()
}

#[test]
fn up_and_lspci_print_the_same_json() {
    let tool = Tool::new();
    let listed = functions(&tool, "-d sim:rx7900xtx up");
    assert_eq!(listed, functions(&tool, "-d sim:rx7900xtx lspci"));
    assert_eq!(listed.len(), 6);
    let gpu = &listed[4];
    let identity = ["address", "vendor", "device", "class"].map(|key| gpu[key].as_str().unwrap());
    assert_eq!(identity, ["04:00.0", "1002", "744c", "030000"]);
    let memory = 32u64 << 30;
    assert_eq!(
        gpu["bars"][0],
        json!({ "index": 0, "kind": "mem64-pref", "address": memory, "size": memory })
    );
    assert_eq!(gpu["bars"][2], json!({ "index": 4, "kind": "io", "address": null, "size": 256 }));
    let capabilities = gpu["capabilities"].as_array().unwrap();
    assert!(capabilities.contains(&json!({ "offset": 0x200, "id": 0x15, "extended": true })));
    assert_eq!(capabilities[0].as_object().unwrap().len(), 2);
}

#[test]
fn a_dump_shows_what_the_card_showed_except_for_sizes() {
    let tool = Tool::new();
    tool.write("dump", tool.ok("-d sim:a750 lspci -v -xxxx"));
    let mut expected = functions(&tool, "-d sim:a750 lspci");
    for function in &mut expected {
        function["address"] = format!("0000:{}", function["address"].as_str().unwrap()).into();
        let bars = function["bars"].as_array_mut().unwrap();
        bars.iter_mut().for_each(|bar| bar["size"] = json!(null));
    }
    assert_eq!(functions(&tool, "lspci -F dump"), expected);
    assert_eq!(tool.ok("lspci -F dump"), tool.ok("-d sim:a750 lspci"));
}

#[test]
fn each_hex_form_has_its_length() {
    let tool = Tool::new();
    for (flag, rows) in [("-x", 4), ("-xxx", 16), ("-xxxx", 256)] {
        let text = tool.ok(&format!("-d sim:pm174x -s 02:00.0 lspci {flag}"));
        assert_eq!(text.trim_end().lines().count(), 1 + rows, "{text}");
        assert!(text.lines().nth(1).unwrap().starts_with("00: 4d 14 26 a8 06 00"), "{text}");
    }
}

#[test]
fn a_bridge_that_leads_to_its_own_bus_is_drawn_once() {
    let tool = Tool::new();
    let rows = "00: 34 12 78 56 00 00 00 00 00 00 04 06 00 00 01 00\n18: 01 01 01 00";
    tool.write("dump", format!("01:00.0 loop\n{rows}\n"));
    let tree = tool.ok("lspci -t -F dump");
    assert_eq!(tree, "-[0000:01]---00.0-[01]--\n");
}

#[test]
fn a_tree_for_one_function_keeps_the_way_to_it() {
    let tool = Tool::new();
    let tree = tool.ok("-d sim:a750 lspci -t -s 05:00.0");
    assert!(
        tree.ends_with("-[03-05]----04.0-[05]----00.0\n") && tree.lines().count() == 1,
        "{tree}"
    );
}

#[test]
fn failures_say_why() {
    let tool = Tool::new();
    tool.write("notes", "not a dump");
    for (line, reason) in [
        ("-d sim:empty up", "card"),
        ("-d sim:pm174x -s 09:00.0 lspci", "no function 09:00.0"),
        ("lspci -F no-such-dump", "no-such-dump"),
        ("lspci -F notes", "PCI address"),
    ] {
        let stderr = tool.fails(1, line);
        assert!(stderr.contains(reason), "{line}: {stderr}");
    }
}
