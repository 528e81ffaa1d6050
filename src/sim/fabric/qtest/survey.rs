//! Finding the functions below the peer's root port.

use super::wire::Wire;
use crate::sim::fabric::card_file::MOST_FUNCTIONS;
use crate::sim::fabric::config_space as reg;
use crate::sim::fabric::spec::{
    BarKind, BarSpec, ExtendedCapability, FunctionSpec, Position, RESIZABLE_BAR, Role,
};
use crate::{Error, ErrorKind, Layer, Result};

pub(super) const ECAM: u64 = 0xb000_0000;
/// The configuration space of 00:01.0.
pub(super) const ROOT_PORT: u64 = ECAM + (1 << 15);

/// Where a function lies in the peer, whose numbering is not the host's.
#[derive(Clone, Default)]
pub(super) struct Remote {
    /// The address of its configuration space.
    pub config: u64,
    /// A bridge's bus number register.
    pub buses: u32,
    pub power_control: Option<u16>,
    pub device_control: Option<u16>,
    /// BAR addresses by index.
    pub bars: [u64; 6],
}

#[derive(Default)]
pub(super) struct Survey {
    /// In depth-first order.
    pub functions: Vec<(FunctionSpec, Remote)>,
    last_bus: u8,
}

fn unusable(message: impl Into<String>) -> Error {
    Error::new(Layer::Sim, ErrorKind::Protocol, message)
}

impl Survey {
    pub fn take(wire: &mut Wire) -> Result<Self> {
        // The q35 host bridge's PCIEXBAR, high half first.
        for (register, value) in [(0x64, 0), (0x60, ECAM as u32 | 1)] {
            wire.write_port(0xcf8, 0x8000_0000 | register)?;
            wire.write_port(0xcfc, value)?;
        }
        if wire.read(ROOT_PORT + 0x0c)? >> 16 & 0x7f != 1 {
            return Err(unusable("the qtest peer has no bridge at 00:01.0")
                .advise("give it a root port there, with the card below"));
        }
        let mut survey = Self::default();
        survey.scan_below(wire, ROOT_PORT, &[], 1)?;
        Ok(survey)
    }

    /// Numbers and scans the buses below a bridge, and returns its bus number register.
    fn scan_below(
        &mut self,
        wire: &mut Wire,
        bridge: u64,
        path: &[Position],
        devices: u8,
    ) -> Result<u32> {
        let bus = self.last_bus.checked_add(1);
        let bus = bus.ok_or_else(|| unusable("the qtest peer has more than 255 buses"))?;
        self.last_bus = bus;
        let primary = ((bridge - ECAM) >> 20) as u8;
        let register = bridge + u64::from(reg::BUS_NUMBERS);
        wire.write(register, u32::from_le_bytes([primary, bus, 0xff, 0]))?;
        for device in 0..devices {
            for function in 0..8 {
                let path = [path, &[Position { device, function }]].concat();
                let number = u64::from(bus) << 8 | u64::from(device << 3 | function);
                if self.add(wire, ECAM + (number << 12), path)? != Some(true) && function == 0 {
                    break;
                }
            }
        }
        let buses = u32::from_le_bytes([primary, bus, self.last_bus, 0]);
        wire.write(register, buses)?;
        Ok(buses)
    }

    /// Adds the function at `config`, if there is one, and says whether it is multi-function.
    fn add(&mut self, wire: &mut Wire, config: u64, path: Vec<Position>) -> Result<Option<bool>> {
        let id = wire.read(config)?;
        if matches!(id, 0 | u32::MAX) {
            return Ok(None);
        }
        if self.functions.len() == MOST_FUNCTIONS {
            return Err(unusable(format!("the qtest peer has over {MOST_FUNCTIONS} functions")));
        }
        let header_type = wire.read(config + 0x0c)? >> 16;
        let is_bridge = header_type & 0x7f == 1;
        wire.write_lanes(config + u64::from(reg::COMMAND), 0, 0xffff)?;
        let mut spec = FunctionSpec {
            path: path.clone(),
            id: (id as u16, (id >> 16) as u16),
            role: if is_bridge { Role::PciBridge } else { Role::Endpoint },
            multi_function: header_type & 0x80 != 0,
            bars: size_bars(wire, config, if is_bridge { 2 } else { 6 })?,
            prefetchable_bits: 64,
            ..FunctionSpec::default()
        };
        let mut remote = Remote { config, ..Remote::default() };
        find_capabilities(wire, &mut spec, &mut remote)?;
        find_resizable_bars(wire, &mut spec, config)?;
        let (index, multi_function) = (self.functions.len(), spec.multi_function);
        let devices = if spec.role == Role::DownstreamPort { 1 } else { 32 };
        self.functions.push((spec, remote));
        if is_bridge {
            self.functions[index].1.buses = self.scan_below(wire, config, &path, devices)?;
        }
        Ok(Some(multi_function))
    }
}

