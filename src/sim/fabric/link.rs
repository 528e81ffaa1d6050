//! What the two ends of a link report, and retraining it at another speed.

use super::spec::Role;
use super::state::Fabric;
use super::tree::CHIP_DOWNSTREAM;
use crate::sim::tlp::Nanos;

/// Assumed: equalisation at 8 GT/s takes some milliseconds.
const RETRAINING: Nanos = 5_000_000;
const SPEED: u32 = 0xf;

// In the dword of the link control register.
const RETRAIN: u32 = 1 << 5;
const SPEED_AND_WIDTH: u32 = 0x03ff_0000;
const TRAINING: u32 = 1 << 27;
const ACTIVE: u32 = 1 << 29;

impl Fabric {
    /// The generation at which the slot's link runs, if it is up.
    pub fn slot_generation(&self) -> u8 {
        (self.speed_and_width(CHIP_DOWNSTREAM) & SPEED) as u8
    }

    /// The most lanes that the card can train with the slot.
    pub fn card_lanes(&self) -> u8 {
        self.lanes_below(CHIP_DOWNSTREAM)
    }

    fn lanes_below(&self, port: usize) -> u8 {
        let device = self.tree.functions[port].children.first();
        device.and_then(|&device| self.tree.functions[device].spec.lanes).unwrap_or(u8::MAX)
    }

    /// The link control and status registers of a function.
    pub(super) fn link_registers(&self, index: usize) -> u32 {
        let function = &self.tree.functions[index];
        let is_port = function.spec.role == Role::DownstreamPort;
        let port = if is_port { index } else { function.parent.unwrap_or(index) };
        let is_active = is_port && !function.children.is_empty() && self.tree.is_open(index);
        let is_training = self.retraining.is_some_and(|(at, end)| at == index && self.now < end);
        function.config.read(function.spec.link_control()) & !SPEED_AND_WIDTH
            | self.speed_and_width(port) << 16
            | if is_active { ACTIVE } else { 0 }
            | if is_training { TRAINING } else { 0 }
    }

    /// Follows a write of `data` to the link control register of a function.
    pub(super) fn control_link(&mut self, at: Nanos, index: usize, data: u32) {
        if data & RETRAIN != 0 && self.tree.functions[index].spec.role == Role::DownstreamPort {
            self.retraining = Some((index, at.saturating_add(RETRAINING)));
            self.train_to_target(index);
        }
    }

    /// Only the target speed of the port above a link limits it.
    pub(super) fn train_to_target(&mut self, port: usize) {
        let function = &mut self.tree.functions[port];
        let (express, config) = (function.spec.express(), &mut function.config);
        let (fastest, target) = (config.read(express + 0x0c), config.read(express + 0x30));
        let speed = (target & SPEED).min(fastest & SPEED).max(1);
        config.set(function.spec.link_control(), SPEED << 16, speed << 16);
    }

    fn speed_and_width(&self, port: usize) -> u32 {
        let function = &self.tree.functions[port];
        let own = (function.config.read(function.spec.link_control()) & SPEED_AND_WIDTH) >> 16;
        let trained = if port <= CHIP_DOWNSTREAM { self.trained.into() } else { own };
        let width = (trained >> 4).min(self.lanes_below(port).into());
        width << 4 | (trained & SPEED).min(own & SPEED)
    }
}
