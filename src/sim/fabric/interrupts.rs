//! The MSI and MSI-X messages of a built-in card, which a test raises.
//!
//! The MSI-X table and its pending bits lie in the BAR's plain memory.

use super::config_space::{MSI_X, MSI_X_PENDING, MSI_X_TABLE, MSI_X_VECTORS, msi_capability};
use super::engine::Card;
use super::state::Fabric;
use crate::sim::tlp::{Nanos, Upstream};

/// These are bits of a capability's first dword.
const MSI_ENABLED: u32 = 1 << 16;
const MSI_X_ENABLED: u32 = 1 << 31;
const ALL_MASKED: u32 = 1 << 30;

impl Fabric {
    /// Makes the card's first endpoint raise `vector`. Returns whether that is enabled.
    pub fn card_interrupt(&mut self, at: Nanos, vector: u16, upstream: &mut dyn Upstream) -> bool {
        let Some(function) = self.first_endpoint().filter(|_| !self.is_live()) else {
            return false;
        };
        let mut card = Card { tree: &mut self.tree, function, rules: &self.rules, upstream };
        if card.config(MSI_X) & MSI_X_ENABLED != 0 && vector < MSI_X_VECTORS {
            let pending = card.dword(MSI_X_PENDING) | 1 << vector;
            card.set_pending(pending);
            card.send_pending_messages(at);
            return true;
        }
        let msi = msi_capability(&card.tree.functions[function].spec);
        let [header, low, high, data] = [0, 4, 8, 12].map(|offset| card.config(msi + offset));
        let is_enabled = header & MSI_ENABLED != 0 && vector == 0;
        if is_enabled {
            card.dma_write(at, u64::from(high) << 32 | u64::from(low), &data.to_le_bytes());
        }
        is_enabled
    }
}

impl Card<'_> {
    /// Sends the MSI-X messages that are pending and no longer masked.
    pub(super) fn send_pending_messages(&mut self, at: Nanos) {
        if self.config(MSI_X) & (MSI_X_ENABLED | ALL_MASKED) != MSI_X_ENABLED {
            return;
        }
        let mut pending = self.dword(MSI_X_PENDING);
        for vector in 0..u64::from(MSI_X_VECTORS) {
            if pending & 1 << vector == 0 {
                continue;
            }
            let [low, high, data, control] =
                [0, 4, 8, 12].map(|offset| self.dword(MSI_X_TABLE + 16 * vector + offset));
            if control & 1 == 0 {
                pending &= !(1 << vector);
                self.set_pending(pending);
                self.dma_write(at, u64::from(high) << 32 | u64::from(low), &data.to_le_bytes());
            }
        }
    }

    fn set_pending(&mut self, bits: u32) {
        if !self.memory(0).write(MSI_X_PENDING, &bits.to_le_bytes()) {
            self.rules.forbidden("simulator-limit", "BAR 0 has no room for its pending bits");
        }
    }

    fn config(&self, offset: u16) -> u32 {
        self.tree.functions[self.function].config.read(offset)
    }

    fn dword(&mut self, offset: u64) -> u32 {
        let mut bytes = [0; 4];
        self.memory(0).read(offset, &mut bytes);
        u32::from_le_bytes(bytes)
    }
}
