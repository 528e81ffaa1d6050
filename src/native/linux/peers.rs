//! Which cards can reach each other's BARs.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use super::card::Card;
use super::routes;
use super::sysfs::{self, Host, Node};
use crate::Result;
use crate::device::{Caching, PciDevice, PciDeviceExt};
use crate::pci::Address;
use crate::sync::lock;

const AMD: u16 = 0x1022;
const ZEN: u32 = 0x17;
const INTEL: u16 = 0x8086;
/// The host bridges of Xeons, from Sandy Bridge on. Intel's others may drop reads between ports.
const XEON_HOST_BRIDGES: [u16; 10] =
    [0x3c00, 0x3c01, 0x2f00, 0x2f01, 0x2020, 0x2030, 0x2031, 0x2032, 0x2033, 0x09a2];

static OPEN_CARDS: Mutex<BTreeMap<String, Weak<Card>>> = Mutex::new(BTreeMap::new());

pub(super) fn register(card: &Arc<Card>) {
    lock(&OPEN_CARDS).insert(card.identity.location.clone(), Arc::downgrade(card));
}

pub(super) fn address(card: &Card, peer: &dyn PciDevice, index: u8) -> Result<Option<u64>> {
    let target = lock(&OPEN_CARDS).get(&peer.identity().location).and_then(Weak::upgrade);
    let Some(target) = target.filter(|target| has_path(&card.node, &target.node)) else {
        return Ok(None);
    };
    let bar = peer.memory_bar(index)?;
    let Some(address) = bar.address.filter(|_| card.can_dma()) else { return Ok(None) };
    let is_open = match card.bus_space()?.group() {
        Some(group) => {
            let open_window = || target.open_window(bar, Caching::Uncached);
            routes::open(card.node.address, group, target.node.address, address, open_window)?
        }
        None => true,
    };
    Ok(is_open.then_some(address))
}

/// A switch always forwards between its ports; a root complex need not, and does not tell.
fn has_path(from: &Node, to: &Node) -> bool {
    let top = |node: &Node| std::iter::successors(Some(node.clone()), Node::parent).last();
    let (Some(from_top), Some(to_top)) = (top(from), top(to)) else { return false };
    if from_top.address == to_top.address {
        return from.address != to.address;
    }
    let forwards = |top: &Node| {
        let host_bridge = top.host.node(Address { device: 0, function: 0, ..top.address });
        host_bridge.and_then(|node| node.describe()).is_ok_and(|it| match it.vendor {
            AMD => cpu_family(&top.host).is_some_and(|family| family >= ZEN),
            INTEL => XEON_HOST_BRIDGES.contains(&it.device),
            _ => false,
        })
    };
    forwards(&from_top) && forwards(&to_top)
}

fn cpu_family(host: &Host) -> Option<u32> {
    let table = sysfs::read(&host.path("proc/cpuinfo")).ok()?;
    let line = table.lines().find(|line| line.starts_with("cpu family"))?;
    line.split_once(':')?.1.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::super::fake::Fake;
    use super::*;

    #[test]
    fn a_path_needs_a_switch_or_a_root_complex_that_forwards() {
        let fake = Fake::new();
        let first = fake.function("00:01.0/01:00.0/02:00.0/03:00.0", 0x030000);
        let second = fake.function("00:01.0/01:00.0/02:01.0/04:00.0", 0x030000);
        let apart = fake.function("00:02.0/05:00.0", 0x030000);
        let host_bridge = fake.function("00:00.0", 0x060000);
        assert!(has_path(&first, &second));
        assert!(!has_path(&first, &first));
        for (vendor, device, forwards) in [("8086", "29c0", false), ("8086", "2020", true)] {
            host_bridge.write("vendor", vendor).unwrap();
            host_bridge.write("device", device).unwrap();
            assert_eq!(has_path(&first, &apart), forwards);
        }
        for (family, forwards) in [(21, false), (25, true)] {
            fake.file(
                "proc/cpuinfo",
                &format!("vendor_id\t: AuthenticAMD\ncpu family\t: {family}\n"),
            );
            host_bridge.write("vendor", "1022").unwrap();
            assert_eq!(has_path(&first, &apart), forwards);
        }
    }
}
