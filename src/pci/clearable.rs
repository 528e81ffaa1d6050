//! The status bits that a write of one clears, and that a read-modify-write must not write back.

use super::registers::{self, HeaderType};
use super::{Capability, CapabilityId, capabilities};
use crate::Result;

const STATUS_ERRORS: u32 = 0xf900_0000;
const DISCARD_TIMER_EXPIRED: u32 = 1 << 26;

/// Those of the dword at `offset`. A vendor's own are not known.
pub(crate) fn clearable_bits(mut read: impl FnMut(u16) -> Result<u32>, offset: u16) -> Result<u32> {
    if offset < 0x40 {
        return Ok(match (offset, HeaderType::of(read(registers::HEADER)?)) {
            (registers::COMMAND, _)
            | (registers::IO_WINDOW, HeaderType::Bridge)
            | (0x14, HeaderType::CardBus) => STATUS_ERRORS,
            (0x3c, HeaderType::Bridge) => DISCARD_TIMER_EXPIRED,
            _ => 0,
        });
    }
    let mut nearest = None::<Capability>;
    for capability in capabilities(read) {
        let capability = capability?;
        if capability.offset <= offset && nearest.is_none_or(|old| old.offset < capability.offset) {
            nearest = Some(capability);
        }
    }
    Ok(nearest.map_or(0, |capability| in_capability(&capability, offset - capability.offset)))
}

fn in_capability(capability: &Capability, offset: u16) -> u32 {
    use CapabilityId::{Extended, Standard};
    match (capability.id, offset) {
        (CapabilityId::POWER, 0x04) => 1 << 15,
        // PCI-X: discarded and unexpected split completions, and the error message.
        (Standard(0x07), 0x04) => 0x200c_0000,
        // Device, link, slot and root status, and the second link status.
        (CapabilityId::EXPRESS, 0x08) => 0x004f_0000,
        (CapabilityId::EXPRESS, 0x10) => 0xc000_0000,
        (CapabilityId::EXPRESS, 0x18) => 0x011f_0000,
        (CapabilityId::EXPRESS, 0x20) => 0x0001_0000,
        (CapabilityId::EXPRESS, 0x30) if capability.header >> 16 & 0xf >= 2 => 0x8020_0000,
        (CapabilityId::ERROR_REPORTING, 0x04 | 0x10) | (CapabilityId::SECONDARY_EXPRESS, 0x08) => {
            !0
        }
        (CapabilityId::ERROR_REPORTING, 0x30) => 0x7f,
        (CapabilityId::L1_SUBSTATES, 0x10) => 1,
        // SR-IOV's migration status, page request failures, and dynamic power allocation.
        (Extended(0x10), 0x08) => 1 << 16,
        (Extended(0x13), 0x04) => 3 << 16,
        (Extended(0x16), 0x0c) => 1 << 8,
        // Downstream port containment: its trigger, its interrupt, and a root port's PIO errors.
        (Extended(0x1d), 0x08) => 0b1001,
        (Extended(0x1d), 0x0c) => !0,
        // The physical layers from 16 GT/s up: a request for equalisation, and parity mismatches.
        (Extended(0x26 | 0x2a | 0x31), 0x0c) => 1 << 4,
        (Extended(0x26), 0x10 | 0x14 | 0x18) => !0,
        // The interrupt of data object exchange.
        (Extended(0x2e), 0x0c) => 1 << 1,
        _ => 0,
    }
}
