//! Checks that write to the card's memory, and put it back.

use anyhow::Result;

use super::rig::{Permission, Rig, compare, restoring, skip};
use super::tlps::{AMD, partial_dwords, read_singly};
use crate::remedy::Setting;
use crate::{Caching, Region};

/// The scratch area straddles this offset, where the firmware's address has to carry.
const CARRY: u64 = 64 << 10;

/// Runs `check` on `len` bytes of the card's memory.
pub fn with_scratch<T>(rig: &Rig, len: u64, check: impl FnOnce(&Region) -> Result<T>) -> Result<T> {
    rig.require(Permission::Write, "writes to the card's memory")?;
    let card = rig.card()?;
    let is_amd_gpu = (card.identity().vendor, card.identity().class >> 16) == (AMD, 0x03);
    let Some(index) = rig.scratch_bar.or(is_amd_gpu.then_some(0)) else {
        return skip(format!(
            "no BAR of this card is known to be plain memory; see {}",
            Setting::SelftestScratchBar
        ));
    };
    let bar = card.map_bar(index, Caching::Uncached)?;
    let start = if bar.len() > CARRY { (CARRY - len / 2) & !3 } else { 0 };
    let scratch = bar.slice(start, len)?;
    // Saved and restored a dword at a time, since streams are among the things in doubt.
    let old = read_singly(&scratch)?;
    restoring(check(&scratch), || {
        let mut dwords = old.chunks(4).zip((0..).step_by(4));
        dwords.try_for_each(|(dword, at)| scratch.write(at, dword))?;
        compare("the card's memory", &read_singly(&scratch)?, &old)
    })
}

fn read(region: &Region) -> Result<Vec<u8>> {
    let mut bytes = vec![0; region.len() as usize];
    region.read(0, &mut bytes)?;
    Ok(bytes)
}

pub fn single_write(rig: &Rig) -> Result<String> {
    const WRITES: usize = 64;
    with_scratch(rig, 4, |dword| {
        for value in rig.pattern(4 * WRITES).chunks(4) {
            dword.write(0, value)?;
            compare("the dword just written", &read(dword)?, value)?;
        }
        Ok(format!("{WRITES} dwords read back"))
    })
}

pub fn byte_enables(rig: &Rig) -> Result<String> {
    with_scratch(rig, 4, |dword| {
        let mut expected = read(dword)?;
        for (start, len) in partial_dwords() {
            let part = &mut expected[start..start + len];
            part.iter_mut().for_each(|byte| *byte = !*byte);
            dword.write(start as u64, part)?;
            compare(format_args!("{len} bytes written at {start}"), &read(dword)?, &expected)?;
        }
        Ok("every offset and length within a dword".into())
    })
}

pub fn streams(rig: &Rig) -> Result<String> {
    const LENGTHS: [usize; 8] = [8, 508, 512, 516, 1020, 1024, 1028, 2052];
    // One dword is left at either end, to show a stream that overruns.
    with_scratch(rig, 2060, |scratch| {
        let mut expected = read_singly(scratch)?;
        for len in LENGTHS {
            let pattern = rig.pattern(len);
            scratch.write(4, &pattern)?;
            expected[4..4 + len].copy_from_slice(&pattern);
            compare(format_args!("{len} bytes written"), &read_singly(scratch)?, &expected)?;
            let streamed = read(&scratch.slice(4, len as u64)?)?;
            compare(format_args!("{len} bytes read"), &streamed, &pattern)?;
        }
        Ok("8 to 2052 bytes, both ways".into())
    })
}

pub fn stream_gap(rig: &Rig) -> Result<String> {
    const ROUNDS: usize = 16;
    with_scratch(rig, 2048, |scratch| {
        for round in 0..ROUNDS {
            // A full last packet keeps the firmware busy for longest.
            let pattern = rig.pattern(2048);
            scratch.write(0, &pattern[..1024])?;
            scratch.write(1024, &pattern[1024..])?;
            compare(format_args!("round {round}"), &read(scratch)?, &pattern)?;
        }
        Ok(format!("{} streams with a gap of {:?}", 2 * ROUNDS, rig.target.options.gap))
    })
}
