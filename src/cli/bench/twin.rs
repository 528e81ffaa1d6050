//! The tests that break the safe re-arm rule. They run on a second simulated dock, with the same
//! card and links, the field firmware, and no record of what other hosts do on real docks.

use anyhow::{Context as _, Result, ensure};
use usbpci::PciDeviceExt;
use usbpci::dma::{Copier, CopyOptions, SimulatedEngine};

use super::baseline::Baseline;
use super::copies::pattern;
use super::report::Report;
use crate::context::Context;

/// What the baseline's commands have room for in the engine's FIFO.
const MOST: usize = 128 << 20;
const SHARED_KEYS: [&str; 3] = ["speed", "lanes", "gen"];

fn twin_of(selector: &str) -> String {
    // A doubled comma is part of a path.
    let selector = selector.replace(",,", "\0");
    let mut parts = selector.split(',');
    let card = parts.next().unwrap_or_default();
    let is_shared = |part: &&str| {
        let key = part.split('=').next().unwrap_or_default().trim();
        SHARED_KEYS.iter().any(|shared| shared.eq_ignore_ascii_case(key))
    };
    let parts: Vec<_> = [card, "strict=off"].into_iter().chain(parts.filter(is_shared)).collect();
    parts.join(",").replace('\0', ",,")
}

pub fn measure(report: &mut Report, context: &Context, len: usize) -> Result<()> {
    let len = len.min(MOST);
    let mut target =
        context.resolve(&twin_of(context.args.device.as_deref().unwrap_or_default()))?;
    target.capture = None;
    let dock = target.simulator().context("sim: the baseline needs a simulated dock")?;
    report.clock = dock.clock();
    let device = target.device()?;
    let engine = SimulatedEngine::open(&*device)?.context("sim: the card has no copy engine")?;
    let memory = device.memory_bar(engine.bar())?.address.unwrap_or_default();
    let registers = memory + engine.memory().len();
    let mut seen = vec![0; len];
    let mut upload =
        |report: &mut Report, name, seed, copy: &mut dyn FnMut(&[u8]) -> Result<()>| {
            let data = pattern(seed, len);
            report.time(name, len, || copy(&data))?;
            dock.peek(memory, &mut seen)?;
            ensure!(seen == data, "sim: {name} changed the data");
            Ok(data)
        };

    let mut options = CopyOptions::default();
    options.overlap = true;
    let mut copier = Copier::new(&*device, engine, options)?;
    upload(report, "dma-upload-overlapped", 1, &mut |data| Ok(copier.write(0, data)?))?;
    drop((copier, device));

    let mut host = Baseline::open(dock.connect(), registers)?;
    upload(report, "baseline-upload-serial", 2, &mut |data| host.upload_serial(data))?;
    host.prepare_pipeline()?;
    let data =
        upload(report, "baseline-upload-pipelined", 3, &mut |data| host.upload_pipelined(data))?;
    seen.fill(0);
    report.time("baseline-download", len, || host.download(&mut seen))?;
    ensure!(seen == data, "sim: baseline-download changed the data");
    dock.violations().first().map_or(Ok(()), |first| anyhow::bail!("sim: in the baseline, {first}"))
}
