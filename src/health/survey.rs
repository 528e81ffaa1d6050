//! A walk of the bus as it is, by reads alone, whoever set it up.

use std::time::Duration;

use serde::Serialize;

use crate::asm24::Bridge;
use crate::pci::registers::{CLASS_AND_REVISION, COMMAND, HEADER, HeaderType};
use crate::pci::{self, Address, CapabilityId, PortType, SLOT_DEPTH, Visitor};
use crate::{ErrorKind, Layer, Result};

/// From the start of the power management capability.
const POWER_CONTROL: u16 = 4;
/// Below the chip's two ports.
pub const SLOT_BUS: u8 = 2;
/// A GPU that resets itself is silent for half of this.
const SELF_RESET_TIME: Duration = Duration::from_secs(1);
/// How long a function may ask for retries after a reset, as in bring-up.
const READY_TIME: Duration = Duration::from_secs(5);

#[derive(Debug, Serialize)]
pub struct Hop {
    pub address: Address,
    #[serde(serialize_with = "hex_id")]
    pub id: (u16, u16),
    pub class: u32,
    pub is_bridge: bool,
    pub decodes_memory: bool,
    /// Its power state, unless that is D0.
    pub sleeps_in: Option<&'static str>,
    /// The highest generation and the lanes of its own end of its link.
    pub capable_of: Option<(u8, u8)>,
    /// The generation that it is set to train to.
    pub target_generation: Option<u8>,
    #[serde(skip)]
    is_downstream_port: bool,
    #[serde(skip)]
    link_is_active: bool,
}

fn hex_id<S: serde::Serializer>(id: &(u16, u16), serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{:04x}:{:04x}", id.0, id.1))
}

/// A place where something should answer, or could.
#[derive(Debug, Serialize)]
pub struct Silence {
    pub address: Address,
    pub behind: Option<Address>,
    /// Otherwise it may be an empty port of a switch.
    pub is_required: bool,
}

#[derive(Debug, Default, Serialize)]
pub struct Survey {
    /// Each bridge comes before what lies behind it.
    pub hops: Vec<Hop>,
    pub silences: Vec<Silence>,
    /// Whether some bridge has no usable bus numbers, which hides what is behind it.
    pub is_partial: bool,
    pub bring_up_error: Option<String>,
    /// The functions that bring-up has woken, and from which state.
    pub woken: Vec<(Address, &'static str)>,
}

impl Survey {
    pub fn take(bridge: &Bridge) -> Result<Self> {
        let mut surveyor = Surveyor { bridge, survey: Self::default() };
        pci::walk(&mut surveyor)?;
        Ok(surveyor.survey)
    }

    /// As [`take`](Self::take), but first brings up a card that sleeps or is not set up.
    pub fn take_whole(bridge: &Bridge) -> Result<Self> {
        let mut survey = Self::take(bridge)?;
        if survey.has_gap() {
            bridge.clock().sleep(SELF_RESET_TIME);
            survey = Self::take(bridge)?;
        }
        if survey.is_running() || survey.has_gap() && !survey.is_asleep() {
            return Ok(survey);
        }
        let bring_up_error = match bridge.up() {
            Err(error) if error.layer() != Layer::Pcie => return Err(error),
            outcome => outcome.err().map(|error| error.to_string()),
        };
        let after = Self::take(bridge)?;
        let woken = survey.sleepers().filter(|it| !after.sleepers().any(|still| still == *it));
        Ok(Self { bring_up_error, woken: woken.collect(), ..after })
    }

    /// Whether some driver has enabled the card, and has not put it to sleep.
    pub fn is_running(&self) -> bool {
        self.endpoints().any(|hop| hop.decodes_memory) && !self.is_asleep()
    }

    fn has_gap(&self) -> bool {
        self.silences.iter().any(|silence| silence.is_required)
    }

    /// A lesser function, such as a GPU's audio, may sleep while the card runs.
    fn is_asleep(&self) -> bool {
        let bridges = self.hops.iter().filter(|hop| hop.is_bridge);
        bridges.chain(self.main()).any(|hop| hop.sleeps_in.is_some())
    }

    pub fn sleepers(&self) -> impl Iterator<Item = (Address, &'static str)> {
        self.hops.iter().filter_map(|hop| Some((hop.address, hop.sleeps_in?)))
    }

