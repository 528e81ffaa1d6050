//! A function's configuration registers: their power-on values and which bits can change.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use super::copy_window::Location;
use super::spec::{
    BarKind, BarSpec, ERROR_REPORTING, Errors, FunctionSpec, L1_SUBSTATES, RESIZABLE_BAR, Role,
    SERIAL_NUMBER, VENDOR_SPECIFIC,
};

pub(super) const COMMAND: u16 = 0x04;
pub(super) const IO_ENABLE: u32 = 1;
pub(super) const MEMORY_ENABLE: u32 = 2;
pub(super) const BUS_MASTER: u32 = 4;
pub(super) const BUS_NUMBERS: u16 = 0x18;
pub(super) const MEMORY_WINDOW: u16 = 0x20;
pub(super) const PREFETCHABLE_WINDOW: u16 = 0x24;
pub(super) const PREFETCHABLE_BASE_HIGH: u16 = 0x28;
pub(super) const PREFETCHABLE_LIMIT_HIGH: u16 = 0x2c;
/// The dword whose upper half is the bridge control register.
pub(super) const BRIDGE_CONTROL: u16 = 0x3c;
pub(super) const SECONDARY_RESET: u32 = 1 << 22;

const POWER: u16 = 0x50;
const EXPRESS_SIZE: u16 = 0x3c;
const USUAL_MSI: u16 = 0xa0;
const COPY_ENGINE: u16 = 0xc0;
pub(super) const COPY_ENGINE_ENABLE: u16 = COPY_ENGINE + 0x10;
pub(super) const MSI_X: u16 = 0xe0;
/// Assumed, like the places of the table and the pending bits in BAR 0.
pub(super) const MSI_X_VECTORS: u16 = 32;
pub(super) const MSI_X_TABLE: u64 = 0x4000;
pub(super) const MSI_X_PENDING: u64 = 0x3000;
pub(super) const POWER_CONTROL: u16 = POWER + 4;
pub(super) const START_FLR: u32 = 1 << 15;
/// In the dword of the device control register.
pub(super) const UNSUPPORTED_REQUEST_SEEN: u32 = 1 << 19;
/// The offsets at which the Express capability fits between its neighbours.
pub(super) const EXPRESS_OFFSETS: RangeInclusive<u16> = POWER + 8..=COPY_ENGINE - EXPRESS_SIZE;
/// The bits that error reporting implements.
pub(super) const UNCORRECTABLE: u32 = 0x001f_f030;
pub(super) const CORRECTABLE: u32 = 0x31c1;
const USUAL_SEVERITY: u32 = 0x0006_2030;

#[derive(Clone, Copy, Default)]
struct Register {
    value: u32,
    writable: u32,
    write_one_to_clear: u32,
}

/// Dwords by offset. One that is not listed reads 0.
#[derive(Default)]
pub(super) struct ConfigSpace(BTreeMap<u16, Register>);

impl ConfigSpace {
    /// The registers as a reset leaves them.
    pub fn new(spec: &FunctionSpec) -> Self {
        let mut space = Self::default();
        space.add_header(spec);
        space.add_capabilities(spec);
        space.add_extended_capabilities(spec);
        space
    }

    pub fn read(&self, offset: u16) -> u32 {
        self.0.get(&offset).map_or(0, |register| register.value)
    }

    /// A write from the host to the bytes in `lanes`.
    pub fn write(&mut self, offset: u16, data: u32, lanes: u32) {
        if let Some(register) = self.0.get_mut(&offset) {
            let written = register.writable & lanes;
            let cleared = register.write_one_to_clear & lanes & data;
            register.value = (register.value & !written | data & written) & !cleared;
        }
    }

    /// A change that the function makes itself, read-only bits included.
    pub fn set(&mut self, offset: u16, bits: u32, value: u32) {
        let register = self.0.entry(offset).or_default();
        register.value = register.value & !bits | value & bits;
    }

    /// Makes `bar` decode `size` bytes, keeping the address bits that remain.
    pub fn size_bar(&mut self, bar: &BarSpec, size: u64) {
        let mask = !(size - 1);
        let low = bar.register();
        self.define(low, self.read(low) & mask as u32 | bar.kind.flags(), mask as u32, 0);
        if bar.kind.is_64_bit() {
            let mask = (mask >> 32) as u32;
            self.define(low + 4, self.read(low + 4) & mask, mask, 0);
        }
    }

    /// The address and present size of `bar`.
    pub fn bar(&self, bar: &BarSpec) -> (u64, u64) {
        let register = |offset| self.0.get(&offset).copied().unwrap_or_default();
        let low = register(bar.register());
        let high = match bar.kind.is_64_bit() {
            true => register(bar.register() + 4),
            false => Register { writable: !0, ..Register::default() },
        };
        let mask = u64::from(high.writable) << 32 | u64::from(low.writable);
        ((u64::from(high.value) << 32 | u64::from(low.value)) & mask, mask.wrapping_neg())
    }

