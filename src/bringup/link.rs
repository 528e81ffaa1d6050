//! The links on the way to a function: what they do, and changing that.

use serde::Serialize;

use super::path::{live_reader, with_path};
use crate::pci::{
    self, Address, CapabilityId, ConfigBus, ConfigReply, ErrorLog, ExpressLink, LinkSpeed,
    PortType, Severity, find_capability,
};
use crate::{Clock, Error, Layer, PciDevice, PciDeviceExt, Result};

/// Display and audio.
const GPU_CLASSES: [u32; 2] = [0x03, 0x04];

/// One link. Speeds serialise as their generation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Hop {
    /// The port above it, unless the back end cannot see that.
    pub port: Option<LinkEnd>,
    /// The function below it, if that is on the path and has a PCI Express capability.
    pub device: Option<LinkEnd>,
    /// Whether it is up.
    pub up: bool,
    /// The rate in use.
    pub speed: LinkSpeed,
    /// The lanes in use.
    pub width: u8,
}

/// One end of a link. Its counts are of the kinds of error that [`errors`](super::errors) shows,
/// since PCI Express does not count how often each has happened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LinkEnd {
    /// The function.
    pub address: Address,
    /// Its highest rate.
    pub max_speed: LinkSpeed,
    /// Its lanes.
    pub max_width: u8,
    /// The rate that it is set to train to, if it has such a setting.
    pub target_speed: Option<LinkSpeed>,
    /// How many kinds of correctable error it has flagged.
    pub correctable: usize,
    /// How many kinds of non-fatal error.
    pub non_fatal: usize,
    /// How many kinds of fatal error.
    pub fatal: usize,
    /// On how many lanes it has seen errors.
    pub bad_lanes: usize,
}

/// Every link from the root down to `device`, and if that is a downstream port, the one below it.
pub fn links(device: &dyn PciDevice) -> Result<Vec<Hop>> {
    with_path(device, |path| Ok(survey(path)?.into_iter().map(|(_, hop)| hop).collect()))
}

/// Sets the card's link to `speed` and retrains it. It fails if the link comes up at another.
///
/// The card's link is the one directly above `device`, or above its own switch if it is a GPU
/// with one. For any other link, pass the port above it. The port keeps the setting when the
/// card is reset.
pub fn set_link_speed(device: &dyn PciDevice, speed: LinkSpeed) -> Result<Hop> {
    speed.check()?;
    retrain(device, Some(speed))
}

/// Retrains the link that [`set_link_speed`] would change. The card keeps its state.
pub fn retrain_link(device: &dyn PciDevice) -> Result<Hop> {
    retrain(device, None)
}

fn retrain(device: &dyn PciDevice, speed: Option<LinkSpeed>) -> Result<Hop> {
    with_path(device, |path| {
        let (position, hop) = card_link(path, survey(path)?)?;
        let port = path[position].identity().address;
        if let Some(speed) = speed {
            let ends = hop.port.iter().chain(&hop.device);
            if let Some(LinkEnd { address, max_speed, .. }) =
                ends.min_by_key(|end| end.max_speed).filter(|end| end.max_speed < speed)
            {
                let message = format!("{address} runs at {max_speed} at most, not {speed}");
                return Err(Error::invalid(Layer::Pcie, message)
                    .advise(format!("choose generation {} or lower", max_speed.0)));
            }
            // Of a device's functions, only the first has the setting.
            if let Some(end) = hop.device.filter(|end| end.address.function == 0) {
                pci::set_target_speed(&mut Only(path[position + 1]), end.address, speed)?;
            }
        }
        device.flush()?;
        let reached = pci::retrain(&mut Only(path[position]), port, speed)?.speed;
        match speed {
            Some(speed) if speed != reached => Err(pci::wrong_speed(port, reached, speed)),
            _ => Ok(card_link(path, survey(path)?)?.1),
        }
    })
}

/// The hops, each with the position in `path` of its first known end.
fn survey(path: &[&dyn PciDevice]) -> Result<Vec<(usize, Hop)>> {
    let mut hops: Vec<(usize, Hop)> = Vec::new();
    for (position, function) in path.iter().enumerate() {
        let Some((role, link, end)) = link_end(*function)? else { continue };
        let ExpressLink { speed, width, .. } = link;
        // A function that answers proves its link, whatever the port reports.
        let up = link.is_up() || position + 1 < path.len();
        let hop = Hop { port: None, device: None, up, speed, width };
        match hops.last_mut() {
            _ if role.leads_to_link() => hops.push((position, Hop { port: Some(end), ..hop })),
            Some((above, hop)) if *above + 1 == position => hop.device = Some(end),
            // The chip's upstream port has no link above it.
            _ if role == PortType::UpstreamPort && position == 0 => {}
            _ => hops.push((position, Hop { device: Some(end), ..hop })),
        }
    }
    Ok(hops)
}

fn link_end(function: &dyn PciDevice) -> Result<Option<(PortType, ExpressLink, LinkEnd)>> {
    let mut read = live_reader(function)?;
    let Some(express) = find_capability(&mut read, CapabilityId::EXPRESS)? else { return Ok(None) };
    let (Some(role), Some(link)) = (PortType::of(&express), ExpressLink::read(&mut read)?) else {
        return Ok(None);
    };
    let log = ErrorLog::read(&mut read)?;
    let end = LinkEnd {
        address: function.identity().address,
        max_speed: link.max_speed,
        max_width: link.max_width,
        target_speed: pci::target_speed(&mut read, &express)?,
        correctable: log.count(Severity::Correctable),
        non_fatal: log.count(Severity::NonFatal),
        fatal: log.count(Severity::Fatal),
        bad_lanes: log.lanes.len(),
    };
    Ok(Some((role, link, end)))
}

fn card_link(path: &[&dyn PciDevice], mut hops: Vec<(usize, Hop)>) -> Result<(usize, Hop)> {
    let function = path[path.len() - 1].identity();
    if let [.., (outer, _), _] = hops[..]
        && GPU_CLASSES.contains(&(function.class >> 16))
        && path[outer + 1].identity().vendor == function.vendor
    {
        hops.pop();
    }
    hops.pop().filter(|(_, hop)| hop.port.is_some()).ok_or_else(|| {
        let message = format!("{} shows no port above {}", function.location, function.address);
        Error::unsupported(Layer::Pcie, message)
            .advise("choose a function below a link; if it is served, serve it with `usbpci serve`")
    })
}

/// One function as a bus, whatever the address.
struct Only<'a>(&'a dyn PciDevice);

impl ConfigBus for Only<'_> {
    fn read(&mut self, _: Address, offset: u16) -> Result<ConfigReply> {
        self.0.read_config_u32(offset).map(ConfigReply::Done)
    }

    fn write(&mut self, _: Address, offset: u16, data: &[u8]) -> Result<ConfigReply> {
        self.0.write_config(offset, data).map(|()| ConfigReply::Done(0))
    }

    fn clock(&self) -> Clock {
        self.0.clock()
    }
}
