//! Making each access reach the card exactly once, whatever USB does to its transfers.
//!
//! A register may act on every read and write, so a failed access cannot simply be sent again.
//! But each access leaves a [footprint](super::footprint) in the TLP engine's registers: its
//! address, and its kind of completion. After an error the host reads those registers, and sends
//! only what has not gone out. Data that was read but lost on the cable is fetched from the
//! firmware's buffer.
//!
//! Without an error this costs nothing, with one exception. An access that would leave the same
//! footprint as the one before could not be told from it. So a request that reaches no card first
//! loads another address into the registers.

use super::firmware::Field;
use super::footprint::{Answer, Footprint, Tlps};
use super::sending::{Access, READ_BUFFER};
use crate::asm24::protocol::repeat::{Connection, repeat};
use crate::asm24::wire::field_request::TlpMode;
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::tlp::{Reply, Tlp};
use crate::{Error, ErrorKind, Result};

impl Field {
    /// Whether the access may happen twice. A caller says so by running it inside `repeat`.
    pub(super) fn is_harmless(&mut self) -> bool {
        self.journal().is_repeating
    }

    /// Whether `tlps` must happen only once, but could leave the same footprint as the last access.
    pub(super) fn would_hide(&mut self, tlps: Tlps) -> bool {
        !self.is_harmless() && self.footprint.is_none_or(|before| tlps.could_hide_in(before))
    }

    /// Carries out `access`. Unless it is harmless, a read stream must fit one packet.
    pub(super) fn carry_out(&mut self, mut access: Access<'_>) -> Result<()> {
        // Only one packet is paired with its request. If a longer write lost its first packet that
        // way, the second would go to the first one's address.
        let len = 4 * access.tlps().dwords.unwrap_or(0);
        let fits_packet = len <= self.port().speed().bulk_packet();
        if self.is_harmless() {
            let may_pair = fits_packet || matches!(access, Access::Write(..));
            return self.attempt(&mut access, may_pair);
        }
        // `doubt` is set while it is unknown how far a failed attempt got. It holds the footprint
        // from before that attempt, and the error.
        let (mut may_pair, mut doubt) = (fits_packet, None);
        let outcome = repeat(self, |field| {
            if let Some((before, cause)) = &doubt {
                if field.catch_up(&mut access, *before, cause)? {
                    return Ok(());
                }
                doubt = None;
            }
            let before = field.make_distinct(access.tlps())?;
            field
                .attempt(&mut access, std::mem::take(&mut may_pair))
                .inspect_err(|error| doubt = Some((before, error.clone())))
        });
        // The error that struck the access says more than one that struck the recovery.
        outcome.map_err(|error| match doubt {
            Some((_, cause)) if error.is_transient() => cause,
            _ => error,
        })
    }

    /// Makes sure that the registers hold a footprint that `tlps` could not leave, and returns it.
    fn make_distinct(&mut self, tlps: Tlps) -> Result<Footprint> {
        self.ready()?;
        if let Some(before) = self.footprint.filter(|&before| !tlps.could_hide_in(before)) {
            return Ok(before);
        }
        // A stream of no dwords loads the address and does nothing else.
        let address = tlps.first.address.wrapping_sub(4);
        self.footprint = None;
        self.issue(Tlp::memory_read(address, 4), TlpMode::ReadStream, 0)?;
        Ok(Footprint { address, answer: Answer::None })
    }

    /// After an error, finds out how much of `access` has gone out, and shortens it to the rest.
    /// Returns whether nothing is left.
    fn catch_up(
        &mut self,
        access: &mut Access<'_>,
        before: Footprint,
        cause: &Error,
    ) -> Result<bool> {
        let unexplained = || {
            let doing = "the bridge's registers do not show what reached the card";
            cause.clone().context(doing).with_kind(ErrorKind::Indeterminate)
        };
        let tlps = access.tlps();
        let (sent, now) = tlps.count_sent(&mut self.endpoints, before)?.ok_or_else(unexplained)?;
        let is_complete = sent == tlps.dwords.unwrap_or(1);
        match access {
            Access::Write(first, data) if !is_complete => {
                first.address += 4 * sent as u64;
                *data = &data[4 * sent..];
            }
            Access::Read(first, data) if is_complete => {
                self.endpoints.read_xdata(Bank::Main, READ_BUFFER, data)?;
                // That the buffer still holds the data is unproven on hardware. So its last dword
                // is compared with the TLP engine's last completion.
                match self.fetch_completion(*first)? {
                    Some(Reply::Done(last)) if data.ends_with(&last.to_le_bytes()) => {}
                    _ => return Err(unexplained()),
                }
            }
            _ => {}
        }
        self.footprint = Some(now);
        Ok(is_complete)
    }
}
