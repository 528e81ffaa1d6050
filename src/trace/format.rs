//! The text of a trace: one access, wait or delay a line.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

use crate::text::{Size, parse_duration, parse_number};
use crate::{Error, Layer, Result};

const FILE_LIMIT: u64 = 256 << 20;
/// The longest single access.
const ACCESS_LIMIT: u64 = 256 << 20;
const LONGEST_TIME: Duration = Duration::from_secs(3600);
const USUAL_TIMEOUT: Duration = Duration::from_secs(1);
/// A value of up to this many bytes may be written as a number.
const NUMBER_LEN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Space {
    Bar(u8),
    Config,
    Sram,
    Xdata,
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bar(index) => write!(f, "bar{index}"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Access {
    pub space: Space,
    pub offset: u64,
    pub len: usize,
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Action {
    Write(Option<Vec<u8>>),
    /// With the bytes that are expected, and the bits of them that count.
    Read(Option<(Vec<u8>, Vec<u8>)>),
    Wait {
        value: u32,
        mask: u32,
        timeout: Duration,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Step {
    Access(Access),
    Delay(Duration),
}

/// Shows bytes as a trace has them: as a little-endian number, or in order after `hex=`.
pub(super) struct Value<'a>(pub &'a [u8]);

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0.len() > NUMBER_LEN {
            return write!(f, "hex={}", hex::encode(self.0));
        }
        write!(f, "0x{}", hex::encode(Vec::from_iter(self.0.iter().rev().copied())))
    }
}

/// A script of accesses to one function, with these lines:
///
/// | Line | Meaning |
/// |---|---|
/// | `write SPACE OFFSET LENGTH [VALUE]` | Without a value it stores zeros, except that config space keeps what it had |
/// | `read SPACE OFFSET LENGTH [VALUE[:MASK]]` | With a value, the replay fails if the masked bits differ |
/// | `wait SPACE OFFSET VALUE[:MASK] [TIME]` | Reads a dword until it matches, for 1 s unless a time is given |
/// | `delay TIME` | Pauses, for up to an hour |
///
/// A space is `bar0` to `bar5`, `config`, or the bridge's `sram` or `xdata`. A value is a number
/// for up to 8 bytes, or `hex=` and the bytes in order. `#` starts a comment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trace {
    /// Each with the number of its line.
    pub(super) steps: Vec<(usize, Step)>,
}

impl Trace {
    /// Reads a file of up to 256 MiB.
    pub fn load(path: &Path) -> Result<Self> {
        let name = path.display();
        let text = File::open(path)
            .and_then(|file| io::read_to_string(file.take(FILE_LIMIT + 1)))
            .map_err(|cause| Error::io(Layer::Input, format_args!("reading {name}"), cause))?;
        if text.len() as u64 > FILE_LIMIT {
            return Err(bad(format!("{name} has more than {}", Size(FILE_LIMIT)), "split it"));
        }
        text.parse().map_err(|error: Error| error.context(name))
    }

    /// How many reads, writes and waits it has.
    pub fn access_count(&self) -> usize {
        self.accesses().count()
    }

    /// Whether it writes anything.
    pub fn writes(&self) -> bool {
        self.accesses().any(|(_, access)| matches!(access.action, Action::Write(_)))
    }

    pub(super) fn accesses(&self) -> impl Iterator<Item = (usize, &Access)> {
        self.steps.iter().filter_map(|(line, step)| match step {
            Step::Access(access) => Some((*line, access)),
            Step::Delay(_) => None,
        })
    }
}

impl FromStr for Trace {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lines = text.trim_start_matches('\u{feff}').lines();
        let lines = lines.flat_map(|line| line.split('\r')).zip(1..);
        let steps = lines
            .map(|(text, line)| (text.split('#').next().unwrap_or(text).trim(), line))
            .filter(|(text, _)| !text.is_empty())
            .map(|(text, line)| match parse_step(text) {
                Ok(step) => Ok((line, step)),
                Err(error) => Err(error.context(format_args!("line {line}"))),
            });
        steps.collect::<Result<_>>().map(|steps| Self { steps })
    }
}

fn bad(problem: String, advice: impl Into<String>) -> Error {
    Error::invalid(Layer::Input, problem).advise(advice)
}

fn excerpt(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(60)))
}

