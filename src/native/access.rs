//! The ways in which the kernel lends out a card.

/// The kernel interface through which a card is driven.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// sysfs, with physical addresses for DMA. It needs root and has no interrupts.
    Sysfs,
    /// VFIO, with an IOMMU that confines the card to the memory that is mapped for it.
    Vfio,
    /// VFIO's no-IOMMU mode: interrupts, but physical addresses and no protection.
    VfioNoIommu,
}
