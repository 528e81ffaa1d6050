//! What happens to a card behind the host's back, short of a reset of its link.

use super::config_space as reg;
use super::state::{Absent, Fabric};
use crate::sim::timing::MILLISECOND;
use crate::sim::tlp::{Answer, Nanos};

/// As long as tinygrad leaves a card alone after a mode-1 reset.
const SELF_RESET: Nanos = 500 * MILLISECOND;

impl Fabric {
    pub fn put_card_to_sleep(&mut self) {
        self.change_unasked(self.first_endpoint(), reg::POWER_CONTROL, 3, 3);
    }

    /// In the first endpoint, or in the port `above` it.
    pub fn stop_decoding(&mut self, above: bool) {
        let endpoint = self.first_endpoint();
        let port = endpoint.and_then(|index| self.tree.functions[index].parent);
        let function = if above { port } else { endpoint };
        self.change_unasked(function, reg::COMMAND, reg::MEMORY_ENABLE, 0);
    }

    pub fn start_self_reset(&mut self, now: Nanos) {
        self.upsets.resetting_until = now + SELF_RESET;
    }

    /// What a request to the card gets instead of its answer. Nobody has recorded which of the
    /// two a card gives while it resets itself.
    pub(super) fn upset_answer(
        &mut self,
        at: Nanos,
        is_memory: bool,
        is_write: bool,
    ) -> Option<Answer> {
        if at < self.upsets.resetting_until {
            let data = (!is_write).then_some(!0);
            return Some(match self.absent {
                _ if is_memory && is_write => Answer::Posted,
                Absent::Unsupported => Answer::Completion { status: 0, byte_count: 4, data },
                _ => Answer::Lost,
            });
        }
        let is_lost = is_memory && !is_write && self.upsets.lost_completions > 0;
        self.upsets.lost_completions -= u32::from(is_lost);
        is_lost.then_some(Answer::Lost)
    }

    fn change_unasked(&mut self, function: Option<usize>, offset: u16, bits: u32, value: u32) {
        let Some(index) = function else { return };
        self.tree.functions[index].config.set(offset, bits, value);
        self.rules.host_is_unaware = true;
        self.last_decode = None;
    }
}
