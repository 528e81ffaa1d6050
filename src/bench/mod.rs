//! Measuring register latency, and direct and DMA throughput, on any back end.
//!
//! | Test | What it times |
//! |---|---|
//! | `config-read`, `register-read`, `register-write` | one uncached dword, averaged over 100 |
//! | `direct-read`, `direct-write` | 256 KiB through a BAR, or 1 KiB on stock firmware |
//! | `direct-read-SIZE`, `direct-write-SIZE` | the same at smaller sizes |
//! | `buffer-write` | filling 512 KiB of DMA memory, with no card involved |
//! | `dma-upload`, `dma-download` | [`Options::size`] bytes through a DMA stream |
//! | `dma-upload-small-writes` | a DMA stream of unknown length, written 8 KiB at a time |
//! | `copy-read-SIZE`, `copy-write-SIZE` | the call that chooses between the BAR and DMA |
//! | `dma-upload-safe`, `dma-upload-overlapped` | up to 128 MiB under each re-arming rule |
//! | `baseline-*` | as much by tinygrad's USB requests, with no time for Python between them |
//!
//! The last two rows need a `sim:` GPU, and run on a second dock with the same hazards. The tool's
//! JSON has `results` (`name`, `bytes`, `us`, `mb_per_s`, `modelled`), `skipped` (`name`, `reason`)
//! and `checks` (`name`, `bytes`, `wrong_bytes`, `lost_starts`, `resent`).
//!
//! ```
//! # #[cfg(feature = "sim")] {
//! let target = usbpci::Target::new("sim:rx7900xtx")?;
//! let mut options = usbpci::bench::Options::default();
//! options.size = 64 << 10;
//! let report = usbpci::bench::run(&target, &*target.device()?, &options)?;
//! assert!(report.modelled && report.timings.iter().any(|it| it.name == "dma-upload"));
//! # }
//! # Ok::<(), usbpci::Error>(())
//! ```

#[cfg(feature = "sim")]
mod baseline;
mod copies;
mod direct;
mod options;
mod report;
#[cfg(feature = "sim")]
mod twin;

pub use options::{Options, SIZES};
use report::Recorder;
pub use report::{Check, Need, Report, Skipped, Timing};

use crate::dma::SimulatedEngine;
use crate::text::Size;
use crate::{Caching, Error, ErrorKind, Layer, PciDevice, PciDeviceExt, Region, Result, Target};

const DISPLAY_CLASS: u32 = 0x03;

/// Runs every test that `device`, which was opened from `target`, allows.
///
/// Only the video memory of a `sim:` card is overwritten. Any other card is given only what was
/// just read from it, and a real one only at the scratch places in `options`.
pub fn run(target: &Target, device: &dyn PciDevice, options: &Options) -> Result<Report> {
    let is_drive = device.identity().class == crate::nvme::CLASS;
    if !SIZES.contains(&options.size) {
        let (least, most) = (Size(*SIZES.start()), Size(*SIZES.end()));
        return Err(Error::invalid(Layer::Input, format!("cannot time {} bytes", options.size))
            .advise(format!("give a size from {least} to {most}")));
    }
    if options.scratch_lba.is_some() && !is_drive {
        return Err(Error::invalid(Layer::Input, "only an NVMe drive has a scratch block")
            .advise("name a scratch BAR"));
    }
    let mut recorder = Recorder::new(device.clock());
    direct::measure(&mut recorder, device, scratch(target, device, options)?.as_ref())?;
    let outcome = SimulatedEngine::borrow(device, |engine| {
        #[cfg(feature = "sim")]
        if let Some(dock) = target.simulator() {
            let len = copies::with_patterns(&mut recorder, dock, device, engine, options.size)?;
            return twin::measure(&mut recorder, dock, target, len);
        }
        copies::with_own_contents(&mut recorder, device, engine, options.size)
    });
    match outcome {
        Ok(Some(())) => {}
        Ok(None) if is_drive => copies::with_drive(&mut recorder, device, options)?,
        Ok(None) => recorder.skip(copies::NAMES, "only this card's own driver can start its DMA"),
        Err(error) if error.kind() == ErrorKind::Unsupported => recorder.skip(copies::NAMES, error),
        Err(error) => return Err(error),
    }
    Ok(recorder.report)
}

/// The BAR that the caller names, or else a simulated GPU's video memory, as two mappings:
/// uncached and write-combining.
fn scratch(
    target: &Target,
    device: &dyn PciDevice,
    options: &Options,
) -> Result<Option<[Region; 2]>> {
    let is_simulated_gpu = target.is_simulated() && device.identity().class >> 16 == DISPLAY_CLASS;
    let bar = match options.scratch_bar {
        Some(index) => device.memory_bar(index)?,
        None => match device.bars()?.into_iter().max_by_key(|bar| bar.size) {
            Some(bar) if is_simulated_gpu && bar.kind.is_prefetchable() => bar,
            _ => return Ok(None),
        },
    };
    let offset = options.scratch_offset;
    let len = bar.size.saturating_sub(offset).clamp(4, direct::MOST);
    let map = |caching| device.map_bar(bar.index, caching)?.slice(offset, len);
    let combining =
        if bar.kind.is_prefetchable() { Caching::WriteCombining } else { Caching::Uncached };
    Ok(Some([map(Caching::Uncached)?, map(combining)?]))
}
