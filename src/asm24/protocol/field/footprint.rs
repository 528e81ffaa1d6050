//! Telling from the TLP engine's registers how much of an access has gone out.
//!
//! A failed USB transfer does not say whether the firmware acted on it. But the firmware loads the
//! engine's address registers as it sends a TLP, a stream adds 4 to them for each dword, and they
//! read back. With the kind of the last completion, they make up an access's *footprint*:
//!
//! ```text
//! access at A          address afterwards          completion
//! one write            A                           none
//! one read             A                           with data
//! one config write     A                           without data
//! stream of n writes   A + 4, A + 8 ... A + 4n     none
//! stream of n reads    A + 4n                      with data
//! ```
//!
//! If the old footprint is still there after an error, nothing went out.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::endpoints::Endpoints;
use crate::Result;
use crate::asm24::protocol::repeat::repeat_within;
use crate::asm24::wire::registers::{
    Bank, TLP_ADDRESS, TLP_COMPLETED, TLP_FAILED, TLP_STATUS, tlp_address,
};
use crate::asm24::wire::tlp::Tlp;

/// Bit 0 is set if the last completion had data.
const COMPLETION_KIND: u16 = 0xb284;
/// The longest that PCIe lets a completion take by default.
const COMPLETION_TIMEOUT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Footprint {
    pub address: u64,
    pub answer: Answer,
}

/// The completion that the engine holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Answer {
    None,
    Empty,
    Data,
}

/// The TLPs of one request: `first` alone, or a stream of `dwords` that starts with it.
#[derive(Clone, Copy)]
pub(super) struct Tlps {
    pub first: Tlp,
    pub dwords: Option<usize>,
}

impl Tlps {
    /// The footprint once all have gone out.
    pub fn footprint(self) -> Footprint {
        let address = self.first.address.wrapping_add(4 * self.dwords.unwrap_or(0) as u64);
        let answer = match self.first.format_type.has_data() {
            true if self.first.is_memory() => Answer::None,
            true => Answer::Empty,
            false => Answer::Data,
        };
        Footprint { address, answer }
    }

    /// Whether the registers could look like `before` although some of these have gone out.
    pub fn could_hide_in(self, before: Footprint) -> bool {
        self.addresses().contains(&before.address) && self.footprint().answer == before.answer
    }

    /// The values of the address registers that mean that some TLPs have gone out. A read stream is
    /// only one packet long, so it goes out whole or not at all.
    fn addresses(self) -> RangeInclusive<u64> {
        let end = self.footprint().address;
        let is_write_stream = self.dwords.is_some() && self.first.is_posted();
        if is_write_stream { self.first.address.wrapping_add(4)..=end } else { end..=end }
    }

    /// How many have gone out since the registers held `before`, and what these hold now. `None` if
    /// they contradict the table above.
    pub fn count_sent(
        self,
        endpoints: &mut Endpoints,
        before: Footprint,
    ) -> Result<Option<(usize, Footprint)>> {
        let address = read_address(endpoints)?;
        let offset = address.wrapping_sub(self.first.address);
        if !self.addresses().contains(&address) || offset % 4 != 0 {
            // A write stream whose request came, but none of its data, leaves its first address.
            let awaits_data = offset == 0 && self.first.is_posted();
            let is_expected = address == before.address || awaits_data;
            return Ok(is_expected.then_some((0, Footprint { address, ..before })));
        }
        let after = Footprint { address, ..self.footprint() };
        if address == before.address {
            match read_answer(endpoints, after.answer != Answer::None)? {
                Some(answer) if answer == before.answer => return Ok(Some((0, before))),
                Some(answer) if answer == after.answer => {}
                _ => return Ok(None),
            }
        }
        Ok(Some((self.dwords.map_or(1, |_| offset as usize / 4), after)))
    }
}

pub(super) fn read_address(endpoints: &mut Endpoints) -> Result<u64> {
    let mut bytes = [0; 8];
    endpoints.read_xdata(Bank::Main, TLP_ADDRESS, &mut bytes)?;
    Ok(tlp_address(bytes))
}

/// The kind of completion that the engine holds. `None` if it has flagged an error, which says
/// nothing of what was sent.
fn read_answer(endpoints: &mut Endpoints, may_be_pending: bool) -> Result<Option<Answer>> {
    let patience = if may_be_pending { COMPLETION_TIMEOUT } else { Duration::ZERO };
    let clock = endpoints.port.clock().clone();
    let mut read = |address| {
        let mut byte = [0];
        // Each read is repeated alone, since the whole wait seldom fits between two errors.
        repeat_within(endpoints, |it| it.read_xdata(Bank::Main, address, &mut byte))
            .map(|()| byte[0])
    };
    let look =
        || Ok(Some(read(TLP_STATUS)? & (TLP_FAILED | TLP_COMPLETED)).filter(|&flags| flags != 0));
    Ok(match clock.poll(patience, look)? {
        None => Some(Answer::None),
        Some(TLP_COMPLETED) if read(COMPLETION_KIND)? & 1 == 0 => Some(Answer::Empty),
        Some(TLP_COMPLETED) => Some(Answer::Data),
        Some(_) => None,
    })
}
