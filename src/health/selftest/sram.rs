//! Checks of uploads, and of the pages that the chip shares with the card.
//!
//! The SRAM belongs to the bridge's owner, and without a card's help only its first page can be
//! read. That page is put back; the rest is not.

use std::sync::mpsc;

use anyhow::{Context, Result, ensure};

use super::pages::{COMPLETION_PAGE, ENGINE_PAGE, FENCE_PAGE, FRONT_PAGE, HALF_PAGE, PAGE};
use super::rig::{Rig, compare, restoring, skip};
use super::splitter::{PATIENCE, Split};
use crate::asm24::{Firmware, SRAM_SIZE};

const SECTOR: usize = 512;
pub const SLOT: usize = 16 << 10;

fn require_engine(rig: &Rig) -> Result<()> {
    match rig.bridge.firmware() {
        Firmware::Stock => skip("stock firmware keeps the SRAM engine and its pages to itself"),
        _ => rig.require_no_other_driver(),
    }
}

/// Runs `check`, which may upload.
pub fn with_sram<T>(rig: &Rig, check: impl FnOnce() -> Result<T>) -> Result<T> {
    require_engine(rig)?;
    let old = rig.xdata(FRONT_PAGE, PAGE)?;
    restoring(check(), || Ok(rig.bridge.write_sram(0, &old)?))
}

/// Uploads a fresh pattern, and returns it.
pub fn upload(rig: &Rig, offset: usize, len: usize) -> Result<Vec<u8>> {
    let pattern = rig.pattern(len);
    rig.bridge.write_sram(offset, &pattern)?;
    Ok(pattern)
}

pub fn expect_front_page(rig: &Rig, when: &str, expected: &[u8]) -> Result<()> {
    compare(format_args!("the front page {when}"), &rig.xdata(FRONT_PAGE, PAGE)?, expected)
}

pub fn front_page(rig: &Rig) -> Result<String> {
    with_sram(rig, || {
        for len in [PAGE, SLOT, SRAM_SIZE] {
            expect_front_page(rig, &format!("after {len} bytes"), &upload(rig, 0, len)?)?;
        }
        Ok("uploads of 4 KiB, 16 KiB and 512 KiB".into())
    })
}

pub fn idle_flag(rig: &Rig) -> Result<String> {
    const UPLOADS: usize = 64;
    with_sram(rig, || {
        for len in (SECTOR..=PAGE).step_by(SECTOR).cycle().take(UPLOADS) {
            // The driver has waited for the flag; the last bytes are the last to arrive.
            let pattern = upload(rig, 0, len)?;
            let end = rig.xdata(FRONT_PAGE + (len as u16 - 4), 4)?;
            compare(format_args!("the end of {len} bytes"), &end, &pattern[len - 4..])?;
        }
        Ok(format!("{UPLOADS} uploads had arrived to their last byte"))
    })
}

pub fn re_arm(rig: &Rig) -> Result<String> {
    const PAIRS: usize = 8;
    with_sram(rig, || {
        for _ in 0..PAIRS {
            // Made first, so that nothing delays the second upload.
            let second = rig.pattern(SLOT);
            upload(rig, SRAM_SIZE - 4 * SLOT, 4 * SLOT)?;
            rig.bridge.write_sram(0, &second)?;
            expect_front_page(rig, "after two uploads", &second)?;
        }
        Ok(format!("{PAIRS} pairs of uploads"))
    })
}

/// Streams split the whole SRAM in two. Only a split within the front page shows both parts.
pub fn split_upload(rig: &Rig) -> Result<String> {
    with_sram(rig, || {
        let mut were_visible = true;
        for len in [SRAM_SIZE, PAGE] {
            let (seen, report) = mpsc::channel();
            rig.splits.send(Split { len, first: len / 2, seen }).ok().context("no transport")?;
            let errors = rig.bridge.counters().errors;
            let pattern = upload(rig, 0, len)?;
            expect_front_page(rig, &format!("after {len} bytes in two transfers"), &pattern)?;
            let errors = rig.bridge.counters().errors - errors;
            ensure!(errors == 0, "{errors} transfers failed, and had to be made again");
            match report.try_recv().context("the upload was not split")?? {
                Some(first) => compare("the first part, once its end showed", &first, &pattern)?,
                None => were_visible = false,
            }
        }
        ensure!(
            were_visible,
            "the first part did not show within {PATIENCE:?}; uploads stay correct, but are slower"
        );
        Ok("512 KiB and 4 KiB, each in two halves".into())
    })
}

pub fn neighbours(rig: &Rig) -> Result<String> {
    with_sram(rig, || {
        let mut expected = upload(rig, 0, PAGE)?;
        expected[..SECTOR].copy_from_slice(&upload(rig, 0, SECTOR)?);
        expect_front_page(rig, "after an upload of one sector", &expected)?;
        for slot in [1, SRAM_SIZE / SLOT - 1] {
            upload(rig, slot * SLOT, SLOT)?;
            expect_front_page(rig, &format!("after an upload to slot {slot}"), &expected)?;
        }
        Ok("one sector, the next slot and the last slot".into())
    })
}

/// Runs `meanwhile` with patterns in both pages, and checks that they survive.
fn guarding_polled_pages<T>(rig: &Rig, meanwhile: impl FnOnce() -> Result<T>) -> Result<T> {
    rig.with_xdata_pattern(FENCE_PAGE, HALF_PAGE, |fences| {
        rig.with_xdata_pattern(COMPLETION_PAGE, HALF_PAGE, |completions| {
            let result = meanwhile()?;
            compare("the fence page", &rig.xdata(FENCE_PAGE, HALF_PAGE)?, fences)?;
            compare("the completion page", &rig.xdata(COMPLETION_PAGE, HALF_PAGE)?, completions)?;
            Ok(result)
        })
    })
}

pub fn polled_pages(rig: &Rig) -> Result<String> {
    require_engine(rig)?;
    guarding_polled_pages(rig, || Ok("2 KiB at XDATA A800, and 2 KiB at B800".into()))
}

pub fn engine_page(rig: &Rig) -> Result<String> {
    // The engine writes 64-byte NVMe commands. If it advances like a queue, these lap the page.
    const ARMINGS: usize = 80;
    with_sram(rig, || {
        guarding_polled_pages(rig, || {
            let before = rig.xdata(ENGINE_PAGE, HALF_PAGE)?;
            (0..ARMINGS).try_for_each(|n| upload(rig, n % 32 * SLOT, SECTOR).map(drop))?;
            let after = rig.xdata(ENGINE_PAGE, HALF_PAGE)?;
            let changed = (ENGINE_PAGE..).zip(before.iter().zip(&after));
            let changed: Vec<_> = changed.filter(|(_, (a, b))| a != b).map(|(at, _)| at).collect();
            Ok(match changed.first().zip(changed.last()) {
                Some((first, last)) => format!("it changed bytes from {first:04X} to {last:04X}"),
                None => "it changed nothing".into(),
            })
        })
    })
}
