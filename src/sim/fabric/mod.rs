//! The PCIe side of the simulator: the chip's two ports and the card in the slot.

mod access_log;
mod card_bars;
mod card_file;
mod config_space;
mod copy_engine;
mod copy_window;
mod engine;
mod function;
mod inspect;
mod interrupts;
mod link;
mod memory;
mod qtest;
mod requests;
mod rom;
mod rules;
mod spec;
mod state;
#[cfg(test)]
mod tests;
mod tree;
mod upsets;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

pub use self::access_log::CardAccess;
use self::copy_engine::CopyEngine;
use self::copy_window::Location;
use self::engine::Card;
use self::function::Reset;
use self::qtest::Peer;
use self::rules::Rules;
use self::state::Absent;
pub(super) use self::state::Fabric;
use self::tree::{CHIP_DOWNSTREAM, CHIP_UPSTREAM, FIRST_ON_CARD, Tree};
use super::hazards::{Hazards, Severity};
use super::tlp::{Nanos, Upstream};
use super::violations::Violations;
use crate::{Error, Layer, Result};

impl Fabric {
    /// Puts `card` in the slot, and removes the keys that it understands from `keys`.
    pub fn new(
        card: &str,
        keys: &mut BTreeMap<String, String>,
        violations: Violations,
    ) -> Result<Self> {
        let absent = match keys.remove("absent").map(|value| value.to_ascii_lowercase()).as_deref()
        {
            None | Some("mixed") => Absent::Mixed,
            Some("unsupported") => Absent::Unsupported,
            Some("lost") => Absent::Lost,
            Some(other) => {
                return Err(Error::invalid(Layer::Sim, format!("absent={other:?} is unknown"))
                    .advise("choose mixed, unsupported or lost"));
            }
        };
        let (peer, tree) = match Peer::open(card.trim(), keys)? {
            Some((peer, tree)) => (Some(peer), tree),
            None => (None, Tree::new(card_file::load(card.trim())?)),
        };
        Ok(Self {
            tree,
            peer,
            rules: Rules { log: violations, strict: true, host_is_unaware: false },
            absent,
            engines: BTreeMap::new(),
            hazards: (Severity::Mild, 0),
            last_decode: None,
            trained: 2 << 4 | 3,
            retraining: None,
            now: 0,
            config_writes: 0,
            is_stunned: false,
            upsets: Default::default(),
            accesses: None,
        })
    }

    /// With `false`, what other hosts do on real docks unharmed is no longer a violation.
    pub fn set_strict(&mut self, strict: bool) {
        self.rules.strict = strict;
    }

    pub fn set_hazards(&mut self, severity: Severity, seed: u64) {
        self.hazards = (severity, seed);
    }

    /// Changes the link at the time of the last [`advance`](Self::advance). It resets the card.
    pub fn set_link(&mut self, up: bool) {
        if up != self.tree.link_up {
            self.tree.link_up = up;
            self.reset_below(self.now, CHIP_DOWNSTREAM, Reset::Power);
        }
    }

    /// Resets the card behind the host's back.
    pub fn reset_card_unasked(&mut self) {
        self.rules.host_is_unaware = true;
        self.reset_below(self.now, CHIP_DOWNSTREAM, Reset::Power);
    }

    /// Makes the card answer every read with all ones and ignore writes, until it is reset.
    pub fn stun_card(&mut self) {
        self.is_stunned = true;
    }

    /// Sets what both ends of the slot's link report that it has trained to.
    pub fn set_trained(&mut self, lanes: u8, generation: u8) {
        self.trained = lanes << 4 | generation;
    }

    /// Resets the chip's own ports and all below them, as a loss of power does.
    pub fn reset_ports(&mut self) {
        self.tree.functions[CHIP_UPSTREAM].reset(self.now, Reset::Power);
        self.reset_below(self.now, CHIP_UPSTREAM, Reset::Power);
    }

    /// Notes that something other than the card changed the chip's memory at a PCIe address.
    pub fn host_wrote(&mut self, address: u64, data: &[u8]) {
        if let Some(peer) = &mut self.peer {
            peer.host_wrote(address, data, &self.rules);
        }
    }

    /// Looks everywhere for a live card's writes outside the windows, which takes milliseconds.
    pub fn find_stray_dma(&mut self) {
        if let Some(peer) = &mut self.peer {
            peer.find_stray_dma(true, &self.rules);
        }
    }

    /// Lets the card work until `to`.
    pub fn advance(&mut self, to: Nanos, upstream: &mut dyn Upstream) {
        while let Some((at, function)) = self.earliest_engine().filter(|&(at, _)| at <= to) {
            let mut card = Card { tree: &mut self.tree, function, rules: &self.rules, upstream };
            self.engines.entry(function).and_modify(|engine| engine.run(at, &mut card));
        }
        self.now = self.now.max(to);
        if let Some(peer) = &mut self.peer {
            peer.collect_dma(self.now, &self.tree, &self.rules, upstream);
        }
    }

    /// When the card next does something by itself. A live card tells only in lockstep.
    pub fn next_event(&self) -> Option<Nanos> {
        self.earliest_engine().map(|(at, _)| at).or_else(|| self.peer.as_ref()?.next_event())
    }

    /// Gives the card's first endpoint an engine. Returns false if there is no endpoint.
    #[cfg(test)]
    pub fn attach_engine(&mut self, engine: Box<dyn engine::Engine>) -> bool {
        self.first_endpoint().map(|function| self.engines.insert(function, engine)).is_some()
    }

    /// Follows a write to the enable bit of a function's copy engine.
    fn switch_copy_engine(&mut self, index: usize) {
        let function = &self.tree.functions[index];
        let Some(location) = Location::of(&function.spec).filter(|_| !self.is_live()) else {
            return;
        };
        self.engines.remove(&index);
        if function.config.read(config_space::COPY_ENGINE_ENABLE) & 1 != 0 {
            let hazards = Hazards::new(self.hazards.0, self.hazards.1);
            self.engines.insert(index, Box::new(CopyEngine::new(location, hazards)));
        }
    }

    fn earliest_engine(&self) -> Option<(Nanos, usize)> {
        if self.engines.is_empty() {
            return None;
        }
        self.engines.iter().filter_map(|(&index, engine)| Some((engine.next_event()?, index))).min()
    }

    fn reset_below(&mut self, at: Nanos, bridge: usize, reset: Reset) {
        self.is_stunned &= bridge >= FIRST_ON_CARD;
        if let Some(peer) = self.peer.as_mut().filter(|_| bridge < FIRST_ON_CARD) {
            peer.reset_slot(&self.rules);
        }
        self.reset(at, self.tree.below(bridge), reset);
        self.train_to_target(bridge);
    }

    fn reset(&mut self, at: Nanos, functions: RangeInclusive<usize>, reset: Reset) {
        self.last_decode = None;
        if let Some(peer) = &mut self.peer {
            peer.forget_layout();
        }
        for index in functions {
            self.tree.functions[index].reset(at, reset);
            self.engines.entry(index).and_modify(|engine| engine.reset());
        }
    }
}
