//! Uploads under each rule, and tinygrad's sequences. They run on a second simulated dock, with
//! the same card, links and hazards, the field firmware, and `strict=off`.

use super::Check;
use super::baseline::Baseline;
use super::copies::{pattern, require_same};
use super::report::Recorder;
use crate::asm24::Bridge;
use crate::dma::{Copier, CopyOptions, SimulatedEngine};
use crate::sim::Simulator;
use crate::{Error, ErrorKind, Layer, PciDeviceExt, Result, Target};

/// What the baseline's commands have room for in the engine's FIFO.
const MOST: usize = 128 << 20;

pub fn measure(
    recorder: &mut Recorder,
    first: &Simulator,
    target: &Target,
    len: usize,
) -> Result<()> {
    let (len, dock) = (len.min(MOST), first.twin()?);
    recorder.clock = dock.clock();
    let device = Bridge::open(dock.connect(), target.options.clone())?.device(target.function)?;
    let mut engine = SimulatedEngine::open(&*device)?
        .ok_or_else(|| Error::unsupported(Layer::Sim, "the second card has no copy engine"))?;
    let memory = device.memory_bar(engine.bar())?.address.unwrap_or_default();
    let registers = memory + engine.memory().len();
    let mut seen = vec![0; len];
    let mut upload = |name, data: &[u8], copy: &mut dyn FnMut(&[u8]) -> Result<()>| {
        recorder.time(name, len, || copy(data))?;
        dock.peek(memory, &mut seen)?;
        require_same(name, &seen, data)
    };
    for (name, overlap) in [("dma-upload-safe", false), ("dma-upload-overlapped", true)] {
        let options = CopyOptions { overlap, ..CopyOptions::default() };
        let mut copier = Copier::new(&*device, &mut engine, options)?;
        upload(name, &pattern(overlap.into(), len), &mut |data| copier.write(0, data))?;
    }
    drop((engine, device));
    // Closing has stopped the card's DMA, which tinygrad turns on for itself.
    Bridge::open(dock.connect(), target.options.clone())?
        .device(target.function)?
        .set_bus_master(true)?;

    let (mut host, data) = (Baseline::open(dock.connect(), registers)?, pattern(2, len));
    upload("baseline-upload-serial", &data, &mut |data| host.upload_serial(data))?;
    seen.fill(0);
    recorder.time("baseline-download", len, || host.download(&mut seen))?;
    require_same("baseline-download", &seen, &data)?;
    pipelined(recorder, &dock, &mut host, memory, &mut seen)?;
    dock.violations().first().map_or(Ok(()), |first| {
        Err(Error::new(Layer::Sim, ErrorKind::Protocol, format!("in the baseline, {first}")))
    })
}

/// The one upload that may change the data, or hang: a short last piece can lose its marker too.
fn pipelined(
    recorder: &mut Recorder,
    dock: &Simulator,
    host: &mut Baseline,
    memory: u64,
    seen: &mut [u8],
) -> Result<()> {
    const NAME: &str = "baseline-upload-pipelined";
    host.prepare_pipeline()?;
    let (data, lost_before) = (pattern(3, seen.len()), dock.stats().lost_starts);
    let outcome = recorder.time(NAME, data.len(), || host.upload_pipelined(&data));
    let lost_starts = dock.stats().lost_starts - lost_before;
    match outcome {
        Err(error) if lost_starts > 0 => recorder.skip(&[NAME], format!("it hangs: {error}")),
        outcome => outcome?,
    }
    dock.peek(memory, seen)?;
    let spoilt = seen.chunks(4096).zip(data.chunks(4096)).filter(|(got, sent)| got != sent);
    let wrong = spoilt.flat_map(|(got, sent)| got.iter().zip(sent)).filter(|(a, b)| a != b);
    let (bytes, wrong_bytes) = (data.len() as u64, wrong.count() as u64);
    recorder.report.checks.push(Check { name: NAME, bytes, wrong_bytes, lost_starts, resent: 0 });
    Ok(())
}
