//! The fabric's state. The files beside this one each add a part of its behaviour.

use std::collections::BTreeMap;

use super::access_log::CardAccess;
use super::engine::Engine;
use super::qtest::Peer;
use super::rules::Rules;
use super::tree::{CHIP_DOWNSTREAM, Decode, Tree};
use crate::sim::hazards::Severity;
use crate::sim::tlp::Nanos;

/// How configuration requests for absent targets end.
#[derive(Clone, Copy)]
pub(super) enum Absent {
    Mixed,
    Unsupported,
    Lost,
}

/// What has been done to the card behind the host's back, and still has an effect.
#[derive(Default)]
pub(crate) struct Upsets {
    /// How many of the next memory reads get no completion.
    pub lost_completions: u32,
    pub(super) resetting_until: Nanos,
}

/// Everything downstream of the chip's TLP engine. The link starts down.
pub(crate) struct Fabric {
    pub(super) tree: Tree,
    pub(super) rules: Rules,
    pub(super) absent: Absent,
    /// By the index of their function.
    pub(super) engines: BTreeMap<usize, Box<dyn Engine>>,
    /// What each copy engine's hazards are drawn from.
    pub(super) hazards: (Severity, u64),
    /// The process that plays the card, if it is not ours to model.
    pub(super) peer: Option<Peer>,
    /// Spares a stream the walk down the tree for every dword.
    pub(super) last_decode: Option<Decode>,
    /// The width and generation of the slot's link, as the link status register has them.
    pub(super) trained: u8,
    /// The port whose link was last retrained, and when that ends.
    pub(super) retraining: Option<(usize, Nanos)>,
    pub(super) now: Nanos,
    pub(super) config_writes: u64,
    /// Whether the card answers every read with all ones.
    pub(super) is_stunned: bool,
    pub upsets: Upsets,
    pub(super) accesses: Option<Vec<CardAccess>>,
}

impl Fabric {
    pub fn has_card(&self) -> bool {
        !self.tree.functions[CHIP_DOWNSTREAM].children.is_empty()
    }

    /// Whether the card runs in real time, outside the model.
    pub fn is_live(&self) -> bool {
        self.peer.is_some()
    }

    pub(super) fn first_endpoint(&self) -> Option<usize> {
        self.tree.functions.iter().position(|function| !function.spec.is_bridge())
    }
}
