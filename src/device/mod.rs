//! The trait that drivers are written against, whatever the card is plugged into.

mod batch;
mod bounds;
mod buffer;
mod features;
mod host_memory;
mod interrupts;
mod pci_device;
mod pin_interrupt;
mod region;
mod transfer_queue;
#[cfg(unix)]
pub(crate) mod volatile;

pub use batch::{Action, Batch, Space, Step, Token};
pub(crate) use bounds::{CONFIG_SIZE, check_config_range, check_range};
pub use buffer::{DmaBuffer, DmaMemory, DmaRequest, DmaUse, Segment};
pub use features::{Features, Identity, InterruptKind, Reset};
#[cfg(target_os = "linux")]
pub(crate) use host_memory::PinHolder;
pub use host_memory::{Direction, HostMemory, Piece};
pub use interrupts::Interrupts;
pub use pci_device::{PciDevice, PciDeviceExt};
pub(crate) use pin_interrupt::{messages_or_pin, refuse_fetch};
pub use region::{Caching, Region, RegionAccess};
pub use transfer_queue::Crossover;
pub(crate) use transfer_queue::{
    Abilities, Fence, Gate, InTransfer, MARKER, OutTransfer, StreamMemory, TransferQueue,
};
