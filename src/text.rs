//! Numbers, sizes and strings as people type and read them.

use std::fmt;
use std::time::Duration;

use crate::{Error, Layer, Result};

/// Reads a decimal number, `0x` hexadecimal or a binary size such as `4KiB` or `1.5 M`.
///
/// ```
/// # use usbpci::text::parse_number;
/// assert_eq!(parse_number("0X1_000")?, 4096);
/// assert_eq!(parse_number(" 4 kib ")?, 4096);
/// # Ok::<(), usbpci::Error>(())
/// ```
pub fn parse_number(text: &str) -> Result<u64> {
    let clean = text.trim().to_ascii_lowercase().replace('_', "");
    let value = match clean.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        // The size parser would read `1e3` (hexadecimal without its prefix) as an exponent,
        // `1 2` as twelve, and round a fraction of a byte.
        None if is_ambiguous(&clean) => None,
        None => parse_size::Config::new().with_binary().parse_size(&clean).ok(),
    };
    value.ok_or_else(|| {
        Error::invalid(Layer::Input, format!("{text:?} is not a number"))
            .advise("write it like 4096, 0x1000 or 4KiB")
    })
}

/// Reads a time: seconds, unless it ends in `us`, `ms`, `m` or `h`.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let clean = text.trim().to_ascii_lowercase();
    let digits = clean.trim_end_matches(char::is_alphabetic);
    let unit = match &clean[digits.len()..] {
        "us" | "µs" => Some(1e-6),
        "ms" => Some(1e-3),
        "" | "s" => Some(1.0),
        "m" | "min" => Some(60.0),
        "h" => Some(3600.0),
        _ => None,
    };
    let value = digits.trim().parse::<f64>().ok().zip(unit).map(|(count, unit)| count * unit);
    value.and_then(|value| Duration::try_from_secs_f64(value).ok()).ok_or_else(|| {
        Error::invalid(Layer::Input, format!("{text:?} is not a time"))
            .advise("write it like 10, 0.5s, 200ms, 5m or 2h")
    })
}

fn is_ambiguous(text: &str) -> bool {
    let digits = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = &text[digits.len()..];
    let fraction_of_byte = digits.contains('.') && matches!(unit, "" | "b");
    fraction_of_byte || unit == "e" || digits.trim_end().contains(['e', ' '])
}

/// Reads a `VVVV:DDDD` pair of hexadecimal vendor and device IDs.
pub fn parse_id_pair(text: &str) -> Result<(u16, u16)> {
    let id = |part: &str| {
        let part = part.trim().to_ascii_lowercase();
        u16::from_str_radix(part.strip_prefix("0x").unwrap_or(&part), 16).ok()
    };
    text.split_once(':').and_then(|(vendor, device)| id(vendor).zip(id(device))).ok_or_else(|| {
        Error::invalid(Layer::Input, format!("{text:?} is not a pair of IDs"))
            .advise("write it like 1002:744c")
    })
}

/// A byte count that prints exactly, in the largest binary unit that divides it.
///
/// ```
/// assert_eq!(usbpci::text::Size(32 << 30).to_string(), "32 GiB");
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        let unit = if self.0 == 0 { 0 } else { self.0.trailing_zeros() / 10 };
        f.pad(&format!("{} {}", self.0 >> (10 * unit), UNITS[unit as usize]))
    }
}

/// Escapes the characters with which text from a device or peer could steer a terminal.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '"' | '\'' | '\\' => safe.push(c),
            _ => safe.extend(c.escape_debug()),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_read_as_people_type_them() {
        for text in ["4096", "0x1000", "0X1000", "4KiB", "4 kib", "4K", "4_096", "4096B\r"] {
            assert_eq!(parse_number(text).unwrap(), 4096, "{text}");
        }
        assert_eq!(parse_number("1.5MiB").unwrap(), 3 << 19);
    }

    #[test]
    fn doubtful_numbers_are_refused() {
        for text in ["", "-1", "1e3", "1e", "1 2", "1.5", "0x", "ff", "0x1ffffffffffffffff"] {
            assert!(parse_number(text).is_err(), "{text}");
        }
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}é\""), "a\\u{1b}[2J\\n\\u{202e}é\"");
    }
}
