//! The PCIe side of the simulator: the chip's two ports and the card in the slot.

mod card_file;
mod config_space;
mod engine;
mod function;
mod inspect;
mod memory;
mod requests;
mod rules;
mod spec;
mod tree;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use self::engine::{Card, Engine};
use self::function::Reset;
pub use self::inspect::CardAccess;
use self::inspect::LONGEST_LOG;
use self::rules::Rules;
use self::tree::{CHIP_DOWNSTREAM, CHIP_UPSTREAM, Decode, Tree};
use super::tlp::{Nanos, Upstream};
use super::violations::Violations;
use crate::{Error, Layer, Result};

/// How configuration requests for absent targets end.
#[derive(Clone, Copy)]
enum Absent {
    Mixed,
    Unsupported,
    Lost,
}

/// Everything downstream of the chip's TLP engine. The link starts down.
pub(crate) struct Fabric {
    tree: Tree,
    rules: Rules,
    absent: Absent,
    /// By the index of their function.
    engines: BTreeMap<usize, Box<dyn Engine>>,
    /// Spares a stream the walk down the tree for every dword.
    last_decode: Option<Decode>,
    now: Nanos,
    config_writes: u64,
    accesses: Option<Vec<CardAccess>>,
}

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
        Ok(Self {
            tree: Tree::new(card_file::load(card.trim())?),
            rules: Rules { log: violations, strict: true },
            absent,
            engines: BTreeMap::new(),
            last_decode: None,
            now: 0,
            config_writes: 0,
            accesses: None,
        })
    }

    pub fn has_card(&self) -> bool {
        !self.tree.functions[CHIP_DOWNSTREAM].children.is_empty()
    }

    /// Whether the card runs in real time, outside the model.
    pub fn is_live(&self) -> bool {
        false
    }

    /// With `false`, what other hosts do on real docks unharmed is no longer a violation.
    pub fn set_strict(&mut self, strict: bool) {
        self.rules.strict = strict;
    }

    /// Changes the link at the time of the last [`advance`](Self::advance). It resets the card.
    pub fn set_link(&mut self, up: bool) {
        if up != self.tree.link_up {
            self.tree.link_up = up;
            self.reset(self.now, self.tree.below(CHIP_DOWNSTREAM), Reset::Power);
        }
    }

    /// Resets the chip's own ports and all below them, as a loss of power does.
    pub fn reset_ports(&mut self) {
        self.reset(self.now, CHIP_UPSTREAM..=self.tree.functions.len() - 1, Reset::Power);
    }

    /// Notes that something other than the card changed the chip's memory at a PCIe address.
    pub fn host_wrote(&mut self, _address: u64, _data: &[u8]) {}

    /// Lets the card work until `to`.
    pub fn advance(&mut self, to: Nanos, upstream: &mut dyn Upstream) {
        while let Some((at, function)) = self.earliest_engine().filter(|&(at, _)| at <= to) {
            let mut card = Card { tree: &mut self.tree, function, rules: &self.rules, upstream };
            self.engines.entry(function).and_modify(|engine| engine.run(at, &mut card));
        }
        self.now = self.now.max(to);
    }

    /// When the card next does something by itself. A live card does not tell.
    pub fn next_event(&self) -> Option<Nanos> {
        self.earliest_engine().map(|(at, _)| at)
    }

    /// Gives the card's first endpoint an engine. Returns false if there is no endpoint.
    pub fn attach_engine(&mut self, engine: Box<dyn Engine>) -> bool {
        self.first_endpoint().map(|function| self.engines.insert(function, engine)).is_some()
    }

    fn earliest_engine(&self) -> Option<(Nanos, usize)> {
        if self.engines.is_empty() {
            return None;
        }
        self.engines.iter().filter_map(|(&index, engine)| Some((engine.next_event()?, index))).min()
    }

    fn first_endpoint(&self) -> Option<usize> {
        self.tree.functions.iter().position(|function| !function.spec.is_bridge())
    }

    fn reset(&mut self, at: Nanos, functions: RangeInclusive<usize>, reset: Reset) {
        self.last_decode = None;
        for index in functions {
            self.tree.functions[index].reset(at, reset);
            self.engines.entry(index).and_modify(|engine| engine.reset());
        }
    }
}
