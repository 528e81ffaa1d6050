use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::pci::{Bar, Forwarding};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

pub(in crate::pci) fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(2464), failure_persistence: None, ..Config::default() }
}

fn policy() -> Policy {
    Policy {
        mem32: 256 * MIB..4 * GIB,
        mem64: 32 * GIB..1 << 40,
        retry_timeout: Duration::ZERO,
        grow_bars: true,
    }
}

/// A BAR's kind, its size, and the largest size that it can be given.
type Need = (BarKind, u64, u64);

#[derive(Clone, Debug)]
struct Node {
    bars: Vec<Need>,
    /// For a bridge: whether its prefetchable window has 64 bits, and what is behind it.
    behind: Option<(bool, Vec<Node>)>,
}

fn endpoint(bars: &[Need]) -> Node {
    Node { bars: bars.to_vec(), behind: None }
}

fn bridge(bars: &[Need], behind: Vec<Node>) -> Node {
    Node { bars: bars.to_vec(), behind: Some((true, behind)) }
}

fn fixed(kind: BarKind, size: u64) -> Need {
    (kind, size, size)
}

/// What a scan would find, with `card` behind chip ports that have `chip_bars`.
fn scanned(vendor: u16, chip_bars: &[Need], card: Vec<Node>) -> Vec<Function> {
    fn add(node: &Node, address: Address, vendor: u16, last_bus: &mut u8, all: &mut Vec<Function>) {
        let (mut bars, mut resizable) = (Vec::new(), Vec::new());
        for (index, &(kind, size, largest)) in (0..).step_by(2).zip(&node.bars) {
            bars.push(Bar::new(index, kind, None, size));
            let offered = largest - size + largest;
            resizable.extend((largest > size).then_some(ResizableBar {
                index,
                control: 0x208,
                size,
                offered,
            }));
        }
        let bridge = node.behind.as_ref().map(|(is_wide, children)| {
            *last_bus += 1;
            let secondary = *last_bus;
            for (device, child) in (0..).zip(children) {
                add(child, Address::new(secondary, device, 0), vendor, last_bus, all);
            }
            Forwarding {
                primary: address.bus,
                secondary,
                subordinate: *last_bus,
                memory: None,
                prefetchable: None,
                prefetchable_is_64_bit: *is_wide,
            }
        });
        all.push(Function {
            address,
            vendor,
            device: 1,
            class: 0x030000,
            bars,
            resizable,
            bridge,
            power_control: None,
        });
    }
    let mut all = Vec::new();
    let chip = bridge(chip_bars, vec![bridge(chip_bars, card)]);
    add(&chip, Address::default(), vendor, &mut 0, &mut all);
    all.sort_by_key(|function| function.address);
    all
}

fn main_bars(layout: &Layout) -> Vec<(u64, u64)> {
    let bars = &layout.main_function().unwrap().bars;
    bars.iter().map(|bar| (bar.address.unwrap(), bar.size)).collect()
}

#[test]
fn an_amd_card_lands_where_it_is_known_to_work_whatever_the_chip_needs() {
    let gpu = endpoint(&[
        (BarKind::Mem64Pref, 256 * MIB, 64 * GIB),
        (BarKind::Mem64Pref, 2 * MIB, 256 * MIB),
        fixed(BarKind::Mem32, MIB),
    ]);
    let card = bridge(&[fixed(BarKind::Mem32, 0x4000)], vec![bridge(&[], vec![gpu])]);
    let functions = scanned(AMD, &[fixed(BarKind::Mem32, 16 * MIB)], vec![card]);
    let bars = main_bars(&plan(functions, &policy()).unwrap());
    assert_eq!(bars, [(32 * GIB, 32 * GIB), (64 * GIB, 2 * MIB), (256 * MIB, MIB)]);
}

#[test]
fn video_memory_grows_to_the_largest_size_that_fits() {
    let gpu = endpoint(&[
        (BarKind::Mem64Pref, 16 * MIB, 32 * MIB),
        (BarKind::Mem64Pref, 64 * MIB, 1 << 45),
    ]);
    let bars = main_bars(&plan(scanned(0x10de, &[], vec![gpu]), &policy()).unwrap());
    assert_eq!(bars, [(512 * GIB - 16 * MIB, 16 * MIB), (512 * GIB, 512 * GIB)]);
}

#[test]
fn the_low_range_can_be_filled_to_the_last_byte() {
    let bars = [2 * GIB, GIB, 512 * MIB, 256 * MIB].map(|size| fixed(BarKind::Mem32, size));
    let card = vec![endpoint(&bars[..2]), endpoint(&bars[2..])];
    let layout = plan(scanned(1, &[], card), &policy()).unwrap();
    assert_eq!(layout.functions()[0].bridge.as_ref().unwrap().memory, Some(policy().mem32));
}

#[test]
fn what_cannot_fit_is_named() {
    for (kind, size) in [(BarKind::Mem64, 4 * GIB), (BarKind::Mem64Pref, 1 << 63)] {
        let card = endpoint(&[fixed(BarKind::Mem32, MIB), fixed(kind, size), fixed(kind, size)]);
        let error = plan(scanned(1, &[], vec![card]), &policy()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::OutOfMemory);
        assert!(error.message().contains(&format!("02:00.0 with {}", Size(size))), "{error}");
    }
}

