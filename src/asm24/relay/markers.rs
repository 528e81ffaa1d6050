//! Finding old data in the SRAM that the card would take for the marker of tinygrad's next upload.
//!
//! tinygrad ends upload `n` with the dword `0x51000000 | n`, at the end of a sector, and has the
//! card wait for that. It does not clear the SRAM between uploads. If an earlier upload or download
//! has left the same value in that place, the card copies at once, and copies the wrong data. So
//! the relay keeps the last dword of every sector, and looks for the marker that comes next.

use crate::asm24::wire::field_request::Arming;
use crate::asm24::wire::sram_map::{SECTOR, SLOT, SRAM_SIZE};

const FIRST_MARKER: u32 = 0x5100_0000;

pub(super) struct Markers {
    sector_ends: Vec<u32>,
    /// The last upload's marker, while the markers have counted up from the first.
    last: Option<u32>,
}

impl Default for Markers {
    fn default() -> Self {
        Self { sector_ends: vec![0; SRAM_SIZE / SECTOR], last: None }
    }
}

impl Markers {
    /// Takes in the data of an upload or download. Returns the places that hold a stale copy of the
    /// next marker, and must be overwritten with zeros. The slots of this upload are not among
    /// them, since the card has yet to copy it.
    pub fn note(&mut self, arming: Arming, data: &[u8]) -> Vec<Arming> {
        let first = usize::from(arming.slot) * SLOT / SECTOR;
        let place = first..first + data.len() / SECTOR;
        let ends = data.chunks_exact(SECTOR).filter_map(|sector| sector.last_chunk());
        for (kept, &end) in self.sector_ends[place.clone()].iter_mut().zip(ends) {
            *kept = u32::from_le_bytes(end);
        }
        if arming.is_upload {
            let marker = self.sector_ends[place.end - 1];
            let counts_on = self.last.is_some_and(|last| marker == last.wrapping_add(1));
            self.last = (counts_on || marker == FIRST_MARKER).then_some(marker);
        }
        let Some(next) = self.last.map(|last| last.wrapping_add(1)) else { return Vec::new() };
        let slots = self.sector_ends.chunks_mut(SLOT / SECTOR).zip(0..);
        Vec::from_iter(slots.filter_map(|(ends, slot)| {
            let is_own = arming.is_upload && place.contains(&(usize::from(slot) * SLOT / SECTOR));
            let sectors = 1 + ends.iter().rposition(|&end| end == next).filter(|_| !is_own)?;
            ends[..sectors].fill(0);
            Some(Arming { is_upload: true, slot, len: sectors * SECTOR })
        }))
    }

    /// The lowest byte of tinygrad's fence once the card has copied all uploads before the last.
    pub fn fence_before_last(&self) -> u8 {
        self.last.unwrap_or(0) as u8
    }
}
