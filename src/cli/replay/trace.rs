//! Trace files: one `read|write SPACE OFFSET LENGTH` a line.

use usbpci::text::{Size, parse_number};
use usbpci::{Error, ErrorKind, Layer, Result};

/// The longest single access.
pub const ACCESS_LIMIT: u64 = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    Bar(u8),
    Config,
    Sram,
    Xdata,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub line: usize,
    pub is_write: bool,
    pub space: Space,
    pub offset: u64,
    pub len: usize,
}

/// Reads a trace. Blank lines and `#` comments are skipped.
pub fn parse(text: &str) -> Result<Vec<Access>> {
    let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
    lines
        .map(|(text, line)| (text.split('#').next().unwrap_or(text).trim(), line))
        .filter(|(text, _)| !text.is_empty())
        .map(|(text, line)| {
            parse_line(text, line).map_err(|e| e.context(format_args!("line {line}")))
        })
        .collect()
}

fn parse_line(text: &str, line: usize) -> Result<Access> {
    let bad = |problem: String, advice: &str| {
        Error::new(Layer::Input, ErrorKind::InvalidInput, problem).advise(advice)
    };
    let text = text.to_ascii_lowercase();
    let [verb @ ("read" | "write"), space, offset, len] =
        text.split_whitespace().take(5).collect::<Vec<_>>()[..]
    else {
        let start: String = text.chars().take(60).collect();
        return Err(bad(
            format!("{start:?} is not an access"),
            "write it like `read bar5 0x378c 4`",
        ));
    };
    let space = match space.as_bytes() {
        b"config" => Space::Config,
        b"sram" => Space::Sram,
        b"xdata" => Space::Xdata,
        [b'b', b'a', b'r', digit @ b'0'..=b'5'] => Space::Bar(digit - b'0'),
        _ => {
            return Err(bad(
                format!("{space:?} is not a space"),
                "use bar0 to bar5, config, sram or xdata",
            ));
        }
    };
    let (offset, len) = (parse_number(offset)?, parse_number(len)?);
    if !(1..=ACCESS_LIMIT).contains(&len) {
        let advice = format!("an access moves 1 byte to {}", Size(ACCESS_LIMIT));
        return Err(bad(format!("the length is {len}"), &advice));
    }
    Ok(Access { line, is_write: verb == "write", space, offset, len: len as usize })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_reads_the_same_however_it_was_saved() {
        let clean = parse("write bar0 0x10 4\nread xdata 0xa800 8\n").unwrap();
        assert_eq!(
            clean[0],
            Access { line: 1, is_write: true, space: Space::Bar(0), offset: 16, len: 4 }
        );
        let messy = "\u{feff}WRITE\tBar0  0X10 4 # ring\r\n read XDATA 0xA800 8\r\n\r\n";
        assert_eq!(parse(messy).unwrap(), clean);
    }

    #[test]
    fn a_bad_line_is_named() {
        for bad in
            ["read bar6 0 4", "read bar0 0", "peek bar0 0 4", "read bar0 0 0", "read bar0 x 4"]
        {
            let error = parse(&format!("read bar0 0 4\n{bad}")).unwrap_err();
            assert!(error.message().starts_with("line 2: "), "{error}");
        }
    }
}
