//! Configuration space through the TLP engine.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::state::SETTLE_TIME;
use crate::asm24::protocol::{Protocol, RecoveryStep, mark_indeterminate, repeat};
use crate::asm24::wire::tlp::{Reply, Tlp, split_at_dwords};
use crate::pci::{self, Address, ConfigBus, ConfigReply, Layout, Verdict};
use crate::{Clock, Error, ErrorKind, Layer, Result};

/// On hardware the TLP engine's error flag is sometimes spurious. tinygrad makes this many
/// attempts.
pub(super) const ATTEMPTS: usize = 10;
/// For reading the IDs of devices 1 to 31 of a bus. Those are nearly always absent, so that every
/// attempt fails. Ten each would add a third of a second to a GPU's bring-up.
const ATTEMPTS_AT_LIKELY_GAP: usize = 3;
pub(super) const ATTEMPT_PAUSE: Duration = Duration::from_millis(1);

/// The bus as bring-up sees it. Its writes set registers to fixed values, so they may be repeated.
pub(crate) struct Root<'a> {
    protocol: &'a mut dyn Protocol,
    clock: Clock,
}

impl<'a> Root<'a> {
    pub fn new(protocol: &'a mut dyn Protocol) -> Self {
        Self { clock: protocol.port().clock().clone(), protocol }
    }

    fn exchange(&mut self, tlp: Tlp, attempts: usize) -> Result<ConfigReply> {
        Ok(match request_patiently(self.protocol, tlp, attempts)? {
            Reply::Done(dword) => ConfigReply::Done(dword),
            Reply::Retry => ConfigReply::Retry,
            // Nobody has recorded which of these the chip gives for an absent device.
            Reply::Unsupported | Reply::Aborted | Reply::Lost => ConfigReply::Absent,
        })
    }
}

impl ConfigBus for Root<'_> {
    fn read(&mut self, function: Address, offset: u16) -> Result<ConfigReply> {
        let is_likely_gap = function.device > 0 && offset == pci::registers::ID;
        let attempts = if is_likely_gap { ATTEMPTS_AT_LIKELY_GAP } else { ATTEMPTS };
        self.exchange(Tlp::config_read(function, offset, 4), attempts)
    }

    fn write(&mut self, function: Address, offset: u16, data: &[u8]) -> Result<ConfigReply> {
        self.exchange(Tlp::config_write(function, offset, data), ATTEMPTS)
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }

    fn note_woken(&mut self, function: Address, state: &str) {
        let message = format!("{function} was asleep, in {state}");
        tracing::warn!("{message}; it has been woken");
        let cause = Error::new(Layer::Pcie, ErrorKind::Device, message);
        self.protocol.journal().record(RecoveryStep::Woken, &cause);
    }
}

/// Compares the hardware with `layout` in a few exchanges for each function.
///
/// No host has been seen to stream configuration reads, and a stream hides errors. So reading by
/// streams counts only if it gives every expected value. Otherwise single reads decide.
pub(crate) fn confirm(protocol: &mut dyn Protocol, layout: &Layout) -> Result<Verdict> {
    // A stream would hang the field firmware if the TLP engine has stopped.
    let probe = Tlp::config_read(Address::default(), 0, 4);
    if let Reply::Done(_) = request_through_errors(protocol, probe)? {
        let mut skimmer = Skimmer { root: Root::new(protocol), dwords: BTreeMap::new() };
        if pci::confirm(&mut skimmer, layout)? == Verdict::Intact {
            return Ok(Verdict::Intact);
        }
    }
    pci::confirm(&mut Root::new(protocol), layout)
}

/// The bus, with reads answered from what was read ahead.
struct Skimmer<'a> {
    root: Root<'a>,
    dwords: BTreeMap<(Address, u16), u32>,
}

impl ConfigBus for Skimmer<'_> {
    fn read(&mut self, function: Address, offset: u16) -> Result<ConfigReply> {
        match self.dwords.get(&(function, offset)) {
            Some(&dword) => Ok(ConfigReply::Done(dword)),
            None => self.root.read(function, offset),
        }
    }

    fn write(&mut self, function: Address, offset: u16, data: &[u8]) -> Result<ConfigReply> {
        self.dwords.clear();
        self.root.write(function, offset, data)
    }

    fn clock(&self) -> Clock {
        self.root.clock()
    }

    fn read_ahead(&mut self, function: Address, offsets: Range<u16>) -> Result<()> {
        let first = Tlp::config_read(function, offsets.start, 4);
        let mut bytes = vec![0; offsets.len()];
        if repeat(self.root.protocol, |protocol| protocol.skim_config(first, &mut bytes))? {
            let places = offsets.step_by(4).map(|offset| (function, offset));
            let dwords = bytes.as_chunks().0.iter().map(|&dword| u32::from_le_bytes(dword));
            self.dwords.extend(places.zip(dwords));
        }
        Ok(())
    }
}

/// Sends `tlp` up to `attempts` times, until a completion comes. It must be safe to repeat.
fn request_patiently(protocol: &mut dyn Protocol, tlp: Tlp, attempts: usize) -> Result<Reply> {
    for _ in 1..attempts {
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
fn pieces(offset: u16, len: usize) -> impl Iterator<Item = Range<usize>> {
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
        tlp.take(request_patiently(protocol, tlp, ATTEMPTS)?, &mut data[piece])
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
