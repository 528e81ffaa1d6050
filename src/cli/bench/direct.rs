//! The tests that need no copy engine.

use std::time::Duration;

use anyhow::Result;
use usbpci::{DmaRequest, DmaUse, ErrorKind, PciDevice, PciDeviceExt, Region};

use super::report::Report;

/// The most that goes through a BAR.
pub const MOST: u64 = 256 << 10;
const ROUNDS: u32 = 100;
const STAGING: usize = 512 << 10;

/// `scratch` is mapped uncached and write-combining. It keeps its contents.
pub fn measure(
    report: &mut Report,
    device: &dyn PciDevice,
    scratch: Option<&[Region; 2]>,
) -> Result<()> {
    report.time_each("config-read", 4, ROUNDS, || {
        Ok((0..ROUNDS).try_for_each(|_| device.read_config_u32(0).map(drop))?)
    })?;
    match scratch {
        Some([registers, memory]) => through_a_bar(report, registers, memory)?,
        None => report.skip(
            &["register-read", "register-write", "direct-read", "direct-write"],
            "name a BAR that is plain memory with --scratch-bar",
        ),
    }
    into_dma_memory(report, device)
}

fn through_a_bar(report: &mut Report, registers: &Region, memory: &Region) -> Result<()> {
    let mut value = 0;
    report.time_each("register-read", 4, ROUNDS, || {
        Ok((0..ROUNDS).try_for_each(|_| registers.read_u32(0).map(|read| value = read))?)
    })?;
    report.time_each("register-write", 4, ROUNDS, || {
        (0..ROUNDS).try_for_each(|_| registers.write_u32(0, value))?;
        Ok(registers.flush()?)
    })?;
    let mut data = vec![0; bearable_len(report, memory)?];
    let write = |data: &[u8]| Ok(memory.write(0, data).and_then(|()| memory.flush())?);
    report.time("direct-read", data.len(), || Ok(memory.read(0, &mut data)?))?;
    report.time("direct-write", data.len(), || write(&data))?;
    let sizes = (0, data.len().min(16 << 10));
    report.sweep("direct-read", sizes, |len| Ok(memory.read(0, &mut data[..len])?))?;
    report.sweep("direct-write", sizes, |len| write(&data[..len]))
}

/// How much of `memory` can be read in a few seconds. Stock firmware would take minutes for all.
fn bearable_len(report: &Report, memory: &Region) -> Result<usize> {
    let (most, start) = (memory.len() as usize, report.clock.now());
    memory.read(0, &mut [0; 64][..most.min(64)])?;
    let is_slow = report.clock.now() - start > Duration::from_millis(10);
    Ok(if is_slow { most.min(1 << 10) } else { most })
}

/// The first half of an upload, in which the card takes no part.
fn into_dma_memory(report: &mut Report, device: &dyn PciDevice) -> Result<()> {
    const ROUNDS: u32 = 8;
    let buffer = match device.alloc_dma(DmaRequest::new(STAGING, DmaUse::ToCard).scattered()) {
        Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::OutOfMemory) => {
            report.skip(&["buffer-write"], error);
            return Ok(());
        }
        outcome => outcome?,
    };
    let data = vec![0x5a; STAGING];
    report.time_each("buffer-write", STAGING, ROUNDS, || {
        (0..ROUNDS).try_for_each(|_| buffer.write(0, &data))?;
        Ok(device.flush()?)
    })
}