    fn define(&mut self, offset: u16, value: u32, writable: u32, write_one_to_clear: u32) {
        self.0.insert(offset, Register { value, writable, write_one_to_clear });
    }

    fn fix(&mut self, offset: u16, value: u32) {
        self.define(offset, value, 0, 0);
    }

    fn add_header(&mut self, spec: &FunctionSpec) {
        const STATUS_ERRORS: u32 = 0xf900_0000;
        let pair = |(low, high): (u16, u16)| u32::from(high) << 16 | u32::from(low);
        let has_io = spec.is_bridge() || spec.bars.iter().any(|bar| bar.kind == BarKind::Io);
        let header_type = u32::from(spec.multi_function) << 7 | u32::from(spec.is_bridge());
        self.fix(0x00, pair(spec.id));
        self.define(COMMAND, 0x0010_0000, 0x0546 | u32::from(has_io), STATUS_ERRORS);
        self.fix(0x08, spec.class << 8 | u32::from(spec.revision));
        self.define(0x0c, header_type << 16, 0xff, 0);
        for bar in &spec.bars {
            self.size_bar(bar, bar.size);
        }
        if let Some(size) = spec.rom_size {
            self.define(rom_register(spec), 0, !(size as u32 - 1) | 1, 0);
        }
        self.fix(0x34, POWER.into());
        if !spec.is_bridge() {
            let pin = spec.path.last().map_or(0, |position| position.function % 4) + 1;
            self.fix(0x2c, pair(spec.subsystem));
            self.define(0x3c, u32::from(pin) << 8, 0xff, 0);
            return;
        }
        self.define(BUS_NUMBERS, 0, 0x00ff_ffff, 0);
        self.define(0x1c, 0x0101, 0xf0f0, STATUS_ERRORS);
        self.define(MEMORY_WINDOW, 0, 0xfff0_fff0, 0);
        if spec.prefetchable_bits == 64 {
            self.define(PREFETCHABLE_WINDOW, 0x0001_0001, 0xfff0_fff0, 0);
            self.define(PREFETCHABLE_BASE_HIGH, 0, !0, 0);
            self.define(PREFETCHABLE_LIMIT_HIGH, 0, !0, 0);
        } else if spec.prefetchable_bits == 32 {
            self.define(PREFETCHABLE_WINDOW, 0, 0xfff0_fff0, 0);
        }
        self.define(0x30, 0, !0, 0);
        self.define(BRIDGE_CONTROL, 0, 0x005f_00ff, 0);
    }

    fn add_capabilities(&mut self, spec: &FunctionSpec) {
        let header = |id: u32, next: u16, flags: u32| flags << 16 | u32::from(next) << 8 | id;
        let express = spec.express();
        let msi = msi_capability(spec);
        // Version 3, with no soft reset on the way back from D3hot.
        self.fix(POWER, header(0x01, express, 0x0003));
        self.define(POWER_CONTROL, 0x0008, 0x0103, 0x8000);

        let downstream = spec.role == Role::DownstreamPort;
        self.fix(express, header(0x10, msi, (spec.role as u32) << 4 | 2));
        // 256-byte payloads, extended tags and role-based errors.
        self.fix(express + 0x04, u32::from(spec.flr) << 28 | 0x8021);
        self.define(spec.device_control(), 0x2810, 0x79ff, 0x000f_0000);
        // The chip's ports offer 8 GT/s x4 and a card 16 GT/s x16.
        let (speed, width) = if spec.path.is_empty() { (3, 4) } else { (4, 16) };
        let width = spec.lanes.map_or(width, u32::from);
        let reports_activity = u32::from(downstream) << 20;
        self.fix(express + 0x0c, 1 << 22 | reports_activity | width << 4 | speed);
        self.define(spec.link_control(), (0x1000 | width << 4 | speed) << 16, 0x00c3, 0);
        self.fix(express + 0x24, if spec.is_bridge() { 0 } else { 0x1f });
        self.define(express + 0x28, 0, if spec.is_bridge() { 0 } else { 0x1f }, 0);
        self.fix(express + 0x2c, (2 << speed) - 2);
        self.define(express + 0x30, speed, 0xf, 0);

        let mut after_last = if spec.cyclic_capabilities { POWER } else { 0 };
        if has_msi_x(spec) {
            let first = header(0x11, after_last, u32::from(MSI_X_VECTORS - 1));
            self.define(MSI_X, first, 0xc000_0000, 0);
            self.fix(MSI_X + 0x4, MSI_X_TABLE as u32);
            self.fix(MSI_X + 0x8, MSI_X_PENDING as u32);
            after_last = MSI_X;
        }
        let mut after_msi = after_last;
        if let Some(Location { bar, window }) = Location::of(spec) {
            after_msi = COPY_ENGINE;
            // Vendor-specific, 20 bytes long, version 1.
            self.fix(COPY_ENGINE, header(0x09, after_last, 1 << 8 | 20));
            self.fix(COPY_ENGINE + 0x4, u32::from_le_bytes(*b"usbp"));
            self.fix(COPY_ENGINE + 0x8, u32::from_le_bytes(*b"ciCE"));
            self.fix(COPY_ENGINE + 0xc, ((window >> 20) as u32) << 8 | u32::from(bar));
            self.define(COPY_ENGINE_ENABLE, 0, 1, 0);
        }
        self.define(msi, header(0x05, after_msi, 0x0080), 0x0071_0000, 0);
        self.define(msi + 0x4, 0, !3, 0);
        self.define(msi + 0x8, 0, !0, 0);
        self.define(msi + 0xc, 0, 0xffff, 0);
    }

