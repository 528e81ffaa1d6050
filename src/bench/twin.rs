//! The tests that break the safe re-arm rule. They run on a second simulated dock, with the same
//! card and links, the field firmware, and no record of what other hosts do on real docks.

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
    let engine = SimulatedEngine::open(&*device)?
        .ok_or_else(|| Error::unsupported(Layer::Sim, "the second card has no copy engine"))?;
    let memory = device.memory_bar(engine.bar())?.address.unwrap_or_default();
    let registers = memory + engine.memory().len();
    let mut seen = vec![0; len];
    let mut upload = |name, seed, copy: &mut dyn FnMut(&[u8]) -> Result<()>| {
        let data = pattern(seed, len);
        recorder.time(name, len, || copy(&data))?;
        dock.peek(memory, &mut seen)?;
        require_same(name, &seen, &data).map(|()| data)
    };

    let options = CopyOptions { overlap: true, ..CopyOptions::default() };
    let mut copier = Copier::new(&*device, engine, options)?;
    upload("dma-upload-overlapped", 1, &mut |data| copier.write(0, data))?;
    drop((copier, device));

    let mut host = Baseline::open(dock.connect(), registers)?;
    upload("baseline-upload-serial", 2, &mut |data| host.upload_serial(data))?;
    host.prepare_pipeline()?;
    let data = upload("baseline-upload-pipelined", 3, &mut |data| host.upload_pipelined(data))?;
    seen.fill(0);
    recorder.time("baseline-download", len, || host.download(&mut seen))?;
    require_same("baseline-download", &seen, &data)?;
    dock.violations().first().map_or(Ok(()), |first| {
        Err(Error::new(Layer::Sim, ErrorKind::Protocol, format!("in the baseline, {first}")))
    })
}
