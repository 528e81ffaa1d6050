//! Where a mapped BAR lies.

use crate::device::Space;
use crate::pci::Address;

/// A BAR, as it lay when it was mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Mapping {
    pub function: Address,
    pub bar: u8,
    pub base: u64,
    /// Whether the card promises that reads have no side effects.
    pub is_prefetchable: bool,
    /// `Slot::generation` at that time. The mapping is void once that has changed.
    pub generation: u64,
}

pub(crate) fn mapping_of(mappings: &[Mapping], space: Space) -> Option<&Mapping> {
    mappings.iter().find(|mapping| Space::Bar(mapping.bar) == space)
}
