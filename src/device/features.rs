//! What a device is, and what its back end can do.

use std::fmt;

use crate::pci::Address;

/// Which function a device is and where it sits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Identity {
    /// The selector of the bridge, slot or server, such as `usb:2-1`.
    pub location: String,
    /// The function's address there.
    pub address: Address,
    /// The vendor ID.
    pub vendor: u16,
    /// The device ID.
    pub device: u16,
    /// Base class, subclass and programming interface, such as `0x010802` for NVMe.
    pub class: u32,
}

impl Identity {
    /// Describes a function.
    pub fn new(location: String, address: Address, vendor: u16, device: u16, class: u32) -> Self {
        Self { location, address, vendor, device, class }
    }
}

/// What a back end can do and what it needs, so that no driver asks which back end it has.
///
/// The default describes plain host memory with no optional ability.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Features {
    /// Whether [`interrupts`](super::PciDevice::interrupts) can deliver MSI and MSI-X.
    pub interrupts: bool,
    /// The size of the largest DMA buffer, where DMA memory is scarce. `Some(0)` means no DMA.
    pub dma_capacity: Option<usize>,
    /// Whether the host can read what the card wrote only if the card then writes to a
    /// [`DmaUse::Completion`](super::DmaUse::Completion) buffer.
    /// See [`DmaBuffer::prepare_read`](super::DmaBuffer::prepare_read).
    pub read_needs_completion: bool,
    /// If set, a host write to a DMA buffer may also store the host's last view of the other
    /// bytes in the same aligned block of this size, as with a cache line. Host and card must
    /// then not write to one block without a host read in between.
    pub dma_write_block: Option<usize>,
    /// Whether an aligned access of 8 bytes reaches the card as one. If not, it is two of 4 bytes,
    /// the lower address first, as always behind the bridge, whose requests carry one dword.
    pub whole_64_bit_accesses: bool,
}

/// How much to reset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reset {
    /// The function alone, by function-level reset.
    Function,
    /// The whole card, by a secondary bus reset of the port above it.
    Bus,
}

impl fmt::Display for Reset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Function => "function",
            Self::Bus => "bus",
        })
    }
}

/// The way a function signals interrupts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum InterruptKind {
    /// Message-signalled interrupts.
    Msi,
    /// Message-signalled interrupts with a vector table.
    MsiX,
    /// The interrupt pin, which is one vector. The host polls the card's status register for it,
    /// so it works on every back end. It counts as 1 until the driver has the card lower it.
    Intx,
}

impl fmt::Display for InterruptKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Msi => "MSI",
            Self::MsiX => "MSI-X",
            Self::Intx => "INTx",
        })
    }
}
