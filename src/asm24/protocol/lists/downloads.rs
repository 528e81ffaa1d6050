//! The downloads of a long copy, under the usbpci firmware.
//!
//! A command list waits in the firmware for the last download to end, and arms the next. It then
//! opens the *gate*, the byte at which the card waits before it writes the next piece. So the wire
//! never waits for the host.

use std::collections::VecDeque;
use std::time::Duration;

use super::pipeline::Lists;
use crate::asm24::protocol::sram_engine::Owner;
use crate::asm24::wire::list::{DATA_FOLLOWS, Op};
use crate::asm24::wire::registers::Bank;
use crate::device::InTransfer;
use crate::usb::Buffer;
use crate::{Error, ErrorKind, Layer, Result};

impl Lists {
    pub(super) fn push_gate(&mut self, (address, value): (u16, u8)) {
        self.backlog.push(Op::WriteXdata { bank: Bank::Main, address, len: 1 }, &[value]);
    }

    pub(super) fn queue_download(
        &mut self,
        owner: Owner,
        parts: &mut VecDeque<InTransfer>,
        gate: (u16, u8),
        timeout: Duration,
    ) -> Result<()> {
        // The arming gets a list of its own, since unlike other lists it is not sent again after an
        // error.
        self.post_lists()?;
        let resets = self.resets;
        self.backlog.push(Op::ArmDownload { len: parts.iter().map(|part| part.len).sum() }, &[]);
        self.push_gate(gate);
        self.backlog.mark_last(DATA_FOLLOWS);
        let failure =
            self.exactly_once(|lists| lists.submit(lists.backlog.len()).map(|()| None))?;
        failure.map_or(Ok(()), |failure| Err(Error::from(failure)))?;
        if resets != self.resets {
            let message = "a USB error has cancelled the download";
            return Err(Error::new(Layer::Dma, ErrorKind::Io, message).advise("copy it again"));
        }
        self.field.queue_parts(owner, parts, timeout)
    }

    /// Waits for `owner`'s oldest download, with the lists brought back in step after an error.
    pub(super) fn collect_download(&mut self, owner: Owner) -> Result<Option<Buffer>> {
        let mut has_timed_out = false;
        let failure = self.exactly_once(|lists| {
            // If a list has failed to go out, the download would never come.
            lists.reap_sent(true)?;
            let field = &mut lists.field;
            field
                .engine
                .finish_one_of(&mut field.endpoints, owner)
                .inspect_err(|error| has_timed_out |= error.kind() == ErrorKind::Timeout)?;
            lists.submit(lists.backlog.len()).map(|()| None)
        });
        // The chip may mishandle a download that is asked for before it is armed. Once one has
        // arrived that way, a timeout is the fault of the cable or the card.
        self.arms_downloads &= !has_timed_out || self.has_downloaded;
        failure?.map_or(Ok(()), |failure| Err(Error::from(failure)))?;
        let buffer = self.field.engine.collect(&mut self.field.endpoints, owner, false)?;
        self.has_downloaded |= buffer.is_some();
        Ok(buffer)
    }
}
