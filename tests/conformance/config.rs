//! Identity, configuration space, the list of BARs, reset, and optional abilities.

use usbpci::device::{InterruptKind, Reset};
use usbpci::pci::BarKind;
use usbpci::{Caching, ErrorKind, PciDeviceExt};

use crate::cases;
use crate::subject::{Case, Fixture, refusal};

pub const CASES: &[Case] = cases![
    identity_matches_config_space,
    config_reads_at_any_length_and_alignment,
    config_writes_touch_only_the_bytes_given,
    config_access_is_bounds_checked,
    bars_agree_with_config_space,
    only_memory_bars_map,
    an_impossible_resize_changes_nothing,
    reset_restores_the_configuration,
    interrupts_are_refused_unless_announced,
];

const COMMAND: u16 = 0x04;
const FIRST_BAR: u16 = 0x10;
/// Writable, and of no meaning to the card.
pub const INTERRUPT_LINE: u16 = 0x3c;

fn identity_matches_config_space(Fixture { device, .. }: Fixture) {
    let identity = device.identity();
    assert_eq!(device.read_config_u16(0).unwrap(), identity.vendor);
    assert_eq!(device.read_config_u16(2).unwrap(), identity.device);
    assert_eq!(device.read_config_u32(8).unwrap() >> 8, identity.class);
    assert!(!identity.location.is_empty());
}

fn config_reads_at_any_length_and_alignment(Fixture { device, .. }: Fixture) {
    let dwords = (0..64).step_by(4).map(|offset| device.read_config_u32(offset).unwrap());
    let header: Vec<u8> = dwords.flat_map(u32::to_le_bytes).collect();
    for offset in 0..12 {
        for len in [0, 1, 2, 3, 4, 5, 8, 11, 52] {
            let mut data = vec![0xee; len];
            device.read_config(offset, &mut data).unwrap();
            assert_eq!(data, header[offset.into()..][..len], "{len} bytes at {offset}");
        }
    }
}

fn config_writes_touch_only_the_bytes_given(Fixture { device, .. }: Fixture) {
    let before = device.read_config_u32(INTERRUPT_LINE).unwrap();
    device.write_config(INTERRUPT_LINE, &[before as u8 ^ 0x5a]).unwrap();
    assert_eq!(device.read_config_u32(INTERRUPT_LINE).unwrap(), before ^ 0x5a);
    device.write_config(INTERRUPT_LINE + 1, &before.to_le_bytes()[1..]).unwrap();
    assert_eq!(device.read_config_u32(INTERRUPT_LINE).unwrap(), before ^ 0x5a);
    device.write_config(INTERRUPT_LINE, &[before as u8]).unwrap();

    let command = device.read_config_u16(COMMAND).unwrap();
    for enabled in [false, true, command & 4 != 0] {
        device.set_bus_master(enabled).unwrap();
        let expected = command & !4 | u16::from(enabled) << 2;
        assert_eq!(device.read_config_u16(COMMAND).unwrap(), expected);
    }
}

fn config_access_is_bounds_checked(Fixture { device, .. }: Fixture) {
    for (offset, len) in [(4096, 1), (4093, 4), (0, 4097), (u16::MAX, 2)] {
        assert_eq!(refusal(device.read_config(offset, &mut vec![0; len])), ErrorKind::InvalidInput);
        assert_eq!(refusal(device.write_config(offset, &vec![0; len])), ErrorKind::InvalidInput);
    }
    assert_ne!(device.read_config_u16(COMMAND).unwrap() & 2, 0, "memory decoding is on");
}

fn bars_agree_with_config_space(Fixture { device, .. }: Fixture) {
    let bars = device.bars().unwrap();
    assert!(!bars.is_empty() && bars.is_sorted_by(|a, b| a.index < b.index), "{bars:?}");
    for bar in bars {
        let register = |index: u8| device.read_config_u32(FIRST_BAR + 4 * u16::from(index));
        let low = register(bar.index).unwrap();
        assert!(bar.size.is_power_of_two(), "{bar:?}");
        assert_eq!(low & 1 != 0, bar.kind == BarKind::Io, "{bar:?}");
        if bar.kind != BarKind::Io {
            assert_eq!(low & 4 != 0, bar.kind.is_64_bit(), "{bar:?}");
            assert_eq!(low & 8 != 0, bar.kind.is_prefetchable(), "{bar:?}");
            let high = if bar.kind.is_64_bit() { register(bar.index + 1).unwrap() } else { 0 };
            let address = u64::from(high) << 32 | u64::from(low & !0xf);
            assert_eq!(bar.address, Some(address));
            assert!(address.is_multiple_of(bar.size), "{bar:?}");
        }
    }
}

fn only_memory_bars_map(Fixture { device, .. }: Fixture) {
    let bars = device.bars().unwrap();
    for index in (0..7).chain([u8::MAX]) {
        let region = device.map_bar(index, Caching::Uncached);
        match bars.iter().find(|bar| bar.index == index && bar.kind != BarKind::Io) {
            Some(bar) => assert_eq!(region.unwrap().len(), bar.size),
            None => assert_eq!(refusal(region), ErrorKind::InvalidInput, "BAR {index}"),
        }
    }
}

fn an_impossible_resize_changes_nothing(Fixture { device, .. }: Fixture) {
    let bars = device.bars().unwrap();
    for (index, size) in [(bars[0].index, 0), (bars[0].index, 3 << 20), (0, 1 << 62), (6, 1 << 20)]
    {
        let kind = refusal(device.resize_bar(index, size));
        assert!(matches!(kind, ErrorKind::InvalidInput | ErrorKind::Unsupported), "{kind:?}");
    }
    assert_eq!(device.bars().unwrap(), bars);
}

fn reset_restores_the_configuration(Fixture { device, .. }: Fixture) {
    let configuration = || {
        let mut registers = [0; 24];
        device.read_config(FIRST_BAR, &mut registers).unwrap();
        (registers, device.read_config_u16(COMMAND).unwrap() & 2, device.bars().unwrap())
    };
    let before = configuration();
    for kind in [Reset::Function, Reset::Bus] {
        if let Err(error) = device.reset(kind) {
            assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
        }
        assert_eq!(configuration(), before, "after a {kind} reset");
    }
}

fn interrupts_are_refused_unless_announced(Fixture { device, .. }: Fixture) {
    let outcomes = [InterruptKind::Msi, InterruptKind::MsiX]
        .map(|kind| device.interrupts(kind, 1).map(drop).map_err(|error| error.kind()));
    let is_refused = outcomes == [Err(ErrorKind::Unsupported); 2];
    assert!(is_refused || device.features().interrupts, "{outcomes:?}");
}
