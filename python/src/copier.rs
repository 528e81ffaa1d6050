//! Streams to and from a card's own memory, over a copy engine that is written in Python.

use std::io::{BufRead, Write};
use std::sync::{Arc, Mutex, TryLockError};

use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyBytes;
use usbpci::device::Direction;
use usbpci::dma::{self, Command, CopyEngine, CopyOptions, EngineLimits, Frame, SimulatedEngine};
use usbpci::{Caching, Error, ErrorKind, Layer, PciDevice, Region};

use crate::bytes::{self, Lent};
use crate::device::Device;
use crate::dma::DmaBuffer;
use crate::held::{Close, Held};
use crate::wait::{call_back, record, seconds};

type Engine = Box<dyn CopyEngine + Send>;

struct PythonEngine {
    object: Py<PyAny>,
    limits: EngineLimits,
    aperture: Option<u8>,
}

impl PythonEngine {
    fn new(object: Bound<'_, PyAny>) -> PyResult<Self> {
        let mut limits = EngineLimits::default();
        limits.polls_markers = object.getattr("polls_markers")?.extract()?;
        limits.depth = object.getattr("depth")?.extract()?;
        limits.largest_copy = object.getattr("largest_copy")?.extract()?;
        limits.granule = object.getattr("granule")?.extract()?;
        limits.card_end = object.getattr("card_end")?.extract()?;
        let aperture = object.getattr_opt("aperture")?.map_or(Ok(None), |bar| bar.extract())?;
        Ok(Self { object: object.unbind(), limits, aperture })
    }

    fn call(&self, method: &str) -> usbpci::Result<()> {
        call_back(|py| self.object.call_method0(py, method).map(drop))
    }
}

impl CopyEngine for PythonEngine {
    fn limits(&self) -> EngineLimits {
        self.limits
    }

    fn queue(&mut self, commands: &[Command]) -> usbpci::Result<()> {
        call_back(|py| {
            let commands = commands.iter().map(|&command| match command {
                Command::Await { bus, value } => record(py, "Await", (bus, value)),
                Command::Store { bus, value } => record(py, "Store", (bus, value)),
                Command::Copy(copy) => {
                    let to_card = copy.direction == Direction::ToCard;
                    record(py, "Copy", (to_card, copy.bus, copy.card, copy.len))
                }
            });
            let commands = commands.collect::<PyResult<Vec<_>>>()?;
            self.object.call_method1(py, "queue", (commands,)).map(drop)
        })
    }

    fn start(&mut self) -> usbpci::Result<()> {
        self.call("start")
    }

    fn wait(&mut self) -> usbpci::Result<()> {
        self.call("wait")
    }

    fn abort(&mut self) -> usbpci::Result<()> {
        self.call("abort")
    }
}

fn simulated_engine(device: &dyn PciDevice) -> usbpci::Result<SimulatedEngine> {
    SimulatedEngine::open(device)?.ok_or_else(|| {
        let message = format!("{} is not a simulated GPU", device.identity().address);
        Error::new(Layer::Dma, ErrorKind::Unsupported, message)
            .advise("pass a `CopyEngine` that drives this card")
    })
}

struct Parts {
    copier: dma::Copier<Engine>,
    aperture: Option<Region>,
    /// Kept from one `_write_together` to the next.
    frames: Vec<Frame>,
}

#[pyclass(frozen, module = "usbpci")]
pub struct Copier(Arc<Held<Mutex<Parts>>>);

impl Copier {
    fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut dma::Copier<Engine>) -> usbpci::Result<T> + Send,
    ) -> PyResult<T> {
        self.with_parts(py, |parts| work(&mut parts.copier))
    }

    fn with_parts<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut Parts) -> usbpci::Result<T> + Send,
    ) -> PyResult<T> {
        // Waiting for the lock would hang a callback that uses its own copier.
        self.0.with(py, |copier| match copier.try_lock() {
            Ok(mut copier) => work(&mut copier),
            Err(TryLockError::Poisoned(copier)) => work(&mut copier.into_inner()),
            Err(TryLockError::WouldBlock) => Err(Error::new(
                Layer::Dma,
                ErrorKind::Busy,
                "the copier is in the middle of a copy",
            )
            .advise("make one copy at a time")),
        })
    }
}

