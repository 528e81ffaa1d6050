//! The PCI Express capability.

use std::fmt;

use super::{Capability, CapabilityId, find_capability};
use crate::{Error, Layer, Result};

pub(super) const DEVICE_CAPABILITIES: u16 = 0x04;
pub(super) const DEVICE_CONTROL: u16 = 0x08;
pub(super) const DEVICE_STATUS: u16 = 0x0a;
const LINK_CAPABILITIES: u16 = 0x0c;
pub(super) const LINK_CONTROL: u16 = 0x10;
pub(super) const DEVICE_CONTROL_2: u16 = 0x28;
pub(super) const LINK_CONTROL_2: u16 = 0x30;

/// The role of a function in the PCI Express hierarchy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PortType {
    /// An ordinary endpoint.
    Endpoint,
    /// An endpoint that may use I/O space.
    LegacyEndpoint,
    /// A port of a root complex.
    RootPort,
    /// The side of a switch that faces the host.
    UpstreamPort,
    /// A side of a switch that faces a card.
    DownstreamPort,
    /// A bridge to conventional PCI.
    BridgeToPci,
    /// A bridge from conventional PCI.
    BridgeFromPci,
    /// An endpoint inside a root complex.
    IntegratedEndpoint,
    /// A root complex's event collector.
    EventCollector,
}

impl PortType {
    /// The role that a PCI Express capability states, unless it is a reserved one.
    pub fn of(capability: &Capability) -> Option<Self> {
        Some(match capability.header >> 20 & 0xf {
            _ if capability.id != CapabilityId::EXPRESS => return None,
            0 => Self::Endpoint,
            1 => Self::LegacyEndpoint,
            4 => Self::RootPort,
            5 => Self::UpstreamPort,
            6 => Self::DownstreamPort,
            7 => Self::BridgeToPci,
            8 => Self::BridgeFromPci,
            9 => Self::IntegratedEndpoint,
            10 => Self::EventCollector,
            _ => return None,
        })
    }

    /// Whether the bus behind is a link, which has room for one device.
    pub(crate) fn leads_to_link(self) -> bool {
        matches!(self, Self::RootPort | Self::DownstreamPort | Self::BridgeFromPci)
    }
}

impl fmt::Display for PortType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Endpoint => "Endpoint",
            Self::LegacyEndpoint => "Legacy Endpoint",
            Self::RootPort => "Root Port",
            Self::UpstreamPort => "Upstream Port",
            Self::DownstreamPort => "Downstream Port",
            Self::BridgeToPci => "PCI Express to PCI Bridge",
            Self::BridgeFromPci => "PCI to PCI Express Bridge",
            Self::IntegratedEndpoint => "Root Complex Integrated Endpoint",
            Self::EventCollector => "Root Complex Event Collector",
        })
    }
}

/// A link's rate, as its generation: 1 is 2.5 GT/s. It prints as the rate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct LinkSpeed(pub u8);

impl LinkSpeed {
    pub(crate) fn check(self) -> Result<()> {
        if (1..=6).contains(&self.0) {
            return Ok(());
        }
        Err(Error::invalid(Layer::Input, format!("PCI Express has no generation {}", self.0))
            .advise("choose 1 to 6"))
    }
}

/// The speed that a function is set to train to. The capability's first version has no setting.
pub(crate) fn target_speed(
    mut read: impl FnMut(u16) -> Result<u32>,
    express: &Capability,
) -> Result<Option<LinkSpeed>> {
    if express.header >> 16 & 0xf < 2 {
        return Ok(None);
    }
    let target = read(express.offset + LINK_CONTROL_2)? as u8 & 0xf;
    Ok((target != 0).then_some(LinkSpeed(target)))
}

impl fmt::Display for LinkSpeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const RATES: [&str; 7] =
            ["unknown", "2.5 GT/s", "5 GT/s", "8 GT/s", "16 GT/s", "32 GT/s", "64 GT/s"];
        f.pad(RATES.get(usize::from(self.0)).unwrap_or(&RATES[0]))
    }
}

/// What one end of a link can do, and what the link does now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ExpressLink {
    /// The highest rate of this end.
    pub max_speed: LinkSpeed,
    /// The lanes of this end.
    pub max_width: u8,
    /// The rate in use.
    pub speed: LinkSpeed,
    /// The lanes in use.
    pub width: u8,
    /// Whether the link is being trained.
    pub training: bool,
    /// Whether the data link layer is up, where the port reports it.
    pub active: Option<bool>,
}

impl ExpressLink {
    /// Reads a function's link registers, or gives `None` if it has no link.
    pub fn read(mut read: impl FnMut(u16) -> Result<u32>) -> Result<Option<Self>> {
        match find_capability(&mut read, CapabilityId::EXPRESS)? {
            Some(express) => Self::read_at(read, &express),
            None => Ok(None),
        }
    }

    pub(crate) fn is_up(&self) -> bool {
        self.active.unwrap_or(self.width != 0)
    }

    pub(super) fn read_at(
        mut read: impl FnMut(u16) -> Result<u32>,
        express: &Capability,
    ) -> Result<Option<Self>> {
        if let Some(PortType::IntegratedEndpoint | PortType::EventCollector) = PortType::of(express)
        {
            return Ok(None);
        }
        let capable = read(express.offset + LINK_CAPABILITIES)?;
        let status = read(express.offset + LINK_CONTROL)? >> 16;
        Ok(Some(Self {
            max_speed: LinkSpeed(capable as u8 & 0xf),
            max_width: (capable >> 4) as u8 & 0x3f,
            speed: LinkSpeed(status as u8 & 0xf),
            width: (status >> 4) as u8 & 0x3f,
            training: status & 1 << 11 != 0,
            active: (capable & 1 << 20 != 0).then_some(status & 1 << 13 != 0),
        }))
    }
}
