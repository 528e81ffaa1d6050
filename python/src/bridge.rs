//! The bridge that a card sits behind.

use std::sync::Arc;

use pyo3::prelude::*;
use usbpci::asm24::{self, identify};
use usbpci::text::printable;

use crate::held::{Family, Held};
use crate::idle::IdleSender;
use crate::region::{Memory, Region};
use crate::wait::{record, wait};

const XDATA_SIZE: u64 = 1 << 16;

#[pyclass(frozen, module = "usbpci")]
#[derive(Clone)]
pub struct Bridge {
    bridge: Arc<Held<asm24::Bridge>>,
    pub sender: Arc<IdleSender>,
    #[pyo3(get)]
    firmware: &'static str,
}

impl Bridge {
    pub fn new(family: &Family, bridge: asm24::Bridge) -> usbpci::Result<Self> {
        let firmware = bridge.firmware().name();
        let bridge = family.hold(bridge);
        let sender = Arc::new(IdleSender::start(Arc::downgrade(&bridge))?);
        Ok(Self { bridge, sender, firmware })
    }
}

#[pymethods]
impl Bridge {
    #[getter]
    fn xdata(&self) -> Region {
        Region::new(Memory::Xdata(self.bridge.clone()), XDATA_SIZE)
    }

    #[getter]
    fn counters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (usb, recoveries) =
            self.bridge.with(py, |bridge| Ok((bridge.counters(), bridge.recoveries().total())))?;
        record(py, "UsbCounters", (usb.transfers, usb.waits, usb.errors, recoveries))
    }

    fn send(&self, py: Python<'_>) -> PyResult<()> {
        self.bridge.with(py, |bridge| {
            bridge.send();
            Ok(())
        })
    }
}

#[pyfunction]
pub fn bridges(py: Python<'_>) -> PyResult<Vec<Bound<'_, PyAny>>> {
    let devices = wait(py, usbpci::usb::list)?;
    let found = devices.iter().filter_map(|device| {
        let serial = printable(&device.serial).to_string();
        Some((&device.location, identify(device)?.name(), serial))
    });
    found.map(|fields| record(py, "BridgeInfo", fields)).collect()
}
