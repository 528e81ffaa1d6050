//! Random topologies, as card files on the simulator.

use fastrand::Rng;
use usbpci::device::Reset;

use crate::card_file::{dock_with, function};
use crate::validity;

struct Card {
    random: Rng,
    text: String,
    /// The class and the number of BARs of each function.
    functions: Vec<(u32, usize)>,
}

impl Card {
    fn new(seed: u64) -> Self {
        let mut card =
            Self { random: Rng::with_seed(seed), text: String::new(), functions: vec![] };
        card.add_device("", 0, 0);
        card
    }

    fn one_in(&mut self, n: u8) -> bool {
        self.random.u8(..n) == 0
    }

    fn add_device(&mut self, above: &str, device: u8, depth: u8) {
        for number in 0..8 {
            if number > 0 && !self.one_in(12) {
                continue;
            }
            let path = format!("{above}{device:02x}.{number}");
            let is_bridge = depth < 5 && self.functions.len() < 20 && self.random.u8(..6) > depth;
            self.add_function(&path, is_bridge);
            // Below a switch's upstream port come its other ports; below those, mostly links.
            let devices = if depth.is_multiple_of(2) || self.one_in(6) { 32 } else { 1 };
            for child in 0..devices {
                if is_bridge && if devices == 1 { !self.one_in(5) } else { self.one_in(14) } {
                    self.add_device(&format!("{path}/"), child, depth + 1);
                }
            }
        }
    }

    fn add_function(&mut self, path: &str, is_bridge: bool) {
        let bars = self.bars(if is_bridge { 2 } else { 6 });
        let mut keys = format!("bars = [{}]\n", bars.join(", "));
        let window = format!("prefetchable_window = {}\n", 32 * self.random.u8(..2));
        for key in ["rom = '64KiB'\n", "retry_ms = 400\n", "cyclic_capabilities = true\n", &window]
        {
            if self.one_in(8) && (is_bridge || key != window) {
                keys += key;
            }
        }
        let class = if is_bridge { 0x060400 } else { [0x030000, 0x040300][self.random.usize(..2)] };
        self.text += &function(path, class, &keys);
        self.functions.push((class, bars.len()));
    }

    fn bars(&mut self, registers: u8) -> Vec<String> {
        let mut bars = Vec::new();
        let mut index = self.random.u8(..3);
        while index < registers {
            let kinds = ["io", "mem32", "mem32-pref", "mem64", "mem64-pref", "mem64-pref"];
            let kind = kinds[self.random.usize(..if index + 1 < registers { 6 } else { 3 })];
            let shift = self.random.u32(4..if kind == "io" { 9 } else { 25 });
            let mut keys = format!("index = {index}, kind = '{kind}', size = {}", 1u64 << shift);
            if kind == "mem64-pref" && shift >= 20 {
                keys += &format!(", resizable = ['1MiB', {}]", 1u64 << self.random.u32(shift..42));
            }
            bars.push(format!("{{ {keys} }}"));
            index += 1 + u8::from(kind.starts_with("mem64")) + self.random.u8(..2);
        }
        bars
    }
}

#[test]
fn random_topologies_get_valid_layouts_that_survive_a_reset() {
    for seed in 0..48 {
        let mut card = Card::new(seed);
        println!("seed {seed}");
        let dock = dock_with(&card.text);
        let bridge = dock.bridge();
        let layout = bridge.up().unwrap();
        let on_card = &layout.functions()[2..];
        let mut found: Vec<_> = on_card.iter().map(|f| (f.class, f.bars.len())).collect();
        found.sort();
        card.functions.sort();
        assert_eq!(found, card.functions);
        validity::check(&bridge, &layout);

        bridge.device(Some(on_card[0].address)).unwrap().reset(Reset::Bus).unwrap();
        let writes = dock.sim.stats().config_writes;
        assert_eq!(bridge.up().unwrap(), layout);
        // A card with nothing but bridges is scanned again.
        assert_eq!(dock.sim.stats().config_writes == writes, layout.main_function().is_some());
        if seed % 4 == 0 {
            validity::check(&bridge, &bridge.up_afresh().unwrap());
        }
    }
}