fn parse_step(text: &str) -> Result<Step> {
    let text = text.to_ascii_lowercase();
    let words = Vec::from_iter(text.split_whitespace().take(7));
    let (space, offset, len, action) = match words[..] {
        ["delay", ref time @ ..] => return parse_time(time).map(Step::Delay),
        [verb @ ("read" | "write"), space, offset, len, ref value @ ..] if value.len() < 2 => {
            let len = parse_number(len)?;
            if !(1..=ACCESS_LIMIT).contains(&len) {
                let advice = format!("an access moves 1 byte to {}", Size(ACCESS_LIMIT));
                return Err(bad(format!("the length is {len}"), advice));
            }
            let (len, value) = (len as usize, value.first());
            let action = match verb {
                "read" => Action::Read(value.map(|it| parse_masked(it, len)).transpose()?),
                _ => Action::Write(value.map(|it| parse_value(it, len)).transpose()?),
            };
            (space, offset, len, action)
        }
        ["wait", space, offset, value, ref time @ ..] => {
            let dword = |bytes: Vec<u8>| bytes.try_into().map_or(0, u32::from_le_bytes);
            let (value, mask) = parse_masked(value, 4).map(|it| (dword(it.0), dword(it.1)))?;
            let timeout = if time.is_empty() { USUAL_TIMEOUT } else { parse_time(time)? };
            (space, offset, 4, Action::Wait { value: value & mask, mask, timeout })
        }
        _ => {
            let advice = "write it like `read bar5 0x378c 4`, `write bar5 0x40 4 0x81`, \
                          `wait bar5 0x44 1:1 10ms` or `delay 5ms`";
            return Err(bad(format!("{} is not an access", excerpt(&text)), advice));
        }
    };
    let space = match space.as_bytes() {
        b"config" => Space::Config,
        b"sram" => Space::Sram,
        b"xdata" => Space::Xdata,
        [b'b', b'a', b'r', digit @ b'0'..=b'5'] => Space::Bar(digit - b'0'),
        _ => {
            let advice = "use bar0 to bar5, config, sram or xdata";
            return Err(bad(format!("{} is not a space", excerpt(space)), advice));
        }
    };
    Ok(Step::Access(Access { space, offset: parse_number(offset)?, len, action }))
}

/// The unit may stand apart from the number.
fn parse_time(words: &[&str]) -> Result<Duration> {
    let time = parse_duration(&words.join(" "))?;
    if time > LONGEST_TIME {
        return Err(bad(format!("{time:?} is too long"), "a wait or delay takes an hour at most"));
    }
    Ok(time)
}

fn parse_masked(text: &str, len: usize) -> Result<(Vec<u8>, Vec<u8>)> {
    let (value, mask) = text.split_once(':').map_or((text, None), |(v, mask)| (v, Some(mask)));
    let value = parse_value(value, len)?;
    Ok((value, mask.map_or_else(|| Ok(vec![0xff; len]), |mask| parse_value(mask, len))?))
}

fn parse_value(text: &str, len: usize) -> Result<Vec<u8>> {
    let bytes = match text.strip_prefix("hex=") {
        Some(digits) => hex::decode(digits).ok(),
        None if len > NUMBER_LEN => None,
        None => {
            let bytes = parse_number(text)?.to_le_bytes();
            bytes[len..].iter().all(|&byte| byte == 0).then(|| bytes[..len].to_vec())
        }
    };
    bytes.filter(|bytes| bytes.len() == len).ok_or_else(|| {
        let advice = "write a number for up to 8 bytes, or hex= and two digits for each byte";
        bad(format!("{} is not a value of {len} bytes", excerpt(text)), advice)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_reads_the_same_however_it_was_saved() {
        let clean: Trace =
            "write bar0 0x10 2 0x1a02\nread xdata 0xa800 8\ndelay 5ms".parse().unwrap();
        let action = Action::Write(Some(vec![0x02, 0x1a]));
        let first = Access { space: Space::Bar(0), offset: 16, len: 2, action };
        assert_eq!(clean.steps[0], (1, Step::Access(first)));
        let messy = "\u{feff}WRITE\tBar0  0X10 2 HEX=021A # ring\r\n read XDATA 0xA800 8\r\nDelay 5 ms\r\n\r\n";
        assert_eq!(messy.parse::<Trace>().unwrap(), clean);
    }

    #[test]
    fn a_bad_line_is_named() {
        for bad in [
            "read bar6 0 4",
            "read bar0 0",
            "peek bar0 0 4",
            "read bar0 0 0",
            "read bar0 x 4",
            "write bar0 0 1 256",
            "write bar0 0 4 1:1",
            "write bar0 0 16 0",
            "read bar0 0 2 hex=00",
            "wait bar0 0 1 2h",
            "delay",
        ] {
            let error = format!("read bar0 0 4\n{bad}").parse::<Trace>().unwrap_err();
            assert!(error.message().starts_with("line 2: "), "{error}");
        }
    }
}
