//! The methods of a `Bridge`. They stand apart from it because they open a `Device`, which holds
//! its `Bridge`.

use std::sync::Arc;

use pyo3::prelude::*;
use usbpci::asm24;
use usbpci::health::ErrorCounts;
use usbpci::pci::Address;

use crate::bridge::Bridge;
use crate::device::Device;
use crate::held::Family;
use crate::records::{self, Record};
use crate::region::{Memory, Region};
use crate::wait::{parse, record, wait};

const XDATA_SIZE: u64 = 1 << 16;

impl Bridge {
    /// A function that closes this bridge when it is closed.
    pub fn into_device(self, function: Option<Address>, as_is: bool) -> usbpci::Result<Device> {
        self.function(function, as_is, self.family.clone())
    }

    fn function(
        &self,
        address: Option<Address>,
        as_is: bool,
        family: Arc<Family>,
    ) -> usbpci::Result<Device> {
        let open = if as_is { asm24::Bridge::device_as_is } else { asm24::Bridge::device };
        Ok(Device::new(open(&*self.bridge.get()?, address)?, Some(self.clone()), family))
    }
}

#[pymethods]
impl Bridge {
    #[getter]
    fn xdata(&self) -> Region {
        Region::new(Memory::Xdata(self.bridge.clone()), XDATA_SIZE)
    }

    #[getter]
    fn counters<'py>(&self, py: Python<'py>) -> Record<'py> {
        let (usb, recoveries) =
            self.bridge.with(py, |bridge| Ok((bridge.counters(), bridge.recoveries().total())))?;
        record(py, "UsbCounters", (usb.transfers, usb.waits, usb.errors, recoveries))
    }

    #[getter]
    fn error_counts<'py>(&self, py: Python<'py>) -> Record<'py> {
        let (counts, last) = self
            .bridge
            .with(py, |bridge| Ok((ErrorCounts::of(bridge), bridge.recoveries().last)))?;
        let cause = last.map(|recovery| recovery.cause.message().to_owned());
        let warning = counts.warning().map(|it| format!("{}. {}", it.summary, it.remedy.join(" ")));
        let ErrorCounts { transfers, usb_errors, error_rate, recoveries, steps, .. } = counts;
        let fields = (transfers, usb_errors, error_rate, recoveries, steps, cause, warning);
        record(py, "ErrorCounts", fields)
    }

    fn link<'py>(&self, py: Python<'py>) -> Record<'py> {
        records::link(py, self.bridge.with(py, asm24::Bridge::link)?)
    }

    fn telemetry<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        records::telemetry(py, self.bridge.with(py, asm24::Bridge::telemetry)?)
    }

    fn power_on<'py>(&self, py: Python<'py>) -> Record<'py> {
        records::link(py, self.bridge.with(py, asm24::Bridge::power_on)?)
    }

    fn power_off(&self, py: Python<'_>) -> PyResult<()> {
        self.bridge.with(py, asm24::Bridge::power_off)
    }

    fn set_atx_supply(&self, py: Python<'_>, on: bool) -> PyResult<()> {
        self.bridge.with(py, |bridge| bridge.set_atx_supply(on))
    }

    #[pyo3(signature = (*, afresh = false))]
    fn up<'py>(&self, py: Python<'py>, afresh: bool) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let up = if afresh { asm24::Bridge::up_afresh } else { asm24::Bridge::up };
        records::functions(py, &self.bridge.with(py, up)?)
    }

    #[pyo3(signature = (function = None, *, as_is = false))]
    fn device(&self, py: Python<'_>, function: Option<&str>, as_is: bool) -> PyResult<Device> {
        let function = function.map(|text| parse(py, text)).transpose()?;
        wait(py, || self.function(function, as_is, self.family.branch()))
    }

    fn restart(&self, py: Python<'_>) -> PyResult<()> {
        self.bridge.with(py, |bridge| bridge.clone().restart())?;
        self.close();
        Ok(())
    }

    fn send(&self, py: Python<'_>) -> PyResult<()> {
        self.bridge.with(py, |bridge| {
            bridge.send();
            Ok(())
        })
    }

    fn close(&self) {
        self.family.close();
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) {
        self.close();
    }

    fn __repr__(&self) -> String {
        format!("<usbpci.Bridge {} with {} firmware>", self.location, self.firmware)
    }
}
