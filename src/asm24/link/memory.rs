//! Memory space through the TLP engine.

use super::config::{ATTEMPT_PAUSE, ATTEMPTS};
use crate::asm24::protocol::{Protocol, RecoveryStep, in_pieces};
use crate::asm24::wire::tlp::{Tlp, split_at_dwords};
use crate::{Error, ErrorKind, Layer, Result};

/// A longer read is repeated only once a single dword has come through.
const SHORT_READ: usize = 64;

/// As [`read`], but it tries again if no completion comes, since the TLP engine's error flag can be
/// spurious. Only for memory whose reads have no side effects.
pub(crate) fn read_patiently(
    protocol: &mut dyn Protocol,
    address: u64,
    data: &mut [u8],
) -> Result<()> {
    let cause = match read(protocol, address, data) {
        Err(error) if got_no_completion(&error) => error,
        outcome => return outcome,
    };
    for _ in 0..ATTEMPTS {
        protocol.port().clock().sleep(ATTEMPT_PAUSE);
        let probed =
            if data.len() > SHORT_READ { read(protocol, address, &mut [0]) } else { Ok(()) };
        match probed.and_then(|()| read(protocol, address, data)) {
            Err(error) if got_no_completion(&error) => {}
            outcome => {
                return outcome.map(|()| protocol.journal().record(RecoveryStep::Repeated, &cause));
            }
        }
    }
    Err(cause)
}

fn got_no_completion(error: &Error) -> bool {
    (error.layer(), error.kind()) == (Layer::Pcie, ErrorKind::Indeterminate)
}

/// As [`write`], but repeated after a USB error. Only for plain memory, where a second write does
/// no harm.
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
