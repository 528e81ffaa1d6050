//! One thing that a capture shows.

use std::fmt;
use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::asm24::Bank;
use crate::pci::Address;
use crate::trace::format::Value;
use crate::{Error, Layer};

/// How much of an access's data its line shows.
const SHOWN: usize = 32;

const HAS_DATA: u8 = 0x40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Space {
    /// Memory space, where no BAR is known to lie.
    Bus,
    Bar(Address, u8),
    Config(Address),
    Sram,
    Xdata(Bank),
}

impl Space {
    fn name(self) -> String {
        match self {
            Self::Bus => "bus".into(),
            Self::Bar(_, index) => format!("bar{index}"),
            Self::Config(_) => "config".into(),
            Self::Sram => "sram".into(),
            Self::Xdata(Bank::Main) => "xdata".into(),
            Self::Xdata(Bank::Switch) => "xdata1".into(),
        }
    }

    pub fn function(self) -> Option<Address> {
        match self {
            Self::Bar(function, _) | Self::Config(function) => Some(function),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verb {
    Read,
    Write,
    Wait { value: u32, mask: u32, timeout: Duration },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Access {
    pub verb: Verb,
    pub space: Space,
    pub offset: u64,
    pub len: usize,
    /// Shorter than `len` where the capture lacks it.
    pub data: Vec<u8>,
    /// Why the bridge says that it has failed.
    pub failure: Option<&'static str>,
}

impl Access {
    pub fn new(is_write: bool, space: Space, offset: u64, len: usize) -> Self {
        let verb = if is_write { Verb::Write } else { Verb::Read };
        Self { verb, space, offset, len, data: Vec::new(), failure: None }
    }

    /// TLPs for `len` bytes from the dword at `address`. `None` for a kind that no host sends.
    pub fn of_tlps(format_type: u8, enables: u8, address: u64, len: usize) -> Option<Self> {
        let [_, _, device_function, bus, ..] = address.to_le_bytes();
        let function = Address::new(bus, device_function >> 3, device_function & 7);
        let (space, offset) = match format_type & !HAS_DATA {
            0x00 | 0x20 => (Space::Bus, address & !3),
            0x04 | 0x05 => (Space::Config(function), address & 0xffc),
            _ => return None,
        };
        let lanes = enables.trailing_zeros()..8 - enables.leading_zeros();
        let (skip, len) = match enables {
            0x0f => (0, len),
            0x01..0x0f if len == 4 => (lanes.start.into(), lanes.len()),
            _ => return None,
        };
        Some(Self::new(format_type & HAS_DATA != 0, space, offset + skip, len))
    }

    /// Takes its data out of whole `dwords`.
    pub fn with_dwords(mut self, dwords: &[u8]) -> Self {
        self.data = dwords.iter().skip(self.offset as usize % 4).take(self.len).copied().collect();
        self
    }

    pub fn with_data(mut self, data: &[u8]) -> Self {
        self.data = data[..data.len().min(self.len)].into();
        self
    }
}

/// What a completion's status or a command list's outcome means.
pub(super) fn failure_name(outcome: u8) -> Option<&'static str> {
    Some(match outcome {
        0 => return None,
        1 => "unsupported request",
        2 => "configuration retry",
        3 => "completer abort",
        4 | 5 => "no completion",
        6 => "the link is down",
        7 => "timed out",
        _ => "not carried out",
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum What {
    Access(Access),
    Note(String),
    /// A request or reply of which the capture has too little to tell its accesses.
    Gap,
}

const GAP_NOTE: &str = "accesses are missing here, since the capture has cut a request short";

pub(super) fn cut_requests() -> Error {
    Error::invalid(Layer::Input, "requests are cut short in the capture, so accesses are missing")
        .advise("record whole packets, as a pcap file with no limit on the snapshot length")
}

/// An access to the card or the bridge, or a note of something else that the host has done.
///
/// It prints as a line. Serialised, it has `time_us` and either `note`, or `verb`, `space`,
/// `function`, `offset`, `length`, `data` in hex, and `failure`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// Since the dock's first transfer.
    pub time: Duration,
    pub(super) what: What,
}

impl Verb {
    fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Wait { .. } => "wait",
        }
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:11.6}  ", self.time.as_secs_f64())?;
        let Access { verb, space, offset, len, data, failure } = match &self.what {
            What::Access(access) => access,
            What::Note(note) => return write!(f, "{:7}  {note}", ""),
            What::Gap => return write!(f, "{:7}  {GAP_NOTE}", ""),
        };
        let function = space.function().map(|it| it.to_string()).unwrap_or_default();
        write!(f, "{function:7}  {:5} {} {offset:#x} {len}", verb.name(), space.name())?;
        if let Verb::Wait { value, mask, .. } = verb {
            write!(f, " for {value:#x}:{mask:#x}")?;
        }
        match failure {
            Some(failure) => write!(f, " ({failure})"),
            None if data.is_empty() => Ok(()),
            None if data.len() == *len && *len <= SHOWN => write!(f, " {}", Value(data)),
            None => write!(f, " hex={}...", hex::encode(&data[..data.len().min(SHOWN)])),
        }
    }
}

impl Serialize for Event {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("time_us", &(self.time.as_micros() as u64))?;
        match &self.what {
            What::Note(note) => map.serialize_entry("note", note)?,
            What::Gap => map.serialize_entry("note", GAP_NOTE)?,
            What::Access(access) => {
                map.serialize_entry("verb", access.verb.name())?;
                map.serialize_entry("space", &access.space.name())?;
                map.serialize_entry("function", &access.space.function().map(|it| it.to_string()))?;
                map.serialize_entry("offset", &access.offset)?;
                map.serialize_entry("length", &access.len)?;
                map.serialize_entry("data", &hex::encode(&access.data))?;
                map.serialize_entry("failure", &access.failure)?;
            }
        }
        map.end()
    }
}
