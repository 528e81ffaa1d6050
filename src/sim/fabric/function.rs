//! One PCIe function: what it decodes, and what configuration writes and resets do to it.

use std::fmt;
use std::ops::RangeInclusive;

use super::config_space::{self as reg, ConfigSpace};
use super::memory::SparseMemory;
use super::rules::Rules;
use super::spec::{BarKind, BarSpec, FunctionSpec, Position, RESIZABLE_BAR};
use crate::sim::tlp::Nanos;
use crate::text::Size;

/// The expansion ROM, counted after the six BARs.
pub(super) const ROM: u8 = 6;
/// PCIe makes the host wait this long after a reset.
const QUIET_AFTER_RESET: Nanos = 100_000_000;
/// A little longer, so that a host must also cope with configuration retry.
const USUAL_RETRY: Nanos = 120_000_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reset {
    /// The slot's power or link; the firmware does the waiting.
    Power,
    /// A function-level or secondary bus reset; the host must wait.
    Host,
}

pub(super) struct Function {
    pub spec: FunctionSpec,
    pub config: ConfigSpace,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    pub memory: [SparseMemory; 6],
    /// Requests before this time are violations.
    pub quiet_until: Nanos,
    /// Configuration requests before this time are answered with "retry".
    pub retry_until: Nanos,
    /// When a bridge began to reset the bus below it.
    pub resetting_since: Nanos,
}

impl Function {
    pub fn new(spec: FunctionSpec, parent: Option<usize>) -> Self {
        Self {
            config: ConfigSpace::new(&spec),
            spec,
            parent,
            children: Vec::new(),
            memory: Default::default(),
            quiet_until: 0,
            retry_until: 0,
            resetting_since: 0,
        }
    }

    pub fn reset(&mut self, at: Nanos, reset: Reset) {
        let by_host = reset == Reset::Host;
        let usual_retry = if by_host && !self.spec.is_bridge() { USUAL_RETRY } else { 0 };
        self.config = ConfigSpace::new(&self.spec);
        self.memory = Default::default();
        self.quiet_until = if by_host { at.saturating_add(QUIET_AFTER_RESET) } else { 0 };
        self.retry_until = at.saturating_add(self.spec.retry.unwrap_or(usual_retry));
    }

    pub fn position(&self) -> Position {
        self.spec.path.last().copied().unwrap_or_default()
    }

    /// Whether a bit of the command register is set, and the function awake to act on it.
    pub fn is_enabled(&self, command_bit: u32) -> bool {
        self.config.read(reg::COMMAND) & command_bit != 0
            && self.config.read(reg::POWER_CONTROL) & 3 == 0
    }

    pub fn is_resetting_bus(&self) -> bool {
        self.spec.is_bridge() && self.config.read(reg::BRIDGE_CONTROL) & reg::SECONDARY_RESET != 0
    }

    /// A bridge's secondary to subordinate bus.
    pub fn buses(&self) -> Option<RangeInclusive<u8>> {
        let [_, secondary, subordinate, _] = self.config.read(reg::BUS_NUMBERS).to_le_bytes();
        self.spec.is_bridge().then_some(secondary..=subordinate)
    }

    /// The memory BARs and the enabled ROM, whatever the command register says.
    pub fn bars(&self) -> impl Iterator<Item = (u8, RangeInclusive<u64>)> {
        let bars = self.spec.bars.iter().filter(|bar| bar.kind != BarKind::Io);
        let bars = bars.map(|bar| (bar.index, self.config.bar(bar)));
        let register = u64::from(self.config.read(reg::rom_register(&self.spec)));
        let rom = self.spec.rom_size.filter(|_| register & 1 != 0);
        bars.chain(rom.map(|size| (ROM, (register & !1, size))))
            .map(|(index, (start, size))| (index, start..=start + (size - 1)))
    }

    /// A bridge's open memory windows, whatever the command register says.
    pub fn windows(&self) -> impl Iterator<Item = RangeInclusive<u64>> {
        let read = |offset| u64::from(self.config.read(offset));
        let window = |low: u64, base_high: u64, limit_high: u64| {
            base_high << 32 | (low & 0xfff0) << 16..=limit_high << 32 | low | 0xf_ffff
        };
        let plain = window(read(reg::MEMORY_WINDOW), 0, 0);
        let prefetchable = window(
            read(reg::PREFETCHABLE_WINDOW),
            read(reg::PREFETCHABLE_BASE_HIGH),
            read(reg::PREFETCHABLE_LIMIT_HIGH),
        );
        let count = match self.spec.prefetchable_bits {
            _ if !self.spec.is_bridge() => 0,
            0 => 1,
            _ => 2,
        };
        [plain, prefetchable].into_iter().take(count).filter(|window| !window.is_empty())
    }

    /// Stores a configuration write and applies its effects on BARs and the power state.
    pub fn write_config(&mut self, offset: u16, data: u32, lanes: u32, rules: &Rules) {
        let before = self.config.read(offset);
        self.config.write(offset, data, lanes);
        let after = self.config.read(offset);
        if after == before {
            return;
        }
        let holds = |bar: &&BarSpec| {
            offset == bar.register() || bar.kind.is_64_bit() && offset == bar.register() + 4
        };
        if let Some(bar) = self.spec.bars.iter().find(holds) {
            self.check_not_decoding(bar, "sized or moved", rules);
        } else if let Some(bar) = self.bar_resized_at(offset).cloned() {
            let size = (1u64 << 20).checked_shl(after >> 8 & 0x3f).unwrap_or(0);
            if bar.resizable.as_ref().is_some_and(|sizes| sizes.contains(&size)) {
                self.check_not_decoding(&bar, "resized", rules);
                self.config.size_bar(&bar, size);
            } else {
                let (index, size) = (bar.index, Size(size));
                rules.forbidden("bar-size", format_args!("BAR {index} of {self} cannot be {size}"));
                self.config.set(offset, !0, before);
            }
        } else if offset == reg::POWER_CONTROL && matches!(after & 3, 1 | 2) {
            // PCI ignores a request for D1 or D2 where they are not offered.
            self.config.set(offset, 3, before);
        }
    }

    /// The BAR whose resize control register is at `offset`.
    pub fn bar_resized_at(&self, offset: u16) -> Option<&BarSpec> {
        let capability = self.spec.extended.iter().find(|entry| entry.id == RESIZABLE_BAR)?;
        let distance = offset.checked_sub(capability.offset + 8).filter(|bytes| bytes % 8 == 0)?;
        self.spec.resizable_bars().nth(usize::from(distance / 8))
    }

    fn check_not_decoding(&self, bar: &BarSpec, change: &str, rules: &Rules) {
        let enable = if bar.kind == BarKind::Io { reg::IO_ENABLE } else { reg::MEMORY_ENABLE };
        if self.is_enabled(enable) {
            let detail = format!("BAR {} of {self} was {change} while it decodes", bar.index);
            rules.tolerated("bar-while-decoding", detail);
        }
    }
}

impl fmt::Display for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (vendor, device) = self.spec.id;
        match (self.spec.path.is_empty(), self.parent) {
            (true, None) => f.write_str("the chip's upstream port"),
            (true, Some(_)) => f.write_str("the chip's downstream port"),
            _ => {
                let path: Vec<_> = self.spec.path.iter().map(Position::to_string).collect();
                write!(f, "{vendor:04x}:{device:04x} at {}", path.join("/"))
            }
        }
    }
}
