//! The tests of DMA between the host and the card's own memory.

use std::io::Write;

use anyhow::{Result, ensure};
use usbpci::dma::{Copier, CopyOptions, SimulatedEngine};
use usbpci::nvme::Disk;
use usbpci::{Layer, PciDevice};

use super::report::Report;

pub const NAMES: &[&str] = &["dma-upload", "dma-download"];
/// What `std::io::copy` writes at a time.
const SMALL_WRITE: usize = 8 << 10;

/// `len` bytes that no misplaced piece would match, and that differ with `seed`.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    const PRIME: usize = 65_521;
    let mut period = vec![0; PRIME];
    fastrand::Rng::with_seed(seed).fill(&mut period);
    let mut data = period.repeat(len.div_ceil(PRIME));
    data.truncate(len);
    data
}

/// Returns how much each test moved.
pub fn with_engine(
    report: &mut Report,
    device: &dyn PciDevice,
    engine: SimulatedEngine,
    size: usize,
) -> Result<usize> {
    let len = engine.memory().len().min(size as u64) as usize;
    let mut options = CopyOptions::default();
    options.aperture = Some(engine.memory());
    let mut copier = Copier::new(device, engine, options)?;
    let (data, mut back) = (pattern(0, len), vec![0; len]);
    report.time("dma-upload", len, || Ok(copier.write(0, &data)?))?;
    match copier.read(0, &mut back[..SMALL_WRITE.min(len)]) {
        Err(error) if error.kind() == usbpci::ErrorKind::Unsupported => {
            report.skip(&["dma-download"], error);
            return Ok(len);
        }
        outcome => outcome?,
    }
    report.time("dma-download", len, || Ok(copier.read(0, &mut back)?))?;
    ensure!(back == data, "dma: the data came back changed; run `usbpci selftest`");
    report.time("dma-upload-small-writes", len, || {
        let mut upload = copier.upload(0)?;
        data.chunks(SMALL_WRITE).try_for_each(|piece| upload.write_all(piece))?;
        Ok(upload.flush()?)
    })?;
    report.sweep("copy-read", (0, len), |len| Ok(copier.read(0, &mut back[..len])?))?;
    report.sweep("copy-write", (0, len), |len| {
        copier.write(0, &data[..len])?;
        Ok(device.flush()?)
    })?;
    Ok(len)
}

/// Writes only from `scratch_lba` on, and only what it has read there.
pub fn with_drive(
    report: &mut Report,
    device: &dyn PciDevice,
    size: usize,
    scratch_lba: Option<u64>,
) -> Result<()> {
    let mut disk = match Disk::open(device) {
        Err(error) if matches!(error.layer(), Layer::Nvme | Layer::Dma) => {
            report.skip(NAMES, error);
            return Ok(());
        }
        outcome => outcome?,
    };
    let (lba, block) = (scratch_lba.unwrap_or(0), disk.info().block_size);
    let blocks = disk.info().blocks.saturating_sub(lba).clamp(1, (size / block) as u64);
    let mut data = vec![0; blocks as usize * block];
    let len = data.len();
    report.time("dma-download", len, || Ok(disk.read(lba, &mut data)?))?;
    report.sweep("copy-read", (block, len), |len| Ok(disk.read(lba, &mut data[..len])?))?;
    if scratch_lba.is_none() {
        report.skip(&["dma-upload"], "say where the drive may be written with --scratch-lba");
        return Ok(());
    }
    report.time("dma-upload", len, || Ok(disk.write(lba, &data)?))?;
    report.sweep("copy-write", (block, len), |len| Ok(disk.write(lba, &data[..len])?))?;
    Ok(disk.flush()?)
}
