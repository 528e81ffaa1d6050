//! A walk of the bus as it is, by reads alone, whoever set it up.

use std::ops::RangeInclusive;
use std::time::Duration;

use serde::Serialize;

use crate::asm24::Bridge;
use crate::pci::{self, Address, CapabilityId, PortType};
use crate::{ErrorKind, Layer, Result};

const COMMAND: u16 = 0x04;
const CLASS: u16 = 0x08;
const HEADER: u16 = 0x0c;
const BUS_NUMBERS: u16 = 0x18;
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
        let mut survey = Self::default();
        survey.bus(bridge, 0..=u8::MAX, None, 1, true)?;
        Ok(survey)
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

    /// Walks the first of `buses`, all of which the bridge `behind` leads to.
    fn bus(
        &mut self,
        bridge: &Bridge,
        buses: RangeInclusive<u8>,
        behind: Option<Address>,
        devices: u8,
        is_required: bool,
    ) -> Result<()> {
        let (bus, known) = (*buses.start(), self.hops.len());
        for device in 0..devices {
            for function in 0..8 {
                let address = Address::new(bus, device, function);
                let header = self.function(bridge, address, *buses.end())?;
                let has_more = bus >= SLOT_BUS && header.is_some_and(|dword| dword & 1 << 23 != 0);
                if function == 0 && !has_more {
                    break;
                }
            }
        }
        if self.hops.len() == known {
            self.silences.push(Silence { address: Address::new(bus, 0, 0), behind, is_required });
        }
        Ok(())
    }

    /// Records a function and all behind it, and returns its header dword if it answers.
    fn function(&mut self, bridge: &Bridge, address: Address, last_bus: u8) -> Result<Option<u32>> {
        let Some(answer) = probe(bridge, address)? else {
            // Only a function that is there asks for retries.
            let behind = self.hops.iter().rfind(|hop| hop.is_bridge).map(|hop| hop.address);
            self.silences.push(Silence { address, behind, is_required: true });
            return Ok(None);
        };
        let Some(id) = answer else { return Ok(None) };
        let read = |offset| bridge.read_config(address, offset);
        let (header, link) = (read(HEADER)?, pci::ExpressLink::read(read)?);
        let express = pci::find_capability(read, CapabilityId::EXPRESS)?;
        let target_speed = express.as_ref().map(|it| pci::target_speed(read, it)).transpose()?;
        let is_bridge = (header >> 16) & 0x7f == 1;
        self.hops.push(Hop {
            address,
            id: (id as u16, (id >> 16) as u16),
            class: read(CLASS)? >> 8,
            is_bridge,
            decodes_memory: read(COMMAND)? & 1 << 1 != 0,
            sleeps_in: sleep_state(read)?,
            capable_of: link.map(|link| (link.max_speed.0, link.max_width)),
            target_generation: target_speed.flatten().map(|speed| speed.0),
        });
        if !is_bridge {
            return Ok(Some(header));
        }
        let [_, secondary, subordinate, _] = read(BUS_NUMBERS)?.to_le_bytes();
        // No bus is walked twice, so the walk ends whatever the bridges claim.
        let seen = self.hops.iter().map(|hop| hop.address);
        let mut seen = seen.chain(self.silences.iter().map(|silence| silence.address));
        if secondary <= address.bus
            || secondary > subordinate.min(last_bus)
            || seen.any(|other| other.bus == secondary)
        {
            self.is_partial = true;
            return Ok(Some(header));
        }
        let is_chip_port = address.bus < SLOT_BUS;
        let leads_to_link =
            express.as_ref().and_then(PortType::of) == Some(PortType::DownstreamPort);
        let devices = if is_chip_port || leads_to_link { 1 } else { 32 };
        let is_required = is_chip_port || link.is_some_and(|link| link.active == Some(true));
        let buses = secondary..=subordinate.min(last_bus);
        self.bus(bridge, buses, Some(address), devices, is_required)?;
        Ok(Some(header))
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
