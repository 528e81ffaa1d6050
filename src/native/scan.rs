//! Choosing among the functions of this machine.

use crate::pci::Address;
use crate::{Error, ErrorKind, Layer, Result};

/// A PCI function of this machine.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostFunction {
    /// Where it sits.
    pub address: Address,
    /// The vendor ID.
    pub vendor: u16,
    /// The device ID.
    pub device: u16,
    /// Base class, subclass and programming interface.
    pub class: u32,
    /// The Linux driver that has it.
    pub driver: Option<String>,
}

/// Which functions a driver supports. The default matches all.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    vendor: Option<u16>,
    devices: Vec<(u16, u16)>,
    class: (u32, u32),
}

impl Filter {
    /// Asks for this vendor ID.
    #[must_use]
    pub fn vendor(self, vendor: u16) -> Self {
        Self { vendor: Some(vendor), ..self }
    }

    /// Accepts the device IDs that equal `id` under `mask`, besides those of earlier calls.
    #[must_use]
    pub fn device(mut self, mask: u16, id: u16) -> Self {
        self.devices.push((mask, id & mask));
        self
    }

    /// Asks for a 24-bit class code that equals `class` under `mask`.
    #[must_use]
    pub fn class(self, mask: u32, class: u32) -> Self {
        Self { class: (mask, class & mask), ..self }
    }

    /// Whether `function` meets every condition.
    pub fn matches(&self, function: &HostFunction) -> bool {
        let accepts = |(mask, id): &(u16, u16)| function.device & mask == *id;
        self.vendor.is_none_or(|vendor| vendor == function.vendor)
            && (self.devices.is_empty() || self.devices.iter().any(accepts))
            && function.class & self.class.0 == self.class.1
    }
}

/// Picks from `found` by an index (`1`), a range (`0-3`) or a list of both (`3,0-1`), in that
/// order and each at most once.
pub fn pick<'a, T>(found: &'a [T], indices: &str) -> Result<Vec<&'a T>> {
    let mut taken = vec![false; found.len()];
    let mut picked = Vec::new();
    for part in indices.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = match (first.trim().parse::<usize>(), last.trim().parse()) {
            (Ok(first), Ok(last)) if first <= last => first..=last,
            _ => {
                return Err(Error::invalid(Layer::Input, format!("{indices:?} picks no devices"))
                    .advise("write it like 1, 0-3 or 0,2"));
            }
        };
        if *range.end() >= found.len() {
            let message = format!("there is no device {} among {}", range.end(), found.len());
            return Err(
                Error::new(Layer::Input, ErrorKind::NotFound, message).advise("count from 0")
            );
        }
        let fresh = range.filter(|&index| !std::mem::replace(&mut taken[index], true));
        picked.extend(fresh.map(|index| &found[index]));
    }
    Ok(picked)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_needs_every_condition_and_any_device() {
        let address = Address::default();
        let gpu =
            HostFunction { address, vendor: 0x1002, device: 0x744c, class: 0x30000, driver: None };
        let amd = Filter::default().vendor(0x1002).class(0xff_0000, 0x03_0200);
        assert!(Filter::default().matches(&gpu));
        assert!(amd.clone().device(0xffff, 0x7550).device(0xff00, 0x7400).matches(&gpu));
        assert!(!amd.clone().device(0xffff, 0x7400).matches(&gpu));
        assert!(!amd.clone().vendor(0x10de).matches(&gpu));
        assert!(!amd.class(0xff_ff00, 0x03_0200).matches(&gpu));
    }

    #[test]
    fn picks_by_index_list_and_range() {
        let found = ['a', 'b', 'c', 'd'];
        let picked = |indices| pick(&found, indices).map(String::from_iter).map_err(|e| e.kind());
        assert_eq!(picked("2"), Ok("c".into()));
        assert_eq!(picked(" 3, 0 - 1,1\r\n"), Ok("dab".into()));
        assert_eq!(picked("0-4000000000"), Err(ErrorKind::NotFound));
        for bad in ["", "1,", "2-1", "-1", "a"] {
            assert_eq!(picked(bad), Err(ErrorKind::InvalidInput), "{bad}");
        }
    }
}
