use super::*;
use crate::ErrorKind;
use crate::sim::fabric::card_file::{BUILT_IN, parse};
use crate::sim::fabric::spec::Role;

const ENDPOINT: &str = "[[function]]\npath = \"00.0\"\nid = \"1234:abcd\"\nclass = 0x030000\n";

fn entry(path: &str, class: u32) -> String {
    format!("[[function]]\npath = \"{path}\"\nid = \"1234:5678\"\nclass = {class}\n")
}

#[test]
fn built_in_cards_load_in_any_case() {
    let counts =
        BUILT_IN.map(|(name, _)| Host::new(&name.to_uppercase()).fabric.tree.functions.len());
    assert_eq!(counts.map(|count| count - 2), [4, 4, 4, 4, 2, 1, 5, 3, 1, 0]);
    assert!(!Host::new("empty").fabric.has_card());
}

#[test]
fn an_unknown_card_lists_the_choices() {
    let error = Host::open("voodoo\x1b", &[]).err().unwrap().to_string();
    assert!(error.contains("rx7900xtx") && error.contains("qemu-edu"), "{error}");
    assert!(!error.contains('\x1b'));
    assert_eq!(Host::open("/nonexistent.toml", &[]).err().unwrap().kind(), ErrorKind::NotFound);
}

#[test]
fn files_read_as_people_save_them() {
    let bars = "bars = [{ index = 0, size = \" 16 kib\", kind = \"mem32-pref\" }]\n";
    let text =
        format!("\u{feff}name = \"é\"\n{ENDPOINT}{bars}").to_uppercase().replace('\n', "\r\n");
    let mut host = Host::from_text(&text).unwrap();
    host.open_bridges(2);
    host.set(SLOT + 0x10, !0);
    assert_eq!((host.get(SLOT), host.get(SLOT + 0x10)), (0xabcd_1234, 0xffff_c008));
}

#[test]
fn port_types_follow_from_the_shape_whatever_the_order() {
    let bridges = ["00.0/1f.0/00.0", "00.0", "00.0/1f.0", "00.0/02.0"].map(|p| entry(p, 0x06_0400));
    let card = parse(&(bridges.concat() + &entry("00.0/02.0/03.0", 0))).unwrap();
    assert_eq!(
        card.iter().map(|function| function.role).collect::<Vec<_>>(),
        [
            Role::UpstreamPort,
            Role::PciBridge,
            Role::Endpoint,
            Role::DownstreamPort,
            Role::UpstreamPort
        ]
    );
}

#[test]
fn errors_name_the_file_and_the_entry() {
    let bar = |fields: &str| format!("{ENDPOINT}bars = [{{ {fields} }}]");
    let resizable = |sizes| bar(&format!("index=0, size='2M', kind='mem32', resizable={sizes}"));
    for (text, expected) in [
        ("name = ".into(), "line 1"),
        (format!("{ENDPOINT}colour = 1"), "line 5: unknown field `colour`"),
        (ENDPOINT.repeat(2), "line 5: function \"00.0\": an earlier function"),
        (ENDPOINT.replace("1234:", "1234"), "not a pair of IDs"),
        (ENDPOINT.replace("1234", "ffff"), "ffff is reserved"),
        (entry("00.0", 1 << 24), "six hex digits"),
        (entry("20.0", 0), "malformed"),
        (entry("01.0", 0), "only device 00"),
        (entry("00.1", 0), "no function 0"),
        (ENDPOINT.to_owned() + &entry("00.0/00.0", 0), "no bridge lies above"),
        (entry(&["00.0"; 255].join("/"), 0), "254 levels"),
        (ENDPOINT.repeat(1025), "1024 functions"),
        (" ".repeat((1 << 20) + 1), "at most 1 MiB"),
        (bar("index=0, size=24, kind='mem32'"), "BAR 0: size 24 B is not a power of two"),
        (bar("index=0, size=-1, kind='mem32'"), "not a size"),
        (bar("index=0, size='4GiB', kind='mem32'"), "to 2 GiB"),
        (bar("index=5, size=16, kind='mem64'"), "indexes 0 to 5"),
        (bar("index=255, size=16, kind='io'"), "indexes 0 to 5"),
        (bar("index=0, size=16, kind='rom'"), "mem64-pref"),
        (
            bar("index=0, size=16, kind='mem64' }, { index=1, size=16, kind='io'"),
            "BAR 1: it overlaps",
        ),
        (resizable("['4M', '8M']"), "outside its resizable range"),
        (resizable("['4K', '8M']"), "resizable: size 4 KiB"),
        (resizable("['2M']"), "two sizes"),
        (resizable("['2M', '4M']") + "\nextended = []", "ID 0x15"),
        (format!("{ENDPOINT}extended = [{{offset=0x100, id=1}}, {{offset=0x110, id=2}}]"), "0x110"),
        (format!("{ENDPOINT}prefetchable_window = 32"), "for bridges"),
        (format!("{ENDPOINT}express = 0x88"), "from 0x58 to 0x84"),
        (format!("{ENDPOINT}errors.correctable = 2"), "bits of 0x31c1"),
        (format!("{ENDPOINT}errors.correctable = 1\nextended = []"), "needs ID 0x01"),
        ("\u{feff} \r\n".into(), "is empty"),
        (format!("{ENDPOINT}rom = 16"), "rom: size 16 B"),
    ] {
        let error = Host::from_text(&text).err().expect(expected);
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        let error = error.to_string();
        assert!(error.contains("my card.TOML") && error.contains(expected), "{expected}: {error}");
    }
}

#[test]
fn the_manuals_example_loads() {
    let manual = include_str!("../../../../docs/cards.md");
    let example = manual.split("```toml").nth(1).unwrap().split("```").next().unwrap();
    assert_eq!(parse(example).unwrap().len(), 3);
}

#[test]
fn a_selector_takes_a_doubled_comma_in_a_path() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a card, mine.toml");
    std::fs::write(&path, ENDPOINT).unwrap();
    let spec = path.to_str().unwrap().replace(',', ",,") + ",absent=lost";
    crate::sim::Simulator::new(&spec).unwrap();
}

#[test]
fn express_capabilities_lie_where_real_ones_do() {
    for (card, in_slot) in [("rtx3090", 0x78), ("rtx5060ti", 0x78), ("rx9070", 0x58)] {
        let mut host = Host::new(card);
        host.open_bridges(2);
        let found =
            [at(0, 0, 0), at(1, 0, 0), SLOT].map(|function| host.capability(function, 0x10));
        assert_eq!(found, [0x80, 0x80, in_slot], "{card}");
    }
}

#[test]
fn capabilities_packed_as_bare_headers_keep_their_list() {
    let list = "extended = [{offset=0x100, id=3}, {offset=0x104, id=0x1e}, {offset=0x108, id=2}]";
    let mut host = Host::from_text(&format!("{ENDPOINT}{list}")).unwrap();
    host.open_bridges(2);
    assert_eq!([0x104, 0x108, 0x10c].map(|at| host.get(SLOT + at)), [0x1081_001e, 0x1_0002, 0]);
}
