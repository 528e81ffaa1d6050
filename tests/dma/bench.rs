use serde_json::Value;

use crate::support::Tool;

pub fn rate(report: &Value, name: &str) -> Option<f64> {
    let result = report["results"].as_array()?.iter().find(|result| result["name"] == name)?;
    assert_eq!(result["modelled"], true);
    result["mb_per_s"].as_f64()
}

#[test]
fn the_streams_meet_their_targets_against_tinygrads_sequences() {
    for (firmware, download) in [("field", 450.0), ("usbpci", 600.0)] {
        let report = Tool::new().json(&format!("-d sim:rx7900xtx,fw={firmware} bench"));
        let rate = |name| rate(&report, name).unwrap();
        assert!(rate("dma-upload") >= rate("baseline-upload-pipelined").max(665.0), "{report:#}");
        assert!(rate("dma-upload-safe") > rate("baseline-upload-serial"), "{report:#}");
        assert!(rate("dma-upload-small-writes") >= 575.0, "{report:#}");
        assert!(rate("dma-download") >= download, "{report:#}");
        assert_eq!(report["skipped"].as_array().unwrap().len(), 0);
    }
}

#[test]
fn where_starts_are_lost_only_tinygrads_sequence_corrupts() {
    let report = Tool::new().json("-d sim:rx7900xtx,hazards=on bench --size 2MiB");
    let [ours, theirs] = &report["checks"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert!(ours["name"] == "dma-upload" && theirs["name"] == "baseline-upload-pipelined");
    let count = |check: &Value, key| check[key].as_u64().unwrap();
    assert!(count(ours, "lost_starts") > 0 && count(ours, "resent") > 0, "{ours}");
    assert_eq!((count(ours, "bytes"), count(ours, "wrong_bytes")), (2 << 20, 0));
    assert!(count(theirs, "wrong_bytes") > 0, "{theirs}");
}

#[test]
fn a_card_with_no_engine_is_told_what_was_left_out() {
    let tool = Tool::new();
    tool.write("card.toml", "[[function]]\npath = '00.0'\nid = '1234:5678'\nclass = 0x120000\n");
    let report = tool.json("-d sim:card.toml bench");
    assert!(rate(&report, "config-read").is_some() && rate(&report, "buffer-write").is_some());
    for (name, advice) in [("direct-write", "--scratch-bar"), ("dma-upload", "own driver")] {
        let skipped = report["skipped"].as_array().unwrap().iter().find(|it| it["name"] == name);
        assert!(skipped.unwrap()["reason"].as_str().unwrap().contains(advice));
    }
}

#[test]
fn bad_places_and_sizes_are_refused() {
    let tool = Tool::new();
    tool.fails(2, "-d sim:rx9070 bench --size 0");
    tool.fails(2, "-d sim:rx9070 bench --scratch-lba 0");
    assert!(tool.fails(1, "-d sim:rx9070 bench --scratch-bar 3").contains("no memory BAR 3"));
    let error = tool.fails(1, "-d sim:rx9070 bench --scratch-bar 5 --scratch-offset 1GiB");
    assert!(error.contains("outside BAR 5"), "{error}");
}
