//! The errors that a function has flagged.

use std::fmt;

use serde::Serialize;

use super::registers::{self, HeaderType};
use super::{Address, CapabilityId, capabilities, express};
use crate::Result;

const UNCORRECTABLE: [(u8, &str); 18] = [
    (4, "data link protocol error"),
    (5, "surprise link down"),
    (12, "poisoned TLP"),
    (13, "flow control protocol error"),
    (14, "completion timeout"),
    (15, "completer abort"),
    (16, "unexpected completion"),
    (17, "receiver overflow"),
    (18, "malformed TLP"),
    (19, "ECRC error"),
    (20, "unsupported request"),
    (21, "ACS violation"),
    (22, "internal error"),
    (23, "multicast blocked TLP"),
    (24, "AtomicOp egress blocked"),
    (25, "TLP prefix blocked"),
    (26, "poisoned TLP egress blocked"),
    (27, "DMWr egress blocked"),
];
const CORRECTABLE: [(u8, &str); 8] = [
    (0, "receiver error"),
    (6, "bad TLP"),
    (7, "bad DLLP"),
    (8, "replay count rollover"),
    (12, "replay timeout"),
    (13, "advisory non-fatal error"),
    (14, "corrected internal error"),
    (15, "header log overflow"),
];
/// In both status registers of the header.
const CONVENTIONAL: [(u8, &str); 6] = [
    (8, "data parity error as master"),
    (11, "signalled target abort"),
    (12, "received target abort"),
    (13, "received master abort"),
    (14, "system error"),
    (15, "detected parity error"),
];

/// How bad an error is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Severity {
    /// The hardware has repaired it.
    Correctable,
    /// A request failed, but the link is sound.
    NonFatal,
    /// The link cannot be trusted until it is reset.
    Fatal,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Correctable => "correctable",
            Self::NonFatal => "non-fatal",
            Self::Fatal => "fatal",
        })
    }
}

/// One kind of error that has happened at least once since its bit was cleared.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FlaggedError {
    /// What happened, such as `bad TLP`.
    pub name: String,
    /// How bad it is.
    pub severity: Severity,
    /// The status register that shows it, as `lspci -vvv` names that.
    pub register: &'static str,
    /// The bit in that register.
    pub bit: u8,
    /// The logged header of the packet at fault, which only the first uncorrectable error has.
    pub header: Option<[u32; 4]>,
}

impl FlaggedError {
    /// The logged packet in words, such as `memory read at 0x10000000 by 04:00.0`.
    pub fn packet(&self) -> Option<String> {
        let [first, second, third, fourth] = self.header?;
        let function =
            |id: u32| Address::new((id >> 24) as u8, (id >> 19 & 31) as u8, (id >> 16 & 7) as u8);
        let verb = if first & 1 << 30 == 0 { "read" } else { "write" };
        let address = match first & 1 << 29 {
            0 => third.into(),
            _ => u64::from(third) << 32 | u64::from(fourth),
        };
        let what = match first >> 24 & 0x1f {
            0x00 | 0x01 => format!("memory {verb} at {:#x}", address & !3),
            0x02 => format!("I/O {verb} at {:#x}", address & !3),
            0x04 | 0x05 => format!("config {verb} of {} at {:#x}", function(third), third & 0xffc),
            0x0a | 0x0b => format!("completion for {}", function(third)),
            0x0c..=0x0e => format!("atomic operation at {:#x}", address & !3),
            0x10..=0x17 => format!("message {:#04x}", second & 0xff),
            other => format!("packet of type {other:#04x}"),
        };
        Some(format!("{what} by {}", function(second)))
    }
}

/// What a function's status registers show. PCI Express keeps a bit for each kind of error, and
/// no count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct ErrorLog {
    /// Whether it has advanced error reporting. Without that, an error shows only its class.
    pub advanced: bool,
    /// The errors. One that advanced error reporting shows is not repeated from the summaries.
    pub errors: Vec<FlaggedError>,
    /// The lanes that have seen an error, on links of 8 GT/s or more.
    pub lanes: Vec<u8>,
    /// The writes that clear all this: offsets and bytes.
    #[serde(skip)]
    pub(crate) clearing: Vec<(u16, Vec<u8>)>,
}

