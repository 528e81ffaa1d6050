//! The bytes of command lists and their replies, as firmware/PROTOCOL.md specifies them.

use std::time::Duration;

use super::registers::Bank;
use super::sram_map::SECTOR;
use super::tlp::{Reply, Tlp};
use crate::remedy::{Remedy, Setting};
use crate::{Error, ErrorKind, Layer};

pub(crate) const LIST_HEADER: usize = 4;
pub(crate) const REPLY_HEADER: usize = 8;
/// The bytes of an operation on TLPs, without its data.
pub(crate) const TLP_HEADER: usize = 12;
pub(crate) const XDATA_HEADER: usize = 8;
/// The most dwords in one operation.
pub(crate) const MOST_DWORDS: usize = 255;

pub(crate) const WANTS_REPLY: u8 = 0x01;
pub(crate) const PAD_REPLY: u8 = 0x02;
pub(crate) const FORGET_FAILURE: u8 = 0x04;
pub(crate) const THEN_CLOSE: u8 = 0x08;
pub(crate) const DATA_FOLLOWS: u8 = 0x10;

/// The longest wait that the firmware's timer can measure.
const LONGEST_WAIT_MS: u128 = 32_767;
/// Four times what a dword takes to read, the slower direction.
const TIME_PER_DWORD: Duration = Duration::from_micros(9);

pub(crate) fn list_header(flags: u8, sequence: u16) -> [u8; LIST_HEADER] {
    let [low, high] = sequence.to_le_bytes();
    [b'L', flags, low, high]
}

/// One operation of a list, without the data of a write.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Op {
    Write {
        first: Tlp,
        dwords: usize,
    },
    /// Writes the first TLP's data again and again.
    Fill {
        first: Tlp,
        dwords: usize,
    },
    Read {
        first: Tlp,
        dwords: usize,
    },
    WriteConfig(Tlp),
    Poll {
        tlp: Tlp,
        mask: u32,
        value: u32,
        timeout: Duration,
    },
    /// Reads for about a millisecond, or until the dword is no longer `old`. It never times out.
    Watch {
        tlp: Tlp,
        old: u32,
    },
    ReadXdata {
        bank: Bank,
        address: u16,
        len: usize,
    },
    WriteXdata {
        bank: Bank,
        address: u16,
        len: usize,
    },
    /// Arms the SRAM engine for an upload, once it is idle.
    Arm {
        slot: u8,
        len: usize,
    },
    /// The same for a download, which starts at slot 0.
    ArmDownload {
        len: usize,
    },
    /// Waits until the byte at `address`, which counts modulo 256, has reached `count`.
    Fence {
        address: u16,
        count: u8,
        timeout: Duration,
    },
}

impl Op {
    /// Appends the operation, and the `data` that it writes.
    pub fn encode(self, data: &[u8], list: &mut Vec<u8>) {
        let mut tlps = |code, tlp: Tlp, dwords: usize, operands: &[u32]| {
            list.extend([code, tlp.format_type.byte(), tlp.byte_enables, dwords as u8]);
            list.extend(tlp.address.to_le_bytes());
            list.extend(operands.iter().flat_map(|operand| operand.to_le_bytes()));
        };
        let chip = |code, byte: u8, word: u16| {
            let [low, high] = word.to_le_bytes();
            [code, byte, low, high]
        };
        let with_operand = |head: [u8; 4], operand: u32| [head, operand.to_le_bytes()].concat();
        let millis = |time: Duration| time.as_micros().div_ceil(1000).min(LONGEST_WAIT_MS) as u32;
        match self {
            Self::Write { first, dwords } => tlps(1, first, dwords, &[]),
            Self::Fill { first, dwords } => tlps(2, first, dwords, &[first.data]),
            Self::Read { first, dwords } => tlps(3, first, dwords, &[]),
            Self::WriteConfig(tlp) => tlps(4, tlp, 1, &[tlp.data]),
            Self::Poll { tlp, mask, value, timeout } => {
                tlps(5, tlp, 1, &[mask, value, millis(timeout)]);
            }
            Self::Watch { tlp, old } => tlps(10, tlp, 1, &[u32::MAX, old, 0]),
            Self::ReadXdata { bank, address, len } => {
                list.extend(with_operand(chip(6, bank as u8, address), len as u32));
            }
            Self::WriteXdata { bank, address, len } => {
                list.extend(with_operand(chip(7, bank as u8, address), len as u32));
            }
            Self::Arm { slot, len } => list.extend(chip(8, slot, (len / SECTOR) as u16)),
            Self::ArmDownload { len } => list.extend(chip(8, 0, 1 << 15 | (len / SECTOR) as u16)),
            Self::Fence { address, count, timeout } => {
                list.extend(with_operand(chip(9, count, address), millis(timeout)));
            }
        }
        list.extend_from_slice(data);
        list.resize(list.len().next_multiple_of(4), 0);
    }

