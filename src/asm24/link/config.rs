//! Configuration space through the TLP engine.

use std::time::Duration;

use super::state::SETTLE_TIME;
use crate::asm24::protocol::{Protocol, mark_indeterminate, repeat};
use crate::asm24::wire::tlp::{Reply, Tlp, split_at_dwords};
use crate::pci::{Address, ConfigBus, ConfigReply};
use crate::{Clock, Result};

/// On hardware the engine's error flag is sometimes spurious; upstream hosts try this often.
const ATTEMPTS: usize = 10;
const ATTEMPT_PAUSE: Duration = Duration::from_millis(1);

/// The bus as bring-up sees it. Its writes set registers to fixed values, so they may be repeated.
pub(crate) struct Root<'a> {
    protocol: &'a mut dyn Protocol,
    clock: Clock,
}

impl<'a> Root<'a> {
    pub fn new(protocol: &'a mut dyn Protocol) -> Self {
        Self { clock: protocol.port().clock().clone(), protocol }
    }

    fn exchange(&mut self, tlp: Tlp) -> Result<ConfigReply> {
        Ok(match request_patiently(self.protocol, tlp)? {
            Reply::Done(dword) => ConfigReply::Done(dword),
            Reply::Retry => ConfigReply::Retry,
            // Which of these an empty position gives is not recorded.
            Reply::Unsupported | Reply::Aborted | Reply::Lost => ConfigReply::Absent,
        })
    }
}

impl ConfigBus for Root<'_> {
    fn read(&mut self, function: Address, offset: u16) -> Result<ConfigReply> {
        self.exchange(Tlp::config_read(function, offset, 4))
    }

    fn write(&mut self, function: Address, offset: u16, data: &[u8]) -> Result<ConfigReply> {
        self.exchange(Tlp::config_write(function, offset, data))
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }
}

/// Only for requests that are safe to repeat.
fn request_patiently(protocol: &mut dyn Protocol, tlp: Tlp) -> Result<Reply> {
    for _ in 1..ATTEMPTS {
        match request_through_errors(protocol, tlp)? {
            Reply::Lost => protocol.port().clock().sleep(ATTEMPT_PAUSE),
            reply => return Ok(reply),
        }
    }
    request_through_errors(protocol, tlp)
}

fn request_through_errors(protocol: &mut dyn Protocol, tlp: Tlp) -> Result<Reply> {
    let mut was_sent = false;
    repeat(protocol, |protocol| {
        if std::mem::replace(&mut was_sent, true) && tlp.format_type.has_data() {
            // The write may have started a reset, after which the function must be left alone.
            protocol.port().clock().sleep(SETTLE_TIME);
        }
        protocol.request(tlp)
    })
}

/// The index ranges of `len` bytes at `offset` that each lie within one dword.
fn pieces(offset: u16, len: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let [head, body, tail] = split_at_dwords(offset.into(), len);
    let dwords = body.step_by(4).map(|start| start..start + 4);
    [head].into_iter().chain(dwords).chain([tail]).filter(|piece| !piece.is_empty())
}

pub(crate) fn read(
    protocol: &mut dyn Protocol,
    function: Address,
    offset: u16,
    data: &mut [u8],
) -> Result<()> {
    pieces(offset, data.len()).try_for_each(|piece| {
        let tlp = Tlp::config_read(function, offset + piece.start as u16, piece.len());
        tlp.take(request_patiently(protocol, tlp)?, &mut data[piece])
    })
}

/// A driver's write, which may have side effects and is never repeated.
pub(crate) fn write(
    protocol: &mut dyn Protocol,
    function: Address,
    offset: u16,
    data: &[u8],
) -> Result<()> {
    pieces(offset, data.len()).try_for_each(|piece| {
        let tlp = Tlp::config_write(function, offset + piece.start as u16, &data[piece]);
        tlp.take(protocol.request(tlp).map_err(mark_indeterminate)?, &mut [])
    })
}
