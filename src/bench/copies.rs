//! The tests of DMA between the host and the card's own memory.

use std::io::Write;

use super::options::Options;
use super::report::{Need, Recorder};
use crate::dma::{Copier, CopyOptions, SimulatedEngine};
use crate::nvme::Disk;
use crate::{Error, ErrorKind, Layer, PciDevice, Result};

pub const NAMES: &[&str] = &["dma-upload", "dma-download"];
/// What `std::io::copy` writes at a time.
const SMALL_WRITE: usize = 8 << 10;
/// The most that is held in the host's memory at once.
const LARGEST_PASS: u64 = 1 << 30;

type Gpu = Copier<SimulatedEngine>;

/// `len` bytes that no misplaced piece would match, and that differ with `seed`.
#[cfg(feature = "sim")]
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    const PRIME: usize = 65_521;
    let mut period = vec![0; PRIME];
    fastrand::Rng::with_seed(seed).fill(&mut period);
    let mut data = period.repeat(len.div_ceil(PRIME));
    data.truncate(len);
    data
}

pub fn require_same(name: &str, seen: &[u8], sent: &[u8]) -> Result<()> {
    if seen == sent {
        return Ok(());
    }
    Err(Error::new(Layer::Dma, ErrorKind::Device, format!("{name} changed the data"))
        .advise("run `usbpci selftest`"))
}

/// The copier, and the lengths of the passes over the card's memory that add up to `size`.
fn open(device: &dyn PciDevice, engine: SimulatedEngine, size: u64) -> Result<(Gpu, Vec<usize>)> {
    let pass = engine.memory().len().clamp(1, LARGEST_PASS);
    let passes = (0..size).step_by(pass as usize).map(|done| pass.min(size - done) as usize);
    let options = CopyOptions { aperture: Some(engine.memory()), ..CopyOptions::default() };
    Ok((Copier::new(device, engine, options)?, passes.collect()))
}

/// For a card that nobody else sees. Returns the length of a pass.
#[cfg(feature = "sim")]
pub fn with_patterns(
    recorder: &mut Recorder,
    dock: &crate::sim::Simulator,
    device: &dyn PciDevice,
    engine: SimulatedEngine,
    size: u64,
) -> Result<usize> {
    let lost_before = dock.stats().lost_starts;
    let (mut gpu, passes) = open(device, engine, size)?;
    let mut back = vec![0; passes[0]];
    for (seed, &len) in (0..).zip(&passes) {
        let data = pattern(seed, len);
        recorder.time("dma-upload", len, || gpu.write(0, &data))?;
        recorder.time("dma-download", len, || gpu.read(0, &mut back[..len]))?;
        require_same("a copy to the card and back", &back[..len], &data)?;
    }
    recorder.report.checks.push(super::Check {
        name: "dma-upload",
        bytes: size,
        wrong_bytes: 0,
        lost_starts: dock.stats().lost_starts - lost_before,
        resent: gpu.counters().resent,
    });
    in_small_pieces(recorder, device, &mut gpu, &back).map(|()| back.len())
}

/// For a served card, whose memory others use: it gets back what it has, even if this is cut short.
pub fn with_own_contents(
    recorder: &mut Recorder,
    device: &dyn PciDevice,
    engine: SimulatedEngine,
    size: u64,
) -> Result<()> {
    let (mut gpu, passes) = open(device, engine, size)?;
    let (mut data, mut back) = (vec![0; passes[0]], vec![0; passes[0]]);
    match gpu.read(0, &mut data) {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            recorder.skip(&["dma-download"], error);
            // The BAR is the only way to learn what is there, and a slow one.
            data.truncate(1 << 20);
            gpu.engine().memory().read(0, &mut data)?;
            return recorder.time("dma-upload", data.len(), || gpu.write(0, &data));
        }
        outcome => outcome?,
    }
    for len in passes {
        recorder.time("dma-upload", len, || gpu.write(0, &data[..len]))?;
        recorder.time("dma-download", len, || gpu.read(0, &mut back[..len]))?;
        require_same("a copy to the card and back", &back[..len], &data[..len])?;
    }
    in_small_pieces(recorder, device, &mut gpu, &data)
}

fn in_small_pieces(
    recorder: &mut Recorder,
    device: &dyn PciDevice,
    gpu: &mut Gpu,
    data: &[u8],
) -> Result<()> {
    recorder.time("dma-upload-small-writes", data.len(), || {
        let mut upload = gpu.upload(0)?;
        let written = data.chunks(SMALL_WRITE).try_for_each(|piece| upload.write_all(piece));
        written.and_then(|()| upload.flush()).map_err(|e| Error::io(Layer::Dma, "uploading", e))
    })?;
    let mut back = Vec::new();
    recorder.sweep("copy-read", (0, data.len()), |len| {
        back.resize(len, 0);
        gpu.read(0, &mut back)
    })?;
    recorder.sweep("copy-write", (0, data.len()), |len| {
        gpu.write(0, &data[..len]).and_then(|()| device.flush())
    })
}

/// Writes only from the scratch block on, and only what it has read there.
pub fn with_drive(
    recorder: &mut Recorder,
    device: &dyn PciDevice,
    options: &Options,
) -> Result<()> {
    let mut disk = match Disk::open(device) {
        Err(error) if matches!(error.layer(), Layer::Nvme | Layer::Dma) => {
            recorder.skip(NAMES, error);
            return Ok(());
        }
        outcome => outcome?,
    };
    let (lba, block) = (options.scratch_lba.unwrap_or(0), disk.info().block_size);
    let wanted = options.size.min(LARGEST_PASS) / block as u64;
    let blocks = disk.info().blocks.saturating_sub(lba).min(wanted).max(1);
    let mut data = vec![0; blocks as usize * block];
    let len = data.len();
    recorder.time("dma-download", len, || disk.read(lba, &mut data))?;
    recorder.sweep("copy-read", (block, len), |len| disk.read(lba, &mut data[..len]))?;
    if options.scratch_lba.is_none() {
        recorder.skip_without(&["dma-upload"], Need::ScratchLba);
        return Ok(());
    }
    recorder.time("dma-upload", len, || disk.write(lba, &data))?;
    recorder.sweep("copy-write", (block, len), |len| disk.write(lba, &data[..len]))?;
    disk.flush()
}
