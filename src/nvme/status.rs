//! The status with which a drive ends a command, in words.

use std::fmt;

use crate::{Error, ErrorKind, Layer};

/// A completion's status code type in bits 10 to 8, and its status code below them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Status(pub u16);

const GENERIC: u16 = 0;
const OF_THE_COMMAND: u16 = 1;
const MEDIA: u16 = 2;
const PATH: u16 = 3;

impl Status {
    pub const SUCCESS: Self = Self(0);

    /// The failure of `command` with this status.
    pub fn error(self, command: impl fmt::Display) -> Error {
        let advice = match (self.0 >> 8, self.0 & 0xff) {
            (GENERIC, 0x20) | (OF_THE_COMMAND, 0x82) => "lift the drive's write protection",
            (MEDIA, 0x86) => "unlock the drive",
            (GENERIC, 0x04..=0x06) | (MEDIA | PATH, _) => {
                "check the drive with `usbpci nvme health`"
            }
            (GENERIC, 0x1d | 0x21 | 0x82 | 0x84) => "try again once the drive is ready",
            _ => "look the command and the code up in the NVMe specification",
        };
        Error::new(Layer::Nvme, ErrorKind::Device, format!("the {command} failed: {self}"))
            .advise(advice)
    }

    fn meaning(self) -> &'static str {
        match self.0 {
            0x001 => "invalid opcode",
            0x002 => "invalid field in the command",
            0x003 => "command ID conflict",
            0x004 => "data transfer error",
            0x005 => "aborted for a loss of power",
            0x006 => "internal error",
            0x007..=0x00a => "aborted",
            0x00b => "invalid namespace or format",
            0x00c => "command sequence error",
            0x013 => "invalid offset of a data page",
            0x015 => "operation denied",
            0x01c => "sanitize failed",
            0x01d => "sanitize in progress",
            0x020 => "the namespace is write-protected",
            0x021 => "command interrupted",
            0x080 => "block out of range",
            0x081 => "capacity exceeded",
            0x082 => "namespace not ready",
            0x083 => "reservation conflict",
            0x084 => "format in progress",
            0x100 => "invalid completion queue",
            0x101 => "invalid queue ID",
            0x102 => "invalid queue size",
            0x106 => "invalid firmware slot",
            0x107 => "invalid firmware image",
            0x108 => "invalid interrupt vector",
            0x109 => "invalid log page",
            0x10a => "invalid format",
            0x10b | 0x110 | 0x111 => "the firmware needs a reset to start",
            0x10d => "the feature cannot be saved",
            0x10e => "the feature cannot be changed",
            0x10f => "the feature does not belong to a namespace",
            0x115 => "too little capacity for the namespace",
            0x118 => "the namespace is attached already",
            0x11a => "the namespace is not attached",
            0x11d => "self-test in progress",
            0x182 => "write to a read-only range",
            0x280 => "write fault",
            0x281 => "unrecovered read error",
            0x282..=0x284 => "end-to-end check failed",
            0x285 => "compare failure",
            0x286 => "access denied",
            0x287 => "deallocated or unwritten block",
            other => match other >> 8 {
                GENERIC => "a general error",
                OF_THE_COMMAND => "an error that is particular to this command",
                MEDIA => "a media error",
                PATH => "an error on the path to the namespace",
                _ => "an error of the vendor's own",
            },
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (status type {}, code {:#04x})", self.meaning(), self.0 >> 8, self.0 & 0xff)
    }
}
