//! Writing a capture's events as a trace.

use std::time::Duration;

use super::event::{Access, Event, Space, Verb, What, cut_requests};
use crate::asm24::Bank;
use crate::asm24::wire::sram_map::{FRONT_PAGE, SLOT, is_in_window};
use crate::pci::Address;
use crate::remedy::{Remedy, Setting};
use crate::trace::format::Value;
use crate::{Error, Layer, Result};

/// A pause from this length up may be one that the card needs. Longer ones are cut to 10 s.
const PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_secs(10));
const BARS: std::ops::Range<u64> = 0x10..0x28;

/// Turns [`Event`]s into the lines of a [`Trace`](crate::trace::Trace) that makes the same
/// accesses to the card.
///
/// The trace is about the function whose BARs are used first, and starts at that access: a replay
/// sets the bus up by itself. It leaves out other functions, the bridge's registers, accesses that
/// have failed, and the SRAM's transfers that a trace cannot make.
#[derive(Clone, Debug, Default)]
pub struct TraceWriter {
    expects: bool,
    function: Option<Address>,
    last: Option<Duration>,
}

impl TraceWriter {
    /// With `expects`, each read expects the value that it had in the capture.
    pub fn new(expects: bool) -> Self {
        Self { expects, ..Self::default() }
    }

    /// The lines for `event`, which may be none.
    pub fn lines(&mut self, event: &Event) -> Result<String> {
        let access = match &event.what {
            What::Access(access) => access,
            What::Note(_) => return Ok(String::new()),
            What::Gap => return Err(cut_requests()),
        };
        let Some(space) = self.space(access)? else { return Ok(String::new()) };
        let &Access { offset, len, ref data, .. } = access;
        let pause = self.last.replace(event.time).map(|last| event.time.saturating_sub(last));
        let delay = pause.filter(|&pause| pause >= PAUSES.0);
        let delay = delay.map(|it| format!("delay {}us\n", it.min(PAUSES.1).as_micros()));
        let line = match access.verb {
            Verb::Wait { value, mask, timeout } => {
                format!("wait {space} {offset:#x} {value:#x}:{mask:#x} {}ms", timeout.as_millis())
            }
            Verb::Read if !self.expects || data.len() < len => {
                format!("read {space} {offset:#x} {len}")
            }
            Verb::Read => format!("read {space} {offset:#x} {len} {}", Value(data)),
            Verb::Write if data.len() == len => {
                format!("write {space} {offset:#x} {len} {}", Value(data))
            }
            Verb::Write => {
                let message =
                    format!("the capture lacks part of {len} bytes for {space} at {offset:#x}");
                return Err(Error::invalid(Layer::Input, message)
                    .advise("systems cut long transfers short; let usbpci record the capture"));
            }
        };
        Ok(format!("{}{line}\n", delay.unwrap_or_default()))
    }

    /// The trace's name for where `access` goes, unless it is left out.
    fn space(&mut self, access: &Access) -> Result<Option<String>> {
        let &Access { verb, space, offset, len, .. } = access;
        if let Space::Bar(function, _) = space {
            self.function.get_or_insert(function);
        }
        let is_ours =
            self.function.is_some() && space.function().is_none_or(|it| Some(it) == self.function);
        let end = offset.saturating_add(len as u64);
        Ok(match space {
            Space::Bus if access.failure.is_none() => {
                let message = format!("the capture does not show which BAR lies at {offset:#x}");
                return Err(
                    Error::invalid(Layer::Input, message).advise(Remedy::Set(Setting::DecodeBars))
                );
            }
            _ if !is_ours || len == 0 || access.failure.is_some() => None,
            Space::Bar(_, index) => Some(format!("bar{index}")),
            Space::Config(_) if verb != Verb::Write || !BARS.contains(&offset) => {
                Some("config".into())
            }
            Space::Sram if end <= FRONT_PAGE.len as u64 => Some("sram".into()),
            Space::Sram if verb == Verb::Write && offset.is_multiple_of(SLOT as u64) => {
                Some("sram".into())
            }
            Space::Xdata(Bank::Main) if is_in_window(offset as u16) => Some("xdata".into()),
            _ => None,
        })
    }
}
