//! One PCI function.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use usbpci::device::{Identity, Reset};
use usbpci::{Caching, DmaRequest, ErrorKind, PciDevice, PciDeviceExt, Target, asm24};

use crate::batch::Batch;
use crate::bridge::Bridge;
use crate::dma::{self, DmaBuffer};
use crate::held::{Family, Held};
use crate::region::{Memory, Region};
use crate::simulator::Simulator;
use crate::wait::{invalid, record, seconds, wait};

const CONFIG_SIZE: u64 = 4096;
const LONGEST_GAP: Duration = Duration::from_millis(100);

fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

#[pyfunction]
#[pyo3(signature = (
    selector = None, *, function = None, link_timeout = None, gap = None,
    field_requests = false, self_rearm = false, capture = None
))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keyword arguments")]
pub fn open(
    py: Python<'_>,
    selector: Option<String>,
    function: Option<&str>,
    link_timeout: Option<f64>,
    gap: Option<f64>,
    field_requests: bool,
    self_rearm: bool,
    capture: Option<PathBuf>,
) -> PyResult<Device> {
    let selector = selector.or_else(|| setting("USBPCI_DEVICE"));
    let stack = setting("USBPCI_USB_STACK");
    let link_timeout = link_timeout.map(|value| seconds(py, value)).transpose()?;
    let gap = gap.map(|value| seconds(py, value)).transpose()?;
    if let Some(gap) = gap.filter(|&gap| gap > LONGEST_GAP) {
        return Err(invalid(
            py,
            format!("a gap of {gap:?} is too long"),
            "give at most 0.1 seconds",
        ));
    }
    wait(py, || {
        let mut target = Target::new(selector.as_deref().unwrap_or("usb"))?;
        target.function = function.map(str::parse).transpose()?;
        target.usb_stack = stack.map_or(Ok(target.usb_stack), |name| name.parse())?;
        target.options.link_timeout = link_timeout.unwrap_or(target.options.link_timeout);
        target.options.gap = gap.unwrap_or(target.options.gap);
        target.options.field_requests = field_requests;
        target.options.self_rearm = self_rearm;
        target.capture = capture;
        let simulator = target.simulator().cloned().map(Simulator);
        if !target.is_bridge() {
            return Device::new(target.device()?, None, simulator);
        }
        let bridge = target.bridge()?;
        Device::new(bridge.device(target.function)?, Some(bridge), simulator)
    })
}

#[pyclass(frozen, module = "usbpci")]
pub struct Device {
    pub device: Arc<Held<Box<dyn PciDevice>>>,
    pub family: Family,
    identity: Identity,
    #[pyo3(get)]
    dma_capacity: Option<usize>,
    #[pyo3(get)]
    bridge: Option<Bridge>,
    #[pyo3(get)]
    simulator: Option<Simulator>,
}

impl Device {
    pub fn new(
        device: Box<dyn PciDevice>,
        bridge: Option<asm24::Bridge>,
        simulator: Option<Simulator>,
    ) -> usbpci::Result<Self> {
        let family = Family::default();
        Ok(Self {
            identity: device.identity().clone(),
            dma_capacity: device.features().dma_capacity,
            bridge: bridge.map(|bridge| Bridge::new(&family, bridge)).transpose()?,
            device: family.hold(device),
            family,
            simulator,
        })
    }
}

#[pymethods]
impl Device {
    #[getter]
    fn location(&self) -> &str {
        &self.identity.location
    }

    #[getter]
    fn address(&self) -> String {
        self.identity.address.to_string()
    }

    #[getter]
    fn vendor_id(&self) -> u16 {
        self.identity.vendor
    }

    #[getter]
    fn device_id(&self) -> u16 {
        self.identity.device
    }

    #[getter]
    fn class_code(&self) -> u32 {
        self.identity.class
    }

    #[getter]
    fn config(&self) -> Region {
        Region::new(Memory::Config(self.device.clone()), CONFIG_SIZE)
    }

    #[getter]
    fn bars<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let by_index = PyDict::new(py);
        for bar in self.device.with(py, |device| device.bars())? {
            let fields = (bar.kind.to_string(), bar.address, bar.size);
            by_index.set_item(bar.index, record(py, "Bar", fields)?)?;
        }
        Ok(by_index)
    }

    #[pyo3(signature = (index, *, write_combining = false))]
    fn map_bar(&self, py: Python<'_>, index: u8, write_combining: bool) -> PyResult<Region> {
        let caching = if write_combining { Caching::WriteCombining } else { Caching::Uncached };
        let bar = self.device.with(py, |device| device.map_bar(index, caching))?;
        let sender = self.bridge.as_ref().filter(|_| write_combining).map(|it| it.sender.clone());
        let len = bar.len();
        Ok(Region::new(Memory::Bar(self.family.hold(bar), sender), len))
    }

    fn resize_bar(&self, py: Python<'_>, index: u8, size: u64) -> PyResult<()> {
        self.device.with(py, |device| device.resize_bar(index, size))
    }

    fn set_bus_master(&self, py: Python<'_>, enabled: bool) -> PyResult<()> {
        self.device.with(py, |device| device.set_bus_master(enabled))
    }

    #[pyo3(signature = (size, usage = "bidirectional", *, align = 4096))]
    fn alloc_dma<'py>(
        &self,
        py: Python<'py>,
        size: usize,
        usage: &str,
        align: usize,
    ) -> PyResult<Bound<'py, DmaBuffer>> {
        let request = DmaRequest::new(size, dma::usage(py, usage)?).aligned(align);
        let buffer = self.device.with(py, |device| device.alloc_dma(request))?;
        DmaBuffer::new(py, self.family.hold(buffer))
    }

    fn run<'py>(&self, mut batch: PyRefMut<'py, Batch>) -> PyResult<Vec<Bound<'py, PyBytes>>> {
        let py = batch.py();
        let steps = &mut batch.steps;
        self.device.with(py, |device| device.run(steps))?;
        Ok(batch.results(py))
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.device.with(py, |device| device.flush())
    }

    #[pyo3(signature = (kind = "function"))]
    fn reset(&self, py: Python<'_>, kind: &str) -> PyResult<()> {
        let kind = match kind {
            "function" => Reset::Function,
            "bus" => Reset::Bus,
            _ => {
                return Err(invalid(py, format!("{kind:?} is no reset"), "choose function or bus"));
            }
        };
        self.device.with(py, |device| device.reset(kind))
    }

    fn close(&self, py: Python<'_>) -> PyResult<()> {
        let flushed = wait(py, || match self.device.get() {
            Err(closed) if closed.kind() == ErrorKind::Stale => Ok(()),
            device => device?.flush(),
        });
        self.family.close();
        flushed
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __exit__(
        &self,
        kind: &Bound<'_, PyAny>,
        _exception: &Bound<'_, PyAny>,
        _traceback: &Bound<'_, PyAny>,
    ) -> PyResult<()> {
        // The first failure says more than the flush that it spoils.
        self.close(kind.py()).or_else(|error| if kind.is_none() { Err(error) } else { Ok(()) })
    }

    fn __repr__(&self) -> String {
        let Identity { location, address, vendor, device, .. } = &self.identity;
        format!("<usbpci.Device {vendor:04x}:{device:04x} at {address} of {location}>")
    }
}