#[pymethods]
impl Copier {
    #[new]
    #[pyo3(signature = (
        device, engine = None, *, staging = None, staging_size = None, completion = None,
        overlap = true, timeout = 10.0
    ))]
    #[allow(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        py: Python<'_>,
        device: &Device,
        engine: Option<Bound<'_, PyAny>>,
        staging: Option<&DmaBuffer>,
        staging_size: Option<usize>,
        completion: Option<&DmaBuffer>,
        overlap: bool,
        timeout: f64,
    ) -> PyResult<Self> {
        let engine = engine.map(PythonEngine::new).transpose()?;
        let timeout = seconds(py, timeout)?;
        let lend = |lent: &DmaBuffer, size: Option<usize>| {
            lent.buffer.get().and_then(|all| all.view(0, size.unwrap_or(all.len())))
        };
        let copier = device.device.with(py, |device| {
            let mut options = CopyOptions::default();
            options.staging = staging.map(|it| lend(it, staging_size)).transpose()?;
            options.completion = completion.map(|it| lend(it, None)).transpose()?;
            options.overlap = overlap;
            options.timeout = timeout;
            let (aperture, engine): (_, Engine) = match engine {
                Some(engine) => {
                    let map = |bar| device.map_bar(bar, Caching::WriteCombining);
                    (engine.aperture.map(map).transpose()?, Box::new(engine))
                }
                None => {
                    let engine = simulated_engine(&**device)?;
                    (Some(engine.memory()), Box::new(engine))
                }
            };
            options.aperture = aperture.clone();
            let copier = dma::Copier::new(&**device, engine, options)?;
            Ok(Parts { copier, aperture, frames: Vec::new() })
        })?;
        Ok(Self(device.family.hold(Mutex::new(copier))))
    }

    fn write(&self, py: Python<'_>, address: u64, data: &Bound<'_, PyAny>) -> PyResult<()> {
        bytes::reading(data, |data| {
            self.with_parts(py, |Parts { copier, aperture, .. }| {
                copier.write(address, data)?;
                let was_small = data.len() < copier.crossover().write;
                aperture.iter().filter(|_| was_small).try_for_each(Region::flush)
            })
        })
    }

    /// For the tinygrad adapter: several uploads by DMA, in order and with one submission.
    fn _write_together(&self, py: Python<'_>, copies: Vec<(u64, PyBackedBytes)>) -> PyResult<()> {
        self.with_parts(py, |Parts { copier, frames, .. }| {
            let mut queue = copier.upload_queue()?;
            let size = queue.frame_size();
            for (address, data) in &copies {
                for (at, piece) in (*address..).step_by(size).zip(data.chunks(size)) {
                    let mut frame = frames.pop().unwrap_or_else(|| queue.register(1).remove(0));
                    frame.resize(piece.len()).copy_from_slice(piece);
                    queue.submit(at, frame)?;
                }
            }
            queue.flush(frames)
        })
    }

    fn read<'py>(&self, py: Python<'py>, address: u64, size: u64) -> PyResult<Bound<'py, PyBytes>> {
        bytes::new(py, size, |data| self.with(py, |copier| copier.read(address, data)))
    }

    fn readinto(&self, py: Python<'_>, address: u64, buffer: &Bound<'_, PyAny>) -> PyResult<()> {
        bytes::filling(buffer, |data| self.with(py, |copier| copier.read(address, data)))
    }

    fn upload(&self, py: Python<'_>, address: u64, chunks: &Bound<'_, PyAny>) -> PyResult<u64> {
        let chunks = chunks.try_iter()?.unbind();
        let failed = |cause| Error::io(Layer::Dma, "uploading", cause);
        self.with(py, |copier| {
            let mut stream = copier.upload(address)?;
            let next = |py: Python<'_>| {
                chunks.bind(py).clone().next().map(|chunk| Lent::new(&chunk?)).transpose()
            };
            while let Some(chunk) = call_back(next)? {
                stream.write_all(chunk.bytes()).map_err(failed)?;
            }
            stream.flush().map_err(failed)?;
            Ok(stream.position() - address)
        })
    }

    fn download(&self, py: Python<'_>, address: u64, size: u64, sink: Py<PyAny>) -> PyResult<()> {
        self.with(py, |copier| {
            let mut stream = copier.download(address, size)?;
            loop {
                let chunk =
                    stream.fill_buf().map_err(|e| Error::io(Layer::Dma, "downloading", e))?;
                let len = chunk.len();
                if len == 0 {
                    return Ok(());
                }
                call_back(|py| sink.call1(py, (PyBytes::new(py, chunk),)).map(drop))?;
                stream.consume(len);
            }
        })
    }

    #[getter]
    fn counters<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let all = self.with(py, |copier| Ok(copier.counters()))?;
        let dma::CopyCounters { uploaded, downloaded, copies, submissions, direct, .. } = all;
        let fields =
            (uploaded, downloaded, copies, submissions, direct, all.resent, all.lost_starts);
        record(py, "CopyCounters", fields)
    }

    #[getter]
    fn crossover<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let sizes = self.with(py, |copier| Ok(copier.crossover()))?;
        record(py, "Crossover", (sizes.write, sizes.read))
    }

    fn close(&self) {
        self.0.close();
    }

    fn __enter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, _exception: &Bound<'_, PyAny>) {
        self.close();
    }
}
