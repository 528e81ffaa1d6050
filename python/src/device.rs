//! One PCI function.

use std::sync::{Arc, Mutex};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use usbpci::device::{Identity, Reset};
use usbpci::pci::{self, CapabilityId, LinkSpeed};
use usbpci::trace::Trace;
use usbpci::{Caching, DmaRequest, ErrorKind, PciDevice, PciDeviceExt, bringup};

use crate::batch::Batch;
use crate::bridge::Bridge;
use crate::bytes;
use crate::dma::{self, DmaBuffer};
use crate::held::{Family, Held};
use crate::interrupts::{self, Interrupts};
use crate::records::{self, Record, report};
use crate::region::{Memory, Region};
use crate::simulator::Simulator;
use crate::wait::{invalid, parse, record, seconds, wait};
use crate::watch::Watch;

const CONFIG_SIZE: u64 = 4096;

#[pyfunction]
pub fn rom_images<'py>(rom: &Bound<'py, PyAny>) -> Record<'py> {
    report(rom.py(), bytes::reading(rom, |rom| Ok(pci::rom_images(rom)))?)
}

#[pyclass(frozen, module = "usbpci")]
pub struct Device {
    pub device: Arc<Held<Box<dyn PciDevice>>>,
    pub family: Arc<Family>,
    identity: Identity,
    #[pyo3(get)]
    dma_capacity: Option<usize>,
    #[pyo3(get)]
    bridge: Option<Bridge>,
}

impl Device {
    pub fn new(device: Box<dyn PciDevice>, bridge: Option<Bridge>, family: Arc<Family>) -> Self {
        Self {
            identity: device.identity().clone(),
            dma_capacity: device.features().dma_capacity,
            device: family.hold(device),
            bridge,
            family,
        }
    }

    fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&dyn PciDevice) -> usbpci::Result<R> + Send,
    ) -> PyResult<R> {
        self.device.with(py, |device| work(&**device))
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
        records::bars(py, &self.with(py, |device| device.bars())?)
    }

    #[getter]
    fn features<'py>(&self, py: Python<'py>) -> Record<'py> {
        records::features(py, self.with(py, |device| Ok(device.features()))?)
    }

    #[getter]
    fn capabilities<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let list: Vec<_> =
            self.with(py, |device| pci::capabilities(|at| device.read_config_u32(at)).collect())?;
        let describe = |it: pci::Capability| match it.id {
            CapabilityId::Standard(id) => {
                record(py, "Capability", (it.offset, id, false, it.id.name()))
            }
            CapabilityId::Extended(id) => {
                record(py, "Capability", (it.offset, id, true, it.id.name()))
            }
        };
        list.into_iter().map(describe).collect()
    }

    #[getter]
    fn simulator(&self) -> Option<Simulator> {
        self.bridge.as_ref()?.simulator.clone()
    }

    fn upstream(&self, py: Python<'_>) -> PyResult<Option<Self>> {
        let adopt = |port| Self::new(port, self.bridge.clone(), self.family.branch());
        self.with(py, |device| Ok(device.upstream()?.map(adopt)))
    }

    fn read_register(&self, py: Python<'_>, register: &str) -> PyResult<u32> {
        let register = parse(py, register)?;
        self.with(py, |device| bringup::read_register(device, &register))
    }

    #[pyo3(signature = (register, value, *, mask = u32::MAX))]
    fn write_register(
        &self,
        py: Python<'_>,
        register: &str,
        value: u32,
        mask: u32,
    ) -> PyResult<u32> {
        let register = parse(py, register)?;
        self.with(py, |device| bringup::write_register(device, &register, value, mask))
    }

    fn describe<'py>(&self, py: Python<'py>) -> Record<'py> {
        let description = self.with(py, bringup::describe)?;
        record(py, "Description", (description.to_string(), report(py, &description)?))
    }

    fn links<'py>(&self, py: Python<'py>) -> Record<'py> {
        report(py, self.with(py, bringup::links)?)
    }

    fn set_link_speed<'py>(&self, py: Python<'py>, generation: u8) -> Record<'py> {
        report(py, self.with(py, |device| bringup::set_link_speed(device, LinkSpeed(generation)))?)
    }

    fn retrain_link<'py>(&self, py: Python<'py>) -> Record<'py> {
        report(py, self.with(py, bringup::retrain_link)?)
    }

    #[pyo3(signature = (*, clear = false))]
    fn errors<'py>(&self, py: Python<'py>, clear: bool) -> Record<'py> {
        report(py, self.with(py, if clear { bringup::clear_errors } else { bringup::errors })?)
    }

    fn read_rom<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.with(py, |device| device.read_rom())?))
    }

    #[pyo3(signature = (bar, offset, value, *, mask = u64::MAX, width = 4, timeout = 1.0))]
    fn wait_for(
        this: &Bound<'_, Self>,
        bar: u8,
        offset: u64,
        value: u64,
        mask: u64,
        width: u8,
        timeout: f64,
    ) -> PyResult<u64> {
        let timeout = seconds(this.py(), timeout)?;
        this.get().with(this.py(), |device| {
            let region = device.map_bar(bar, Caching::Uncached)?;
            bringup::wait_for(&region, (offset, width), (value, mask), &device.clock(), timeout)
        })
    }

    fn watch(&self, py: Python<'_>, bar: u8, offset: u64, size: u64) -> PyResult<Watch> {
        let watch = self.with(py, |device| {
            bringup::Watch::new(&device.map_bar(bar, Caching::Uncached)?, offset, size)
        })?;
        Ok(Watch(self.family.hold(Mutex::new(watch))))
    }

    fn is_bar_small(&self, py: Python<'_>, index: u8) -> PyResult<bool> {
        self.with(py, |device| device.is_bar_small(index))
    }

    fn peer_address(&self, py: Python<'_>, peer: &Self, index: u8) -> PyResult<Option<u64>> {
        self.with(py, |device| device.peer_address(&**peer.device.get()?, index))
    }

    #[pyo3(signature = (kind = "msi", vectors = 1))]
    fn interrupts(&self, py: Python<'_>, kind: &str, vectors: u16) -> PyResult<Interrupts> {
        let kind = interrupts::kind(py, kind)?;
        let enabled = self.with(py, |device| device.interrupts(kind, vectors))?;
        Ok(Interrupts(self.family.hold(enabled), self.family.clone()))
    }

    #[pyo3(signature = (index, *, write_combining = false))]
    fn map_bar(&self, py: Python<'_>, index: u8, write_combining: bool) -> PyResult<Region> {
        let caching = if write_combining { Caching::WriteCombining } else { Caching::Uncached };
        let bar = self.with(py, |device| device.map_bar(index, caching))?;
        let sender = self.bridge.as_ref().filter(|_| write_combining).map(|it| it.sender.clone());
        let len = bar.len();
        Ok(Region::new(Memory::Bar(self.family.hold(bar), sender), len))
    }

    fn resize_bar(&self, py: Python<'_>, index: u8, size: u64) -> PyResult<()> {
        self.with(py, |device| device.resize_bar(index, size))
    }

    fn set_bus_master(&self, py: Python<'_>, enabled: bool) -> PyResult<()> {
        self.with(py, |device| device.set_bus_master(enabled))
    }

    #[pyo3(signature = (size, usage = "bidirectional", *, align = None))]
    fn alloc_dma<'py>(
        &self,
        py: Python<'py>,
        size: usize,
        usage: &str,
        align: Option<usize>,
    ) -> PyResult<Bound<'py, DmaBuffer>> {
        let request = DmaRequest::new(size, dma::usage(py, usage)?);
        let request = align.map_or(request, |align| request.aligned(align));
        let buffer = self.with(py, |device| device.alloc_dma(request))?;
        DmaBuffer::new(py, self.family.hold(buffer))
    }

    #[pyo3(signature = (buffer, offset, old, *, timeout = 1.0))]
    fn wait_for_change<'py>(
        &self,
        buffer: &DmaBuffer,
        offset: usize,
        old: &Bound<'py, PyAny>,
        timeout: f64,
    ) -> PyResult<Option<Bound<'py, PyBytes>>> {
        let (py, mut value) = (old.py(), bytes::reading(old, |old| Ok(old.to_vec()))?);
        let timeout = seconds(py, timeout)?;
        let has_changed = self.with(py, |device| {
            device.wait_for_change(&*buffer.buffer.get()?, offset, &mut value, timeout)
        })?;
        Ok(has_changed.then(|| PyBytes::new(py, &value)))
    }

    fn run<'py>(&self, mut batch: PyRefMut<'py, Batch>) -> PyResult<Vec<Bound<'py, PyBytes>>> {
        let py = batch.py();
        let steps = &mut batch.steps;
        self.with(py, |device| device.run(steps))?;
        Ok(batch.results(py))
    }

    fn replay(&self, py: Python<'_>, trace: &str) -> PyResult<()> {
        self.with(py, |device| {
            let bridge = self.bridge.as_ref().map(|it| it.bridge.get()).transpose()?;
            trace.parse::<Trace>()?.prepare(device, bridge.as_deref())?.play()
        })
    }

    fn flush(&self, py: Python<'_>) -> PyResult<()> {
        self.with(py, |device| device.flush())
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
        self.with(py, |device| device.reset(kind))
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