    fn add_extended_capabilities(&mut self, spec: &FunctionSpec) {
        let after_last = if spec.cyclic_capabilities { 0x100 } else { 0 };
        for (n, capability) in spec.extended.iter().enumerate() {
            let at = capability.offset;
            let next = spec.extended.get(n + 1).map_or(after_last, |next| next.offset);
            self.fix(at, u32::from(next) << 20 | 1 << 16 | u32::from(capability.id));
            // A card file may pack these as bare headers.
            let has_room = |len| {
                let mut others = spec.extended.iter().map(|other| other.offset).chain([0x1000]);
                others.all(|other| other <= at || other >= at + len)
            };
            match capability.id {
                ERROR_REPORTING => self.add_error_reporting(at, spec),
                SERIAL_NUMBER if has_room(12) => {
                    self.fix(at + 4, 0xff00_0001);
                    self.fix(at + 8, 0x0200_00ff);
                }
                L1_SUBSTATES if has_room(16) => {
                    // Every substate, with 255 µs to restore common mode and 10 µs to power on.
                    self.fix(at + 0x4, 0x0028_ff1f);
                    self.define(at + 0x8, 0, 0xe3ff_ff0f, 0);
                    self.define(at + 0xc, 0x28, 0xfb, 0);
                }
                VENDOR_SPECIFIC => self.fix(at + 4, 0x0081_0001),
                RESIZABLE_BAR => self.add_resizable_bars(at, spec),
                _ => {}
            }
        }
    }

    fn add_error_reporting(&mut self, at: u16, spec: &FunctionSpec) {
        let Errors { correctable, uncorrectable, header } = spec.errors;
        self.define(at + 0x04, uncorrectable, 0, UNCORRECTABLE);
        self.define(at + 0x08, 0, UNCORRECTABLE, 0);
        self.define(at + 0x0c, USUAL_SEVERITY, UNCORRECTABLE, 0);
        self.define(at + 0x10, correctable, 0, CORRECTABLE);
        self.define(at + 0x14, 0x2000, CORRECTABLE, 0);
        self.fix(at + 0x18, uncorrectable.trailing_zeros() % 32);
        (at + 0x1c..).step_by(4).zip(header).for_each(|(at, dword)| self.fix(at, dword));
        // The device status register sums them up.
        let kinds = [
            correctable,
            uncorrectable & !USUAL_SEVERITY,
            uncorrectable & USUAL_SEVERITY,
            uncorrectable & 1 << 20,
        ];
        for (bit, errors) in (16..).zip(kinds) {
            self.set(spec.device_control(), u32::from(errors != 0) << bit, !0);
        }
    }

    fn add_resizable_bars(&mut self, at: u16, spec: &FunctionSpec) {
        let count = spec.resizable_bars().count() as u32;
        for (entry, bar) in (0..).zip(spec.resizable_bars()) {
            let Some(sizes) = &bar.resizable else { continue };
            // Bit 4 stands for 1 MiB, and only the first entry carries the count.
            let offered = ((2 * sizes.end() - sizes.start()) >> 16) as u32;
            let count = if entry == 0 { count } else { 0 };
            let control = (bar.size.ilog2() - 20) << 8 | count << 5 | u32::from(bar.index);
            self.fix(at + 4 + 8 * entry, offered);
            self.define(at + 8 + 8 * entry, control, 0x3f00, 0);
        }
    }
}

pub(super) fn msi_capability(spec: &FunctionSpec) -> u16 {
    let express = spec.express();
    if express + EXPRESS_SIZE <= USUAL_MSI { USUAL_MSI } else { express - 0x10 }
}

/// NVMe drives have it, if their first BAR has room for the table.
fn has_msi_x(spec: &FunctionSpec) -> bool {
    let has_room =
        |bar: &BarSpec| bar.index == 0 && bar.kind != BarKind::Io && bar.size > MSI_X_TABLE;
    spec.class >> 8 == 0x0108 && spec.bars.iter().any(has_room)
}

pub(super) fn rom_register(spec: &FunctionSpec) -> u16 {
    if spec.is_bridge() { 0x38 } else { 0x30 }
}
