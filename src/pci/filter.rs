//! Choosing functions by position or by ID, as pciutils' `-s` and `-d` do.

use std::str::FromStr;

use super::Address;
use crate::{Error, Layer, Result};

/// A hexadecimal number up to `most`, or an empty field or `*` for any.
fn field(text: Option<&str>, most: u32) -> Option<Option<u32>> {
    match text.map(str::trim) {
        None | Some("" | "*") => Some(None),
        Some(digits) => u32::from_str_radix(digits, 16).ok().filter(|&n| n <= most).map(Some),
    }
}

fn all_match<const N: usize>(wanted: [Option<u32>; N], found: [u32; N]) -> bool {
    wanted.into_iter().zip(found).all(|(wanted, found)| wanted.is_none_or(|wanted| wanted == found))
}

/// `[[[DOMAIN]:]BUS]:][DEVICE][.[FUNCTION]]`, where a part that is left out matches anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SlotFilter([Option<u32>; 4]);

impl SlotFilter {
    /// Whether it covers `at`. An address without a domain is in domain 0.
    pub fn matches(&self, at: Address) -> bool {
        all_match(
            self.0,
            [at.domain.unwrap_or(0), at.bus.into(), at.device.into(), at.function.into()],
        )
    }
}

impl From<Address> for SlotFilter {
    fn from(at: Address) -> Self {
        Self([at.domain, Some(at.bus.into()), Some(at.device.into()), Some(at.function.into())])
    }
}

impl FromStr for SlotFilter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (rest, function) = text.split_once('.').unwrap_or((text, ""));
            let mut parts = rest.rsplit(':');
            let (device, bus) = (field(parts.next(), 0x1f)?, field(parts.next(), 0xff)?);
            let all = [field(parts.next(), u32::MAX)?, bus, device, field(Some(function), 7)?];
            parts.next().is_none().then_some(Self(all))
        };
        parse().ok_or_else(|| {
            Error::invalid(Layer::Input, format!("{text:?} is not a PCI address or part of one"))
                .advise("write it like 04:00.0, 04:00, 04: or .1")
        })
    }
}

/// `[VENDOR]:[DEVICE][:CLASS[:INTERFACE]]`, where a part that is left out matches anything, as
/// does an `x` among the four digits of the class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IdFilter {
    wanted: [Option<u32>; 4],
    open_digits: u32,
}

impl IdFilter {
    /// Whether it covers a function with these IDs and this 24-bit class code.
    pub fn matches(&self, vendor: u16, device: u16, class: u32) -> bool {
        let found = [vendor.into(), device.into(), class >> 8 & !self.open_digits, class & 0xff];
        all_match(self.wanted, found)
    }
}

impl FromStr for IdFilter {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let lower = text.to_ascii_lowercase();
            let mut parts = lower.split(':');
            let (vendor, device) =
                (field(parts.next(), 0xffff)?, field(Some(parts.next()?), 0xffff)?);
            let class = parts.next().unwrap_or("").trim();
            let open = |mask: u32, digit| mask << 4 | if digit == 'x' { 0xf } else { 0 };
            let open_digits = class.chars().fold(0, open);
            let class = field(Some(&class.replace('x', "0")), 0xffff)?;
            let wanted = [vendor, device, class, field(parts.next(), 0xff)?];
            parts.next().is_none().then_some(Self { wanted, open_digits })
        };
        parse().ok_or_else(|| {
            Error::invalid(Layer::Input, format!("{text:?} is not a filter of IDs"))
                .advise("write it like 1002:744c, 1002: or ::0403")
        })
    }
}