impl ErrorLog {
    /// Reads a function's status registers.
    pub fn read(mut read: impl FnMut(u16) -> Result<u32>) -> Result<Self> {
        let list = capabilities(&mut read).collect::<Result<Vec<_>>>()?;
        let find = |id, len| {
            let found = list.iter().find(|entry| entry.id == id);
            found.map(|entry| entry.offset).filter(|offset| offset + len <= 0x1000)
        };
        let mut log = Self::default();
        if let Some(at) = find(CapabilityId::ERROR_REPORTING, 0x2c) {
            log.read_advanced(&mut read, at)?;
        }
        if let Some(at) = find(CapabilityId::EXPRESS, 0x0c) {
            let status = read(at + express::DEVICE_CONTROL)? >> 16 & 0xf;
            log.add_device_status(status);
            log.clear_with(at + express::DEVICE_STATUS, status, 2);
        }
        if let Some(at) = find(CapabilityId::SECONDARY_EXPRESS, 0x0c) {
            let lanes = read(at + 8)?;
            log.lanes = set_bits(lanes).collect();
            log.clear_with(at + 8, lanes, 4);
        }
        let is_bridge = HeaderType::of(read(registers::HEADER)?) == HeaderType::Bridge;
        let both = [("Status", registers::COMMAND), ("Secondary status", registers::IO_WINDOW)];
        for &(register, at) in &both[..1 + usize::from(is_bridge)] {
            let status = read(at)? >> 16 & 0xf900;
            log.add(register, status, &CONVENTIONAL, |_| Severity::NonFatal);
            log.clear_with(at + 2, status, 2);
        }
        Ok(log)
    }

    /// How many kinds of error of this severity are flagged.
    pub fn count(&self, severity: Severity) -> usize {
        self.errors.iter().filter(|error| error.severity == severity).count()
    }

    fn read_advanced(&mut self, read: &mut impl FnMut(u16) -> Result<u32>, at: u16) -> Result<()> {
        self.advanced = true;
        // Bit 0 of the first is undefined.
        let (uncorrectable, correctable) = (read(at + 0x04)? & !1, read(at + 0x10)?);
        if uncorrectable != 0 {
            let (fatal, first) = (read(at + 0x0c)?, read(at + 0x18)? as u8 & 0x1f);
            let header = [read(at + 0x1c)?, read(at + 0x20)?, read(at + 0x24)?, read(at + 0x28)?];
            self.add("UESta", uncorrectable, &UNCORRECTABLE, |bit| match fatal >> bit & 1 {
                0 => Severity::NonFatal,
                _ => Severity::Fatal,
            });
            if let Some(error) = self.errors.iter_mut().find(|error| error.bit == first) {
                // Errors that no packet causes leave the log at zeros or ones.
                error.header = Some(header).filter(|log| ![[0; 4], [!0; 4]].contains(log));
            }
        }
        self.add("CESta", correctable, &CORRECTABLE, |_| Severity::Correctable);
        self.clear_with(at + 0x04, uncorrectable, 4);
        self.clear_with(at + 0x10, correctable, 4);
        Ok(())
    }

    fn add_device_status(&mut self, status: u32) {
        use Severity::{Correctable, Fatal, NonFatal};
        const NAMES: [(u8, &str); 4] = [
            (0, "unspecified error"),
            (1, "unspecified error"),
            (2, "unspecified error"),
            (3, "unsupported request"),
        ];
        const SEVERITIES: [Severity; 4] = [Correctable, NonFatal, Fatal, NonFatal];
        let is_explained = |bit: u8| match bit {
            3 => self.errors.iter().any(|error| error.name == NAMES[3].1),
            _ => self.count(SEVERITIES[usize::from(bit)]) > 0,
        };
        let news = set_bits(status).filter(|&bit| !is_explained(bit)).map(|bit| 1 << bit).sum();
        self.add("DevSta", news, &NAMES, |bit| SEVERITIES[usize::from(bit)]);
    }

    fn add(
        &mut self,
        register: &'static str,
        status: u32,
        names: &[(u8, &str)],
        severity: impl Fn(u8) -> Severity,
    ) {
        self.errors.extend(set_bits(status).map(|bit| {
            let name = names.iter().find(|entry| entry.0 == bit);
            let name = name.map_or_else(|| format!("error {bit}"), |entry| entry.1.into());
            FlaggedError { name, severity: severity(bit), register, bit, header: None }
        }));
    }

    fn clear_with(&mut self, offset: u16, bits: u32, len: usize) {
        self.clearing.extend((bits != 0).then(|| (offset, bits.to_le_bytes()[..len].to_vec())));
    }
}

fn set_bits(value: u32) -> impl Iterator<Item = u8> {
    (0..32).filter(move |bit| value >> bit & 1 != 0)
}
