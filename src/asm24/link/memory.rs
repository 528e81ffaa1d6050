//! Memory space through the TLP engine.

use crate::Result;
use crate::asm24::protocol::{Protocol, in_pieces};
use crate::asm24::wire::tlp::{Tlp, split_at_dwords};

/// Only for write-combining regions, which the caller has declared to be plain memory.
pub(crate) fn write_plain(protocol: &mut dyn Protocol, address: u64, data: &[u8]) -> Result<()> {
    in_pieces(protocol, address, data.len(), |protocol, piece| {
        write(protocol, address + piece.start as u64, &data[piece])
    })
}

pub(crate) fn write(protocol: &mut dyn Protocol, address: u64, data: &[u8]) -> Result<()> {
    for piece in split_at_dwords(address, data.len()) {
        let at = address + piece.start as u64;
        match piece.len() {
            0 => {}
            1..4 => protocol.post(Tlp::memory_write(at, &data[piece]))?,
            _ => protocol.write_dwords(at, &data[piece])?,
        }
    }
    Ok(())
}

pub(crate) fn read(protocol: &mut dyn Protocol, address: u64, data: &mut [u8]) -> Result<()> {
    for piece in split_at_dwords(address, data.len()) {
        let at = address + piece.start as u64;
        match piece.len() {
            0 => {}
            len @ 1..4 => {
                let tlp = Tlp::memory_read(at, len);
                tlp.take(protocol.request(tlp)?, &mut data[piece])?;
            }
            _ => protocol.read_dwords(at, &mut data[piece])?,
        }
    }
    Ok(())
}
