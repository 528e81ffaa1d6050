//! The compiled part of the `usbpci` Python package. Its documentation is in `usbpci/_native.pyi`.

mod batch;
#[cfg(feature = "bench")]
mod bench;
mod bridge;
mod bridge_methods;
mod bytes;
mod copier;
mod decoder;
mod device;
mod dma;
mod health;
mod held;
mod idle;
mod interrupts;
mod item;
mod open;
mod options;
mod records;
mod region;
mod remedies;
#[cfg(unix)]
mod run;
mod simulator;
mod wait;
mod watch;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::batch::Batch;
    #[cfg(feature = "bench")]
    #[pymodule_export]
    use crate::bench::open_instant;
    #[pymodule_export]
    use crate::bridge::Bridge;
    #[pymodule_export]
    use crate::copier::Copier;
    #[pymodule_export]
    use crate::decoder::{Decoder, decode};
    #[pymodule_export]
    use crate::device::{Device, rom_images};
    #[pymodule_export]
    use crate::dma::DmaBuffer;
    #[pymodule_export]
    use crate::health::{bench, doctor, selftest, soak, status};
    #[pymodule_export]
    use crate::interrupts::Interrupts;
    #[pymodule_export]
    use crate::open::{bridges, open, open_bridge};
    #[pymodule_export]
    use crate::region::Region;
    #[cfg(unix)]
    #[pymodule_export]
    use crate::run::Run;
    #[pymodule_export]
    use crate::simulator::Simulator;
    #[pymodule_export]
    use crate::watch::Watch;

    #[pymodule_init]
    fn init(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        usbpci::remedy::word_with(crate::remedies::words);
        Ok(())
    }
}
