//! Finds out who the server is, which cards it has, and what their BARs are.

use std::iter::repeat_n;

use super::access::transfer;
use super::link::{Link, NO_REASON};
use crate::device::Identity;
use crate::pci::registers::HEADER;
use crate::pci::{Address, Bar, BarKind, BarRegister, Snapshot};
use crate::remote::frame::{Command, DIALECTS, GREETING, Request};
use crate::remote::{Dialect, Locator};
use crate::text::printable;
use crate::{Error, ErrorKind, Layer, Result};

/// The vendors and base classes that we ask tinygrad's server for, since it has no wildcard:
/// AMD's and NVIDIA's display controllers, and AMD's accelerators.
const TINYGRAD_CARDS: [(u16, u8); 3] = [(0x1002, 0x03), (0x10de, 0x03), (0x1002, 0x12)];
/// A mask and an ID of zero.
const ANY_DEVICE: [u8; 8] = [0; 8];
const MAX_LISTING: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Peer {
    Usbpci,
    Tinygrad,
    TinyGpu,
}

pub(super) fn greet(link: &mut Link, locator: &Locator) -> Result<(Peer, Dialect)> {
    let (peer, spoken) = match link.call(Request::new(Command::PING, 0, [GREETING, 0, 0])) {
        Ok([GREETING, dialect]) => (Peer::Usbpci, DIALECTS.decode(dialect)),
        Ok(_) => (Peer::Tinygrad, None),
        Err(error) if error.message().ends_with(NO_REASON) => {
            (Peer::TinyGpu, Some(Dialect::Handles))
        }
        Err(error) => return Err(error),
    };
    link.greeted = peer == Peer::Usbpci;
    link.frame_by_frame = peer == Peer::TinyGpu;
    match (spoken, locator.dialect) {
        (Some(spoken), Some(wanted)) if spoken != wanted => {
            let message = format!("{} speaks the {spoken} dialect, not {wanted}", locator.endpoint);
            Err(Error::invalid(Layer::Remote, message).advise(format!("use dialect={spoken}")))
        }
        _ => Ok((peer, spoken.or(locator.dialect).unwrap_or_default())),
    }
}

/// Points `link` at the card that `locator` names, by default the server's first.
pub(super) fn choose(
    link: &mut Link,
    peer: Peer,
    locator: &Locator,
    function: Option<Address>,
) -> Result<Identity> {
    let cards = list(link, peer, locator.vendor)?;
    let is_at = |name: &str, wanted: Address| {
        let fits = |at: Address| at == Address { domain: wanted.domain.or(at.domain), ..wanted };
        name.parse().is_ok_and(fits)
    };
    let chosen = cards.iter().find(|(index, name)| {
        locator.index.is_none_or(|wanted| wanted == *index)
            && function.is_none_or(|wanted| is_at(name, wanted))
    });
    let Some((index, name)) = chosen else {
        let wanted = locator.index.map_or("card".into(), |index| format!("device {index}"));
        let place = function.map(|address| format!(" at {address}")).unwrap_or_default();
        let names: Vec<_> = cards.iter().map(|(i, name)| format!("{i} ({name})")).collect();
        let advice = match names[..] {
            [] => "name its vendor in the selector, like ,vendor=144d".into(),
            _ => format!("choose from {}", printable(&names.join(", "))),
        };
        let message = format!("{} serves no {wanted}{place}", locator.endpoint);
        return Err(Error::new(Layer::Remote, ErrorKind::NotFound, message).advise(advice));
    };
    link.device = *index;
    let [ids, _, class] = read_dwords(link, 0)?;
    let address: Address = name.parse().unwrap_or_default();
    Ok(Identity::new(locator.to_string(), address, ids as u16, (ids >> 16) as u16, class >> 8))
}

fn list(link: &mut Link, peer: Peer, vendor: Option<u16>) -> Result<Vec<(u32, String)>> {
    let queries = match (peer, vendor) {
        (Peer::TinyGpu, _) => return Ok(vec![(0, "TinyGPU".into())]),
        (Peer::Tinygrad, None) => TINYGRAD_CARDS.to_vec(),
        _ => vec![(vendor.unwrap_or(0), 0)],
    };
    let mut cards = Vec::new();
    for (vendor, class) in queries {
        let args = [class.into(), ANY_DEVICE.len() as u64, vendor.into()];
        let probe = Request::new(Command::PROBE, 0, args);
        let (_, text) = link.call_for_data(probe, &ANY_DEVICE, MAX_LISTING, |len| len)?;
        cards.extend(String::from_utf8_lossy(&text).lines().filter_map(|line| {
            let (name, index) = line.rsplit_once(':')?;
            Some((index.parse().ok()?, name.to_owned()))
        }));
    }
    cards.sort();
    Ok(cards)
}

/// The kinds come from config space and the sizes from MAP_BAR, which also opens each for access.
pub(super) fn map_bars(link: &mut Link, peer: Peer, dialect: Dialect) -> Result<Vec<Bar>> {
    let header: [u32; 7] = read_dwords(link, HEADER.into())?;
    let bytes = header.iter().flat_map(|dword| dword.to_le_bytes());
    let config =
        Snapshot::new(Address::default(), repeat_n(0, HEADER.into()).chain(bytes).collect());
    let trailer = if dialect == Dialect::Addresses { 8 } else { 0 };
    let mut bars = Vec::new();
    for BarRegister { index, kind, address: programmed } in config.bars() {
        // Other servers can tell the size only of a BAR that they can map.
        if peer != Peer::Usbpci && (kind == BarKind::Io || programmed.is_none()) {
            continue;
        }
        let request = Request::new(Command::MAP_BAR, index.into(), [0; 3]);
        let ([reported, size], _) = link.call_for_data(request, &[], 8, |_| trailer)?;
        // TinyGPU reports where it mapped the BAR, not where the bus has it.
        let reported = Some(reported).filter(|&address| address != 0);
        let address = if peer == Peer::TinyGpu { programmed } else { reported };
        bars.push(Bar::new(index, kind, address, size));
    }
    Ok(bars)
}

fn read_dwords<const N: usize>(link: &mut Link, offset: u64) -> Result<[u32; N]> {
    let mut dwords = [[0; 4]; N];
    transfer(link, Command::CFG_READ, 0, offset, dwords.as_flattened_mut())?;
    Ok(dwords.map(u32::from_le_bytes))
}
