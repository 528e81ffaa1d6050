//! A change of a function's kernel driver: what is asked for, and what was done.

use crate::pci::Address;

/// Who is to have a function, for [`rebind`](super::rebind).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Driver {
    /// Whichever driver the kernel picks. This also brings removed siblings back.
    Kernel,
    /// Nobody, as [`Access::Sysfs`](super::Access::Sysfs) needs.
    None,
    /// `vfio-pci`.
    Vfio,
}

/// What [`rebind`](super::rebind) did.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Rebound {
    /// The function.
    pub address: Address,
    /// The driver that it had.
    pub previous: Option<String>,
    /// The driver that it has now.
    pub driver: Option<String>,
    /// The sibling functions that were removed.
    pub removed: Vec<Address>,
}
