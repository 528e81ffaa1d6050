//! The tests that need no copy engine.

use std::time::Duration;

use super::report::{Need, Recorder};
use crate::{DmaRequest, DmaUse, ErrorKind, PciDevice, PciDeviceExt, Region, Result};

/// The most that goes through a BAR.
pub const MOST: u64 = 256 << 10;
const ROUNDS: u32 = 100;
const STAGING: usize = 512 << 10;

/// `scratch` is mapped uncached and write-combining. It keeps its contents.
pub fn measure(
    recorder: &mut Recorder,
    device: &dyn PciDevice,
    scratch: Option<&[Region; 2]>,
) -> Result<()> {
    recorder.time_each("config-read", 4, ROUNDS, || {
        (0..ROUNDS).try_for_each(|_| device.read_config_u32(0).map(drop))
    })?;
    match scratch {
        Some([registers, memory]) => through_a_bar(recorder, registers, memory)?,
        None => recorder.skip_without(
            &["register-read", "register-write", "direct-read", "direct-write"],
            Need::ScratchBar,
        ),
    }
    into_dma_memory(recorder, device)
}

fn through_a_bar(recorder: &mut Recorder, registers: &Region, memory: &Region) -> Result<()> {
    let mut value = 0;
    recorder.time_each("register-read", 4, ROUNDS, || {
        (0..ROUNDS).try_for_each(|_| registers.read_u32(0).map(|read| value = read))
    })?;
    recorder.time_each("register-write", 4, ROUNDS, || {
        (0..ROUNDS).try_for_each(|_| registers.write_u32(0, value))?;
        registers.flush()
    })?;
    let mut data = vec![0; bearable_len(recorder, memory)?];
    let write = |data: &[u8]| memory.write(0, data).and_then(|()| memory.flush());
    recorder.time("direct-read", data.len(), || memory.read(0, &mut data))?;
    recorder.time("direct-write", data.len(), || write(&data))?;
    let sizes = (0, data.len().min(16 << 10));
    recorder.sweep("direct-read", sizes, |len| memory.read(0, &mut data[..len]))?;
    recorder.sweep("direct-write", sizes, |len| write(&data[..len]))
}

/// How much of `memory` can be read in a few seconds. Stock firmware would take minutes for all.
fn bearable_len(recorder: &Recorder, memory: &Region) -> Result<usize> {
    let (most, start) = (memory.len() as usize, recorder.clock.now());
    memory.read(0, &mut [0; 64][..most.min(64)])?;
    let is_slow = recorder.clock.now() - start > Duration::from_millis(10);
    Ok(if is_slow { most.min(1 << 10) } else { most })
}

/// The first half of an upload, in which the card takes no part.
fn into_dma_memory(recorder: &mut Recorder, device: &dyn PciDevice) -> Result<()> {
    const ROUNDS: u32 = 8;
    let buffer = match device.alloc_dma(DmaRequest::new(STAGING, DmaUse::ToCard).scattered()) {
        Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::OutOfMemory) => {
            recorder.skip(&["buffer-write"], error);
            return Ok(());
        }
        outcome => outcome?,
    };
    let data = vec![0x5a; STAGING];
    recorder.time_each("buffer-write", STAGING, ROUNDS, || {
        (0..ROUNDS).try_for_each(|_| buffer.write(0, &data))?;
        device.flush()
    })
}