fn needs(most: usize, largest_low: u32, largest_high: u32) -> impl Strategy<Value = Vec<Need>> {
    let low = prop::sample::select(&[BarKind::Mem32, BarKind::Mem32Pref, BarKind::Mem64][..]);
    let need = prop_oneof![
        1 => Just(fixed(BarKind::Io, 256)),
        4 => (low, 4..=largest_low).prop_map(|(kind, shift)| fixed(kind, 1 << shift)),
        2 => (4..=largest_high).prop_map(|shift| fixed(BarKind::Mem64Pref, 1 << shift)),
        1 => (0..22).prop_map(|more| (BarKind::Mem64Pref, MIB, MIB << more)),
    ];
    prop::collection::vec(need, 0..=most)
}

fn cards(largest_low: u32, largest_high: u32) -> impl Strategy<Value = Vec<Function>> {
    let leaf = needs(3, largest_low, largest_high).prop_map(|bars| endpoint(&bars));
    let card = leaf.prop_recursive(4, 24, 4, move |child| {
        let behind = (prop::bool::weighted(0.9), prop::collection::vec(child, 0..4));
        (needs(1, largest_low, largest_high), behind)
            .prop_map(|(bars, behind)| Node { bars, behind: Some(behind) })
    });
    (needs(1, 20, 20), card).prop_map(|(chip, card)| scanned(0x10de, &chip, vec![card]))
}

/// The rules of PCI, checked for every pair and without the planner's notions.
fn check(layout: &Layout) {
    let inside = |a: &Range<u64>, b: &Range<u64>| b.start <= a.start && a.end <= b.end;
    let apart = |a: &Range<u64>, b: &Range<u64>| a.end <= b.start || b.end <= a.start;
    let bridges = || layout.functions().iter().filter_map(|function| function.bridge.as_ref());
    let mut placed: Vec<Range<u64>> = Vec::new();
    for function in layout.functions() {
        for bar in &function.bars {
            assert_eq!(bar.address.is_none(), bar.kind == BarKind::Io);
            let Some(start) = bar.address else { continue };
            let range = start..start + bar.size;
            let is_high = bar.kind == BarKind::Mem64Pref && inside(&range, &policy().mem64);
            assert!(start % bar.size == 0 && (is_high || inside(&range, &policy().mem32)));
            assert!(placed.iter().all(|other| apart(other, &range)));
            for bridge in bridges() {
                if (bridge.secondary..=bridge.subordinate).contains(&function.address.bus) {
                    let window = if is_high { &bridge.prefetchable } else { &bridge.memory };
                    assert!(inside(&range, window.as_ref().unwrap()));
                    assert!(bridge.prefetchable_is_64_bit || !is_high);
                } else {
                    let mut windows = bridge.memory.iter().chain(&bridge.prefetchable);
                    assert!(windows.all(|window| apart(window, &range)));
                }
            }
            placed.push(range);
        }
    }
    for bridge in bridges() {
        let pools = [(&bridge.memory, policy().mem32), (&bridge.prefetchable, policy().mem64)];
        for (window, pool) in pools {
            let Some(window) = window else { continue };
            assert!(inside(window, &pool) && placed.iter().any(|bar| inside(bar, window)));
        }
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn modest_cards_always_get_a_valid_layout(functions in cards(22, 22)) {
        check(&plan(functions, &policy()).unwrap());
    }

    #[test]
    fn any_card_gets_a_valid_layout_or_a_refusal(functions in cards(31, 40)) {
        match plan(functions, &policy()) {
            Ok(layout) => check(&layout),
            Err(error) => prop_assert_eq!(error.kind(), ErrorKind::OutOfMemory),
        }
    }

    #[test]
    fn planning_again_changes_nothing(functions in cards(22, 22)) {
        let layout = plan(functions, &policy()).unwrap();
        prop_assert_eq!(&plan(layout.functions().to_vec(), &policy()).unwrap(), &layout);
    }

    #[test]
    fn a_damaged_layout_is_refused_or_still_consistent(
        functions in cards(22, 22),
        place in any::<prop::sample::Index>(),
        number in prop_oneof![0..40u64, Just(u64::MAX), (0..64).prop_map(|n| 1u64 << n)],
    ) {
        let layout = plan(functions, &policy()).unwrap();
        let mut text = serde_json::to_string(&layout).unwrap();
        prop_assert_eq!(&serde_json::from_str::<Layout>(&text).unwrap(), &layout);

        let values = text.match_indices("\":").map(|(at, _)| at + 2);
        let numbers: Vec<_> = values.filter(|&at| text.as_bytes()[at].is_ascii_digit()).collect();
        let start = *place.get(&numbers);
        let digits = text[start..].bytes().take_while(u8::is_ascii_digit).count();
        text.replace_range(start..start + digits, &number.to_string());
        if let Ok(damaged) = serde_json::from_str::<Layout>(&text) {
            let outcome = super::place(damaged.functions().to_vec(), &policy());
            prop_assert!(outcome.err().is_none_or(|error| error.kind() == ErrorKind::OutOfMemory));
        }
    }
}
