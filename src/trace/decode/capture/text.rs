//! The text that Linux gives in `/sys/kernel/debug/usb/usbmon/*u`, and in the older `*t`.
//!
//! A line has the transfer's ID, microseconds, the event, the address, a setup or a status, the
//! length, and the first 32 bytes of the data:
//!
//! ```text
//! ffff8881 3575914555 S Ci:1:002:0 s c0 e4 b450 0000 0001 1 <
//! ffff8881 3575914655 C Ci:1:002:0 0 1 = 78
//! ```

use std::time::Duration;

use super::headers::Packet;
use super::record::Record;
use crate::usb::Setup;

/// The kernel counts the seconds modulo this.
pub(super) const CLOCK_PERIOD: Duration = Duration::from_secs(4096);

/// `None` if `line` is not one of usbmon's.
pub(super) fn parse(line: &str) -> Option<Packet> {
    let line = line.trim_start_matches('\u{feff}').to_ascii_lowercase();
    let mut words = line.split_whitespace();
    let id = u64::from_str_radix(words.next()?, 16).ok()?;
    let time = Duration::from_micros(words.next()?.parse::<u32>().ok()?.into());
    let event = words.next().filter(|event| matches!(*event, "s" | "c" | "e"))?;
    let (kind, bus, address, endpoint) = match Vec::from_iter(words.next()?.split(':'))[..] {
        [kind, bus, address, endpoint] => (kind, bus, address, endpoint),
        [kind, address, endpoint] => (kind, "0", address, endpoint),
        _ => return None,
    };
    let direction = match kind {
        "co" | "bo" => 0,
        "ci" | "bi" => 0x80,
        "io" | "ii" | "zo" | "zi" => return Some(Packet::Other),
        _ => return None,
    };
    let (setup, status) = match words.next()? {
        "s" => (Some(setup(&mut words)?), 0),
        status => (None, status.parse::<i32>().ok()?),
    };
    let len = words.next()?.parse::<u32>().ok()? as usize;
    let digits = String::from_iter(words.skip_while(|&word| word != "=").skip(1));
    let mut data = hex::decode(digits).ok()?;
    data.truncate(len);
    Some(Packet::Transfer(Record {
        id,
        is_submission: event == "s",
        device: (bus.parse().ok()?, address.parse().ok()?),
        endpoint: endpoint.parse::<u8>().ok()? | direction,
        setup,
        time,
        has_failed: event != "s" && status != 0,
        len,
        data,
        data_follows: false,
    }))
}

fn setup<'a>(words: &mut impl Iterator<Item = &'a str>) -> Option<Setup> {
    let mut field = || u16::from_str_radix(words.next()?, 16).ok();
    let (request_type, request) = (field()?.try_into().ok()?, field()?.try_into().ok()?);
    Some(Setup { request_type, request, value: field()?, index: field()?, length: field()? })
}