    /// The bytes that it adds to the reply.
    pub fn result_len(self) -> usize {
        match self {
            Self::Read { dwords, .. } => 4 * dwords,
            Self::Poll { .. } | Self::Watch { .. } => 4,
            Self::ReadXdata { len, .. } => len.next_multiple_of(4),
            _ => 0,
        }
    }

    /// How long the firmware may take over it, apart from waiting for a fence.
    pub fn time(self) -> Duration {
        match self {
            Self::Write { dwords, .. } | Self::Fill { dwords, .. } | Self::Read { dwords, .. } => {
                TIME_PER_DWORD * dwords as u32
            }
            Self::Poll { timeout, .. } => timeout,
            _ => Duration::ZERO,
        }
    }
}

/// Why an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Completion(Reply),
    LinkDown,
    TimedOut,
    EngineBusy,
    Interrupted,
    /// The firmware does not understand it, or gives a reason that this host does not know.
    Refused(u8),
}

impl Cause {
    fn decode(outcome: u8) -> Option<Self> {
        Some(match outcome {
            0 => return None,
            1 => Self::Completion(Reply::Unsupported),
            2 => Self::Completion(Reply::Retry),
            3 => Self::Completion(Reply::Aborted),
            4 | 5 => Self::Completion(Reply::Lost),
            6 => Self::LinkDown,
            7 => Self::TimedOut,
            8 => Self::EngineBusy,
            10 => Self::Interrupted,
            other => Self::Refused(other),
        })
    }
}

/// The head of a reply, which the status request gives too.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Report {
    /// In a reply, the number of the list that it answers. In the status, the next that is
    /// expected.
    pub sequence: u16,
    /// What failed first. Nothing has run since.
    pub cause: Option<Cause>,
    pub failed_sequence: u16,
    pub failed_op: u8,
    pub failed_dword: u8,
}

impl Report {
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let &[b'R', outcome, s0, s1, f0, f1, failed_op, failed_dword, ..] = bytes else {
            return None;
        };
        Some(Self {
            sequence: u16::from_le_bytes([s0, s1]),
            cause: Cause::decode(outcome),
            failed_sequence: u16::from_le_bytes([f0, f1]),
            failed_op,
            failed_dword,
        })
    }
}

/// An operation that failed. All before it ran once, and none after it ran.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    /// Its place among all the operations of this connection.
    pub number: u64,
    pub op: Op,
    pub cause: Cause,
    /// How many dwords a read got first.
    pub dwords_done: u8,
}

impl From<Failure> for Error {
    fn from(Failure { op, cause, dwords_done, .. }: Failure) -> Self {
        let tlp = match op {
            Op::Read { first, .. } => {
                Some(Tlp { address: first.address + 4 * u64::from(dwords_done), ..first })
            }
            Op::Write { first, .. } | Op::Fill { first, .. } => Some(first),
            Op::WriteConfig(tlp) | Op::Poll { tlp, .. } | Op::Watch { tlp, .. } => Some(tlp),
            _ => None,
        };
        if let (Some(tlp), Cause::Completion(reply)) = (tlp, cause)
            && let Err(error) = tlp.take(reply, &mut [])
        {
            return error;
        }
        let what = tlp.map_or_else(|| format!("{op:x?}"), |tlp| tlp.to_string());
        match (op, cause) {
            (_, Cause::LinkDown) => {
                Self::new(Layer::Pcie, ErrorKind::LinkDown, format!("{what} found the link down"))
                    .advise("run `usbpci doctor`")
            }
            (Op::Fence { address, count, timeout }, Cause::TimedOut) => {
                let message = format!(
                    "the card's fence at XDATA {address:#06x} stays short of {count} for {timeout:?}"
                );
                Self::new(Layer::Dma, ErrorKind::Timeout, message)
                    .advise("check that its copy engine runs and that bus mastering is on")
            }
            (_, Cause::EngineBusy) => {
                Self::new(Layer::Bridge, ErrorKind::Timeout, "the SRAM engine stays busy")
                    .advise("run `usbpci recover`, which resets it")
            }
            (_, Cause::Interrupted) => {
                let message = format!("{what} was cut short by a reset of the endpoints");
                Self::new(Layer::Bridge, ErrorKind::Indeterminate, message)
                    .advise("if this keeps happening, try a shorter cable or another port")
            }
            _ => Self::new(Layer::Bridge, ErrorKind::Protocol, format!("{what}: {cause:?}"))
                .advise(format!("{}, and report this", Remedy::Set(Setting::FieldRequests))),
        }
    }
}
