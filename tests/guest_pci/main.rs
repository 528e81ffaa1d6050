//! The native back ends against a real kernel. These tests rebind devices, so plain `cargo test`
//! leaves them out; `tools/checks/guest-pci.sh` runs them in the guest, one at a time.

mod dma;
mod net;
mod ownership;
mod registers;
mod rig;
mod small_lock_limit;
