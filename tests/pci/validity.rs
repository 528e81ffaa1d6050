//! The rules of PCI, checked on the registers themselves with none of the library's decoders.

use std::ops::RangeInclusive;

use usbpci::asm24::Bridge;
use usbpci::pci::{BarKind, Layout};
use usbpci::{Caching, PciDeviceExt};

type Span = RangeInclusive<u64>;

/// Where the card's DMA reaches the chip.
const CHIP_DMA: Span = 0x20_0000..=0x82_ffff;

fn apart(a: &Span, b: &Span) -> bool {
    a.is_empty() || b.is_empty() || a.end() < b.start() || b.end() < a.start()
}

fn inside(a: &Span, b: &Span) -> bool {
    b.contains(a.start()) && b.contains(a.end())
}

pub fn check(bridge: &Bridge, layout: &Layout) {
    let (mut bars, mut ports) = (Vec::new(), Vec::new());
    for function in layout.functions() {
        let at = function.address;
        let device = bridge.device(Some(at)).unwrap();
        let register = |offset: u16| u64::from(device.read_config_u32(offset).unwrap());
        assert_eq!(register(0x04) & 7, 6, "command of {at}");
        for bar in &function.bars {
            let offset = 0x10 + 4 * u16::from(bar.index);
            let low = register(offset);
            if bar.kind == BarKind::Io {
                assert_eq!((low, bar.address), (1, None), "I/O BAR of {at}");
                continue;
            }
            let start = low & !0xf | if low & 4 != 0 { register(offset + 4) << 32 } else { 0 };
            assert_eq!((Some(start), start % bar.size), (bar.address, 0), "{bar:?} of {at}");
            bars.push((at, low & 8 != 0, start..=start + bar.size - 1));
        }
        let is_bridge = register(0x0c) >> 16 & 0x7f == 1;
        assert_eq!(register(if is_bridge { 0x38 } else { 0x30 }), 0, "ROM of {at}");
        if is_bridge {
            let [primary, secondary, subordinate, ..] = register(0x18).to_le_bytes();
            assert!(primary == at.bus && primary < secondary && secondary <= subordinate, "{at}");
            let window = |low: u64, base: u64, limit: u64| {
                base << 32 | (low & 0xfff0) << 16..=limit << 32 | low | 0xf_ffff
            };
            let memory = window(register(0x20), 0, 0);
            let prefetchable = match register(0x24) {
                0 => window(0xfff0, 0, 0),
                low => window(low, register(0x28), register(0x2c)),
            };
            ports.push((at, secondary..=subordinate, [memory, prefetchable]));
        }
    }

    for (n, (at, is_prefetchable, bar)) in bars.iter().enumerate() {
        assert!(bars[..n].iter().all(|(.., other)| apart(bar, other)), "{bar:x?} of {at} overlaps");
        assert!(apart(bar, &CHIP_DMA));
        for (port, buses, [memory, prefetchable]) in &ports {
            let is_right = if buses.contains(&at.bus) {
                inside(bar, memory) || *is_prefetchable && inside(bar, prefetchable)
            } else {
                apart(bar, memory) && apart(bar, prefetchable)
            };
            assert!(is_right, "{port} misroutes {bar:x?} of {at}");
        }
    }
    for (at, buses, windows) in &ports {
        assert!(windows.iter().all(|window| apart(window, &CHIP_DMA)), "{at} blocks DMA");
        for (other, other_buses, other_windows) in ports.iter().filter(|port| port.0 > *at) {
            let is_right = if buses.contains(&other.bus) {
                let mut pairs = other_windows.iter().zip(windows);
                buses.contains(other_buses.end())
                    && pairs.all(|(a, b)| a.is_empty() || inside(a, b))
            } else {
                (buses.end() < other_buses.start() || other_buses.end() < buses.start())
                    && windows.iter().all(|a| other_windows.iter().all(|b| apart(a, b)))
            };
            assert!(is_right, "{at} and {other} conflict");
        }
    }
    reach_every_bar(bridge, layout);
}

/// The last dword of each BAR holds a value of its own, which also proves the BAR's size.
fn reach_every_bar(bridge: &Bridge, layout: &Layout) {
    let mut ends = Vec::new();
    for function in layout.functions() {
        let device = bridge.device(Some(function.address)).unwrap();
        for bar in function.bars.iter().filter(|bar| bar.kind != BarKind::Io) {
            let region = device.map_bar(bar.index, Caching::Uncached).unwrap();
            ends.push(region.slice(bar.size - 4, 4).unwrap());
        }
    }
    ends.iter().zip(1..).for_each(|(end, value)| end.write_u32(0, value).unwrap());
    ends.iter().zip(1..).for_each(|(end, value)| assert_eq!(end.read_u32(0).unwrap(), value));
}
