//! Reading and rewriting the flash by sectors, in an order that is safe at every power cut.
//!
//! The boot ROM may check no more than an 8-bit sum. One half-written image in 256 would pass that,
//! and then hang. So one chunk of the image, the *seal*, is kept erased for as long as the image is
//! incomplete. It holds the image's length if sector 0 changes, and the end marker otherwise.
//! Without either, the ROM does not start the image, and waits on USB for a new one.
//!
//! ```text
//!  1. write the sectors beyond the old image     the old image boots
//!  2. write the seal's sector, except the seal   the ROM waits on USB
//!  3. write the other sectors, and check all     the ROM waits on USB
//!  4. program the seal                           the new image boots
//! ```
//!
//! The right column says what a power cut after that step leads to. A *chunk* is the 64 or 128
//! bytes that are programmed at once. Programming an erased chunk needs no further erase, so step 4
//! is one short operation.

use super::image::{self, FOOTER, HEADER, Image};
use super::layout::{ERASED, IMAGE_START, SECTOR, is_erased};
use super::progress::{Event, Observer, Phase, announce, checkpoint, require_equal, retry};
use super::spi::{Spi, USABLE_READ};
use crate::{ErrorKind, Result};

/// How often a sector may be written again. Docks have been seen to corrupt 1.3 % of chunks, and at
/// USB 2 a sector has 64 of them, so it comes out wrong 57 times in 100.
const REWRITES: u32 = 40;
const REREADS: u32 = 8;

/// Reads the whole flash twice, and accepts each part only when two reads of it agree. It makes two
/// passes because the controller may fail to refill its buffer: a read that is repeated at once
/// could agree on stale bytes.
pub(super) fn read(spi: &mut Spi, observer: Observer) -> Result<Vec<u8>> {
    let size = spi.size();
    let mut flash = Vec::with_capacity(size);
    while flash.len() < size {
        checkpoint(observer, Phase::Reading, flash.len(), 2 * size)?;
        let length = USABLE_READ.min(size - flash.len());
        flash.extend(retry(observer, 0, |_| spi.read(flash.len(), length))?);
    }
    for (piece, address) in flash.chunks_mut(USABLE_READ).zip((0..).step_by(USABLE_READ)) {
        retry(observer, REREADS, |_| {
            let again = spi.read(address, piece.len())?;
            let agreement = require_equal(address, &again, piece);
            piece.copy_from_slice(&again);
            agreement.map_err(|error| {
                error.context("repeated reads disagree").advise("try another cable or port")
            })
        })?;
        checkpoint(observer, Phase::Reading, size + address + piece.len(), 2 * size)?;
    }
    Ok(flash)
}

/// The image in the flash, if it is whole. Its checksums stand in for a second read.
pub(super) fn read_image(spi: &mut Spi) -> Result<Option<Image>> {
    for _ in 0..2 {
        let header = spi.read(IMAGE_START, HEADER)?;
        let length = HEADER + image::stated_length(&header).unwrap_or(0) + FOOTER;
        if let Ok(image) = Image::parse(&spi.read(IMAGE_START, length)?) {
            return Ok(Some(image));
        }
    }
    Ok(None)
}

/// The addresses of the sectors that turn `current` into `target`, in the order of writing,
/// and the address of the seal. `marker` is where the new image has its end marker.
pub(super) fn order(current: &[u8], target: &[u8], marker: usize) -> (Vec<usize>, usize) {
    let mut sectors: Vec<usize> = (0..target.len())
        .step_by(SECTOR)
        .filter(|&sector| current[sector..][..SECTOR] != target[sector..][..SECTOR])
        .collect();
    let seal = match sectors.first() {
        Some(0) => IMAGE_START,
        Some(_) => marker,
        None => return (sectors, marker),
    };
    let seal_sector = seal - seal % SECTOR;
    sectors.retain(|&sector| sector != seal_sector);
    sectors.insert(0, seal_sector);
    // What lies beyond a whole image can be written while that image still boots.
    if let Ok(present) = Image::parse(&current[IMAGE_START..]) {
        let end = IMAGE_START + present.bytes().len();
        sectors.sort_by_key(|&sector| sector < end);
    }
    (sectors, seal)
}

/// Writes the `sectors` of `target` that [`order`] chose. Protection must be off.
pub(super) fn write(
    spi: &mut Spi,
    target: &[u8],
    (sectors, seal): (&[usize], usize),
    observer: Observer,
) -> Result<()> {
    let seal = seal - seal % spi.chunk();
    let seal_bytes = &target[seal..][..spi.chunk()];
    let mut unsealed = target.to_vec();
    unsealed[seal..][..spi.chunk()].fill(ERASED);

    let total = sectors.len() * SECTOR;
    for (&sector, done) in sectors.iter().zip((SECTOR..).step_by(SECTOR)) {
        retry(observer, REWRITES, |_| rewrite(spi, &unsealed, sector))?;
        if done < total {
            checkpoint(observer, Phase::Writing, done, total)?;
        }
    }
    // From here on, finishing is safer than stopping.
    announce(observer, Event::Progress { phase: Phase::Writing, done: total, total });
    // Sectors that were not meant to change are checked too: an address can be corrupted.
    for sector in (0..unsealed.len()).step_by(SECTOR) {
        match retry(observer, 1, |_| check(spi, sector, &unsealed[sector..][..SECTOR])) {
            Err(error) if error.kind() == ErrorKind::Device => {
                retry(observer, REWRITES, |_| rewrite(spi, &unsealed, sector))?;
            }
            checked => checked?,
        }
        let (done, total) = (sector + SECTOR, unsealed.len());
        announce(observer, Event::Progress { phase: Phase::Verifying, done, total });
    }
    let seal_sector = seal - seal % SECTOR;
    // A chunk that was programmed wrong can be mended only by erasing its sector.
    let mut is_retry = false;
    retry(observer, REWRITES, |_| {
        if std::mem::replace(&mut is_retry, true) {
            rewrite(spi, &unsealed, seal_sector)?;
        }
        program(spi, seal, seal_bytes)?;
        check(spi, seal_sector, &target[seal_sector..][..SECTOR])
    })
}

/// Erases and programs one sector. It starts at the lowest address, so that sector 0 is without its
/// configuration for as short a time as possible.
fn rewrite(spi: &mut Spi, flash: &[u8], sector: usize) -> Result<()> {
    let wanted = &flash[sector..][..SECTOR];
    spi.wait_until_ready()?;
    spi.erase(sector)?;
    let chunks = wanted.chunks(spi.chunk()).zip((sector..).step_by(spi.chunk()));
    for (chunk, address) in chunks.filter(|(chunk, _)| !is_erased(chunk)) {
        program(spi, address, chunk)?;
    }
    check(spi, sector, wanted)
}

fn program(spi: &mut Spi, address: usize, chunk: &[u8]) -> Result<()> {
    spi.program(address, chunk)?;
    check(spi, address, chunk)
}

fn check(spi: &mut Spi, address: usize, wanted: &[u8]) -> Result<()> {
    require_equal(address, &spi.read(address, wanted.len())?, wanted)
}