fn size_bars(wire: &mut Wire, config: u64, registers: u8) -> Result<Vec<BarSpec>> {
    let mut probe = |index: u8| {
        let register = config + 0x10 + 4 * u64::from(index);
        wire.write(register, !0)?;
        wire.read(register).map(u64::from)
    };
    let mut bars = Vec::new();
    let mut indexes = 0..registers;
    while let Some(index) = indexes.next() {
        let low = probe(index)?;
        let (kind, mut mask) = match low & 0xf {
            flags if flags & 1 != 0 => (BarKind::Io, low & !3),
            0x4 => (BarKind::Mem64, low & !0xf),
            0x8 => (BarKind::Mem32Pref, low & !0xf),
            0xc => (BarKind::Mem64Pref, low & !0xf),
            _ => (BarKind::Mem32, low & !0xf),
        };
        if kind.is_64_bit() {
            let Some(high) = indexes.next() else { break };
            mask |= probe(high)? << 32;
        }
        if mask != 0 {
            bars.push(BarSpec { index, kind, size: 1 << mask.trailing_zeros(), resizable: None });
        }
    }
    Ok(bars)
}

fn find_capabilities(wire: &mut Wire, spec: &mut FunctionSpec, remote: &mut Remote) -> Result<()> {
    let mut at = wire.read(remote.config + 0x34)? as u16 & 0xfc;
    // No more fit, so a longer list is a cycle.
    for _ in 0..48 {
        if at < 0x40 {
            break;
        }
        let header = wire.read(remote.config + u64::from(at))?;
        match header & 0xff {
            0x01 => remote.power_control = Some(at + 4),
            0x10 => {
                remote.device_control = Some(at + 8);
                spec.flr = wire.read(remote.config + u64::from(at) + 4)? & 1 << 28 != 0;
                if spec.is_bridge() && header >> 20 & 0xf == Role::DownstreamPort as u32 {
                    spec.role = Role::DownstreamPort;
                }
            }
            _ => {}
        }
        at = (header >> 8) as u16 & 0xfc;
    }
    Ok(())
}

fn find_resizable_bars(wire: &mut Wire, spec: &mut FunctionSpec, config: u64) -> Result<()> {
    let mut offset = 0x100;
    for _ in 0..0xf00 / 4 {
        let header = wire.read(config + u64::from(offset))?;
        if header as u16 == RESIZABLE_BAR {
            spec.extended.push(ExtendedCapability { offset, id: RESIZABLE_BAR });
            return read_resizable_bars(wire, &mut spec.bars, config + u64::from(offset));
        }
        offset = (header >> 20) as u16 & 0xffc;
        if offset < 0x100 || header == u32::MAX {
            break;
        }
    }
    Ok(())
}

/// Gives the listed BARs their ranges, and moves them to the front in the capability's order.
fn read_resizable_bars(wire: &mut Wire, bars: &mut [BarSpec], capability: u64) -> Result<()> {
    let count = wire.read(capability + 8)? >> 5 & 7;
    for entry in 0..count as usize {
        let at = capability + 4 + 8 * entry as u64;
        let offered = u64::from(wire.read(at)? >> 4) << 20;
        let index = wire.read(at + 4)? as u8 & 7;
        let fits = |bar: &BarSpec| bar.index == index && offered & bar.size != 0;
        let Some(found) = bars[entry..].iter().position(fits) else {
            return Err(unusable(format!(
                "the qtest peer's resizable BAR capability does not offer the size of BAR {index}"
            )));
        };
        bars.swap(entry, entry + found);
        bars[entry].resizable = Some(1 << offered.trailing_zeros()..=1 << offered.ilog2());
    }
    Ok(())
}
