//! The compiled part of the `usbpci` Python package. Its documentation is in `usbpci/_native.pyi`.

mod batch;
#[cfg(feature = "bench")]
mod bench;
mod bridge;
mod bytes;
mod copier;
mod device;
mod dma;
mod held;
mod idle;
mod item;
mod region;
mod simulator;
mod wait;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::batch::Batch;
    #[cfg(feature = "bench")]
    #[pymodule_export]
    use crate::bench::open_instant;
    #[pymodule_export]
    use crate::bridge::{Bridge, bridges};
    #[pymodule_export]
    use crate::copier::Copier;
    #[pymodule_export]
    use crate::device::{Device, open};
    #[pymodule_export]
    use crate::dma::DmaBuffer;
    #[pymodule_export]
    use crate::region::Region;
    #[pymodule_export]
    use crate::simulator::Simulator;
}
