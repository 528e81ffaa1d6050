//! The text of a trace: one access, wait or delay a line.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use byteorder::{ByteOrder, LE};

use crate::text::{Size, parse_duration, parse_number};
use crate::{Error, Layer, Result};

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Access<'a> {
    pub space: Space,
    pub offset: u64,
    pub len: usize,
    pub action: Action<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action<'a> {
    Write(Option<&'a [u8]>),
    /// With the bytes that are expected, and the bits of them that count unless all do.
    Read(Option<(&'a [u8], Option<&'a [u8]>)>),
    Wait {
        value: u32,
        mask: u32,
        timeout: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Step<'a> {
    Access(Access<'a>),
    Delay(Duration),
}

/// A step as a trace stores it. There may be tens of millions, so it owns no memory: its value,
/// mask and time follow those of the step before it in [`Trace::operands`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct StoredStep {
    line: usize,
    offset: u64,
    len: u32,
    space: Space,
    form: Form,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Form {
    Write,
    WriteValue,
    Read,
    ReadValue,
    ReadMasked,
    Wait,
    Delay,
}

impl StoredStep {
    /// Takes what belongs to this step from the start of `operands`.
    fn unpack<'a>(self, operands: &mut &'a [u8]) -> Step<'a> {
        let Self { space, offset, form, .. } = self;
        let len = self.len as usize;
        let mut take = |len| operands.split_off(..len).expect("the parser has stored them");
        let action = match form {
            Form::Write => Action::Write(None),
            Form::WriteValue => Action::Write(Some(take(len))),
            Form::Read => Action::Read(None),
            Form::ReadValue => Action::Read(Some((take(len), None))),
            Form::ReadMasked => Action::Read(Some((take(len), Some(take(len))))),
            Form::Wait => {
                let (value, mask) = (LE::read_u32(take(4)), LE::read_u32(take(4)));
                let timeout = Duration::from_nanos(LE::read_u64(take(8)));
                Action::Wait { value: value & mask, mask, timeout }
            }
            Form::Delay => return Step::Delay(Duration::from_nanos(LE::read_u64(take(8)))),
        };
        Step::Access(Access { space, offset, len, action })
    }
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
    steps: Vec<StoredStep>,
    operands: Vec<u8>,
}

impl Trace {
    /// How many reads, writes and waits it has.
    pub fn access_count(&self) -> usize {
        self.accesses().count()
    }

    /// Whether it writes anything.
    pub fn writes(&self) -> bool {
        self.accesses().any(|(_, access)| matches!(access.action, Action::Write(_)))
    }

    /// Each step with the number of its line.
    pub(super) fn steps(&self) -> impl Iterator<Item = (usize, Step<'_>)> {
        let mut operands = &self.operands[..];
        self.steps.iter().map(move |step| (step.line, step.unpack(&mut operands)))
    }

    pub(super) fn accesses(&self) -> impl Iterator<Item = (usize, Access<'_>)> {
        self.steps().filter_map(|(line, step)| match step {
            Step::Access(access) => Some((line, access)),
            Step::Delay(_) => None,
        })
    }
}

impl FromStr for Trace {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut trace = Self::default();
        let lines = text.trim_start_matches('\u{feff}').lines();
        for (text, line) in lines.flat_map(|line| line.split('\r')).zip(1..) {
            let text = text.split('#').next().unwrap_or(text).trim();
            if !text.is_empty() {
                let step = parse_step(text, line, &mut trace.operands);
                trace.steps.push(step.map_err(|error| error.context(format_args!("line {line}")))?);
            }
        }
        Ok(trace)
    }
}

fn bad(problem: String, advice: impl Into<String>) -> Error {
    Error::invalid(Layer::Input, problem).advise(advice)
}

fn excerpt(text: &str) -> String {
    format!("{:?}", String::from_iter(text.chars().take(60)))
}

/// Adds the step's value, mask and time to `operands`.
fn parse_step(text: &str, line: usize, operands: &mut Vec<u8>) -> Result<StoredStep> {
    let text = text.to_ascii_lowercase();
    let words = Vec::from_iter(text.split_whitespace().take(7));
    let nanos = |time: Duration| (time.as_nanos() as u64).to_le_bytes();
    let (space, offset, len, form) = match words[..] {
        ["delay", ref time @ ..] => {
            operands.extend(nanos(parse_time(time)?));
            return Ok(StoredStep {
                line,
                offset: 0,
                len: 0,
                space: Space::Config,
                form: Form::Delay,
            });
        }
        [verb @ ("read" | "write"), space, offset, len, ref value @ ..] if value.len() < 2 => {
            let len = parse_number(len)?;
            if !(1..=ACCESS_LIMIT).contains(&len) {
                let advice = format!("an access moves 1 byte to {}", Size(ACCESS_LIMIT));
                return Err(bad(format!("the length is {len}"), advice));
            }
            let (form, values) = match (verb, value) {
                ("read", [value]) => match value.split_once(':') {
                    Some((value, mask)) => (Form::ReadMasked, vec![value, mask]),
                    None => (Form::ReadValue, vec![*value]),
                },
                ("read", _) => (Form::Read, vec![]),
                (_, [value]) => (Form::WriteValue, vec![*value]),
                _ => (Form::Write, vec![]),
            };
            for value in values {
                operands.extend(parse_value(value, len as usize)?);
            }
            (space, offset, len as u32, form)
        }
        ["wait", space, offset, value, ref time @ ..] => {
            let (value, mask) = value.split_once(':').unwrap_or((value, "0xffffffff"));
            operands.extend([parse_value(value, 4)?, parse_value(mask, 4)?].concat());
            operands.extend(nanos(if time.is_empty() { USUAL_TIMEOUT } else { parse_time(time)? }));
            (space, offset, 4, Form::Wait)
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
    Ok(StoredStep { line, offset: parse_number(offset)?, len, space, form })
}

/// The unit may stand apart from the number.
fn parse_time(words: &[&str]) -> Result<Duration> {
    let time = parse_duration(&words.join(" "))?;
    if time > LONGEST_TIME {
        return Err(bad(format!("{time:?} is too long"), "a wait or delay takes an hour at most"));
    }
    Ok(time)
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
        let action = Action::Write(Some(&[0x02, 0x1a]));
        let first = Access { space: Space::Bar(0), offset: 16, len: 2, action };
        assert_eq!(clean.steps().next(), Some((1, Step::Access(first))));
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
