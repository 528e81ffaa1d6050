//! Slot power and link training.

use super::events::Event;
use super::regs::*;
use super::state::Chip;
use crate::sim::spec::Training;
use crate::sim::timing::{self, NEVER};
use crate::sim::tlp::Nanos;

const QUIET: u8 = 0x00;
const DETECTING: u8 = 0x01;
const POLLING: u8 = 0x10;
const STUCK_IN_CONFIGURATION: u8 = 0x4C;
const UP: u8 = 0x78;

const PORT_ID: [u8; 4] = [0x1B, 0x21, 0x24, 0x64];
const LINK_CAPABILITIES: usize = 0x8C;
const NEGOTIATED_LINK: usize = 0x92;
/// In bank 1. June's firmware writes it, and then trains late parts in April's order.
const LANE_COMMIT: usize = 0x78AF;

impl Chip {
    pub(super) fn reset_link(&mut self) {
        let early = self.dock.early_silicon;
        self.memory.set(REVISION, if early { 0x04 } else { 0x07 });
        self.memory.set(CLOCK_CTRL, if early { 0x0E } else { 0x0F });
        for (ids, image) in PORT_IDS.into_iter().zip(BANK1_PORT_CFG) {
            self.memory.store(ids, &PORT_ID);
            let image = &mut self.memory.bank1[image.into()..];
            image[..4].copy_from_slice(&[PORT_ID[1], PORT_ID[0], PORT_ID[3], PORT_ID[2]]);
            image[0x08..0x10].copy_from_slice(&[0x00, 0x00, 0x04, 0x06, 0x00, 0x00, 0x01, 0x00]);
        }
        self.update_link();
    }

    pub fn lose_link(&mut self, duration: Nanos) {
        self.link.lost_until = self.now + duration;
        self.link.training_since = None;
        self.publish_link(DETECTING);
        self.fabric.reset_card_unasked();
        self.update_link();
    }

    pub(super) fn is_slot_powered(&self) -> bool {
        self.memory.get(SLOT_3V3) & 0x20 != 0
    }

    /// Works out the LTSSM's state after a register has changed or time has passed.
    pub(super) fn update_link(&mut self) {
        let is_training = self.memory.get(TRAIN_CTRL) & 0x10 != 0;
        let aux_on = self.memory.get(SLOT_AUX) & 1 != 0;
        if aux_on != self.link.aux_on {
            let may_come_first = self.dock.early_silicon || self.memory.bank1[LANE_COMMIT] == 0x4F;
            self.link.out_of_order = aux_on && !is_training && !may_come_first;
            self.link.aux_on = aux_on;
        }
        let powered = self.is_slot_powered() && self.is_supply_on();
        self.link.powered_since = powered.then(|| self.link.powered_since.unwrap_or(self.now));

        let in_reset = self.memory.get(SLOT_RESET) & 1 != 0;
        let can_detect = aux_on && !in_reset && self.fabric.has_card() && self.lanes() > 0;
        let (state, changes_at) = match self.link.powered_since {
            Some(since) if is_training && can_detect => {
                self.train((since + timing::CARD_POWER_UP).max(self.link.lost_until))
            }
            _ => {
                self.link.training_since = None;
                (if is_training { DETECTING } else { QUIET }, NEVER)
            }
        };
        self.agenda.set(Event::PcieLink, changes_at);
        self.publish_link(state);
    }

    /// The state of a link with a card on it, and when that changes.
    fn train(&mut self, card_ready: Nanos) -> (u8, Nanos) {
        if self.link.is_up {
            return (UP, NEVER);
        }
        if self.now < card_ready {
            return (DETECTING, card_ready);
        }
        let is_set = |register| self.memory.get(register) & 1 != 0;
        // April's firmware leaves the clock bit set, and trained early parts with most cards.
        let has_clock = self.dock.early_silicon || (!is_set(CLOCK_CTRL) && is_set(BOOT_MODE));
        // Gen4 has never trained on a dock.
        if !has_clock || is_set(LINK_CTRL) || !is_set(SPEED_CAP) {
            self.link.training_since = None;
            return (POLLING, NEVER);
        }
        let done = *self.link.training_since.get_or_insert(self.now)
            + match self.dock.training {
                Training::Slow => timing::SLOW_LINK_TRAINING,
                Training::Normal | Training::Stuck => timing::LINK_TRAINING,
            };
        if self.now < done {
            (POLLING, done)
        } else if self.link.out_of_order || self.dock.training == Training::Stuck {
            (STUCK_IN_CONFIGURATION, NEVER)
        } else {
            (UP, NEVER)
        }
    }

    fn lanes(&self) -> u8 {
        let enabled = (self.memory.get(LANE_DISABLE) | 0x10).trailing_zeros() as u8;
        (if enabled == 3 { 2 } else { enabled }).min(self.dock.lanes).min(self.fabric.card_lanes())
    }

    fn publish_link(&mut self, state: u8) {
        let is_up = state == UP;
        self.memory.set(LTSSM, state);
        self.memory.set(LINK_STATUS, u8::from(is_up) << 1);
        if is_up != self.link.is_up {
            self.link.is_up = is_up;
            self.run_fabric();
            self.fabric.set_link(is_up);
            self.fabric.set_trained(self.lanes(), self.dock.generation);
            self.after_fabric();
        }
        let capabilities = 0x007B_6C44 - u32::from(self.memory.get(SPEED_CAP) & 1);
        let negotiated =
            if is_up { self.lanes() << 4 | self.fabric.slot_generation() } else { 0x01 };
        for image in BANK1_PORT_CFG {
            let image = &mut self.memory.bank1[image.into()..];
            image[LINK_CAPABILITIES..][..4].copy_from_slice(&capabilities.to_le_bytes());
            image[NEGOTIATED_LINK] = negotiated;
        }
    }
}
