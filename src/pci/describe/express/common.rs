//! What the groups of registers share.

use crate::pci::PortType::{self, *};
use crate::pci::describe::writer::Bits;

pub(super) const L0S_LATENCIES: [&str; 7] =
    ["<64ns", "<128ns", "<256ns", "<512ns", "<1us", "<2us", "<4us"];
pub(super) const L1_LATENCIES: [&str; 7] =
    ["<1us", "<2us", "<4us", "<8us", "<16us", "<32us", "<64us"];

/// A function's type, which decides the fields that it has.
#[derive(Clone, Copy)]
pub(super) struct Role(pub Option<PortType>);

impl Role {
    pub fn is(self, types: &[PortType]) -> bool {
        self.0.is_some_and(|own| types.contains(&own))
    }

    pub fn is_endpoint(self) -> bool {
        self.is(&[Endpoint, LegacyEndpoint])
    }

    pub fn is_port(self) -> bool {
        self.is(&[RootPort, UpstreamPort, DownstreamPort])
    }

    pub fn faces_down(self) -> bool {
        self.0.is_some_and(PortType::leads_to_link)
    }

    pub fn has_link(self) -> bool {
        !self.is(&[IntegratedEndpoint, EventCollector])
    }
}

/// Eight bits of value from bit `low` up, and two of scale.
pub(super) fn watts(register: Bits, low: u32) -> String {
    match (register.get(low + 7, low), register.get(low + 9, low + 8)) {
        (0xff, 0) => ">600W".into(),
        (value @ 0xf0.., 0) => format!("{}W", 250 + 25 * (value - 0xf0)),
        (value, scale) => format!("{}W", f64::from(value) / f64::from(10u32.pow(scale))),
    }
}