    /// The first display controller, or else the first endpoint.
    pub fn main(&self) -> Option<&Hop> {
        self.endpoints().min_by_key(|hop| hop.class >> 16 != 0x03)
    }

    fn endpoints(&self) -> impl Iterator<Item = &Hop> {
        self.hops.iter().filter(|hop| !hop.is_bridge)
    }

    fn hop(&self, address: Address) -> Option<&Hop> {
        self.hops.iter().find(|hop| hop.address == address)
    }
}

struct Surveyor<'a> {
    bridge: &'a Bridge,
    survey: Survey,
}

impl Visitor for Surveyor<'_> {
    fn visit(&mut self, address: Address, _parent: Option<Address>) -> Result<Option<u32>> {
        let Survey { hops, silences, .. } = &mut self.survey;
        let Some(answer) = probe(self.bridge, address)? else {
            // Only a function that is there asks for retries.
            let behind = hops.iter().rfind(|hop| hop.is_bridge).map(|hop| hop.address);
            silences.push(Silence { address, behind, is_required: true });
            return Ok(None);
        };
        let Some(id) = answer else { return Ok(None) };
        let read = |offset| self.bridge.read_config(address, offset);
        let (header, link) = (read(HEADER)?, pci::ExpressLink::read(read)?);
        let express = pci::find_capability(read, CapabilityId::EXPRESS)?;
        let target_speed = express.as_ref().map(|it| pci::target_speed(read, it)).transpose()?;
        let port_type = express.as_ref().and_then(PortType::of);
        hops.push(Hop {
            address,
            id: (id as u16, (id >> 16) as u16),
            class: read(CLASS_AND_REVISION)? >> 8,
            is_bridge: HeaderType::of(header) == HeaderType::Bridge,
            decodes_memory: read(COMMAND)? & 1 << 1 != 0,
            sleeps_in: sleep_state(read)?,
            capable_of: link.map(|link| (link.max_speed.0, link.max_width)),
            target_generation: target_speed.flatten().map(|speed| speed.0),
            is_downstream_port: port_type == Some(PortType::DownstreamPort),
            link_is_active: link.is_some_and(|link| link.active == Some(true)),
        });
        Ok(Some(header))
    }

    fn read(&mut self, address: Address, offset: u16) -> Result<u32> {
        self.bridge.read_config(address, offset)
    }

    fn devices_behind(&mut self, bridge: Address, depth: usize) -> Result<Option<u8>> {
        let leads_to_link = self.survey.hop(bridge).is_some_and(|hop| hop.is_downstream_port);
        Ok(Some(if depth <= SLOT_DEPTH || leads_to_link { 1 } else { 32 }))
    }

    fn found_unnumbered_bridge(&mut self) {
        self.survey.is_partial = true;
    }

    fn found_empty_bus(&mut self, bus: u8, behind: Option<Address>) {
        let port = behind.and_then(|address| self.survey.hop(address));
        let is_required = port.is_none_or(|it| it.address.bus < SLOT_BUS || it.link_is_active);
        let address = Address::new(bus, 0, 0);
        self.survey.silences.push(Silence { address, behind, is_required });
    }
}

pub fn sleep_state(read: impl Fn(u16) -> Result<u32> + Copy) -> Result<Option<&'static str>> {
    let Some(power) = pci::find_capability(read, CapabilityId::POWER)? else { return Ok(None) };
    let state = read(power.offset + POWER_CONTROL)? & 0b11;
    Ok([None, Some("D1"), Some("D2"), Some("D3hot")][state as usize])
}

/// The IDs of the function at `address`, if there is one. `None` if it never gets ready.
fn probe(bridge: &Bridge, address: Address) -> Result<Option<Option<u32>>> {
    bridge.clock().poll(READY_TIME, || match bridge.read_config(address, 0) {
        Ok(id) => Ok(Some(Some(id).filter(|&id| !matches!(id as u16, 0 | u16::MAX)))),
        Err(error) if error.layer() != Layer::Pcie => Err(error),
        Err(error) if error.kind() == ErrorKind::LinkDown => Err(error),
        Err(error) if error.kind() == ErrorKind::Busy => Ok(None),
        Err(_) => Ok(Some(None)),
    })
}
