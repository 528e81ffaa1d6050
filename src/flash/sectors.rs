//! Reading and rewriting the flash by sectors, in an order that is safe at every power cut.
//!
//! The ROM may check no more than an 8-bit sum, which one half-written image in 256 would pass,
//! and such an image would hang. So one chunk is the gate: it is erased before any other
//! part of the old image, and programmed last, once all else has read back right.
//! The gate holds the image's length if sector 0 changes, and its end marker otherwise.
//! Without either, the ROM stays in its own USB mode.

use super::image::{self, FOOTER, HEADER, Image};
use super::layout::{ERASED, IMAGE_START, SECTOR, is_erased};
use super::progress::{Event, Observer, Phase, announce, checkpoint, require_equal, retry};
use super::spi::{Spi, USABLE_READ};
use crate::{ErrorKind, Result};

/// With 1.3 % of chunks corrupted, a sector comes out wrong 57 times in 100 at USB 2.
const REWRITES: u32 = 40;
const REREADS: u32 = 8;

/// Reads the whole flash, accepting each piece only when two reads of it agree. The reads are
/// a pass apart, so that a buffer which was not refilled cannot agree with itself.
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
/// and the address of the gate. `marker` is where the new image has its end marker.
pub(super) fn order(current: &[u8], target: &[u8], marker: usize) -> (Vec<usize>, usize) {
    let mut sectors: Vec<usize> = (0..target.len())
        .step_by(SECTOR)
        .filter(|&sector| current[sector..][..SECTOR] != target[sector..][..SECTOR])
        .collect();
    let gate = match sectors.first() {
        Some(0) => IMAGE_START,
        Some(_) => marker,
        None => return (sectors, marker),
    };
    let gate_sector = gate - gate % SECTOR;
    sectors.retain(|&sector| sector != gate_sector);
    sectors.insert(0, gate_sector);
    // What lies beyond a whole image can be written while that image still boots.
    if let Ok(present) = Image::parse(&current[IMAGE_START..]) {
        let end = IMAGE_START + present.bytes().len();
        sectors.sort_by_key(|&sector| sector < end);
    }
    (sectors, gate)
}

/// Writes the `sectors` of `target` that [`order`] chose. Protection must be off.
pub(super) fn write(
    spi: &mut Spi,
    target: &[u8],
    (sectors, gate): (&[usize], usize),
    observer: Observer,
) -> Result<()> {
    let gate = gate - gate % spi.chunk();
    let gate_bytes = &target[gate..][..spi.chunk()];
    let mut gated = target.to_vec();
    gated[gate..][..spi.chunk()].fill(ERASED);

    let total = sectors.len() * SECTOR;
    for (&sector, done) in sectors.iter().zip((SECTOR..).step_by(SECTOR)) {
        retry(observer, REWRITES, |_| rewrite(spi, &gated, sector))?;
        if done < total {
            checkpoint(observer, Phase::Writing, done, total)?;
        }
    }
    // From here on, finishing is safer than stopping.
    announce(observer, Event::Progress { phase: Phase::Writing, done: total, total });
    // Sectors that were not meant to change are checked too: an address can be corrupted.
    for sector in (0..gated.len()).step_by(SECTOR) {
        match retry(observer, 1, |_| check(spi, sector, &gated[sector..][..SECTOR])) {
            Err(error) if error.kind() == ErrorKind::Device => {
                retry(observer, REWRITES, |_| rewrite(spi, &gated, sector))?;
            }
            checked => checked?,
        }
        let (done, total) = (sector + SECTOR, gated.len());
        announce(observer, Event::Progress { phase: Phase::Verifying, done, total });
    }
    let gate_sector = gate - gate % SECTOR;
    let mut spoilt = false;
    retry(observer, REWRITES, |_| {
        if std::mem::replace(&mut spoilt, true) {
            rewrite(spi, &gated, gate_sector)?;
        }
        program(spi, gate, gate_bytes)?;
        check(spi, gate_sector, &target[gate_sector..][..SECTOR])
    })
}

/// Goes up from the sector's start, so the configuration is back within four chunks.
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
