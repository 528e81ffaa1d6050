//! QEMU's qtest protocol: one line a command, one line a reply, in order.

use std::fmt::Arguments;
use std::io::{BufReader, Read, Write};
use std::time::{Duration, Instant};

use crate::text::printable;
use crate::{Error, ErrorKind, Layer, Result};

const LONGEST_REPLY: usize = 256;
/// Few enough that neither side's socket buffer fills while the other is not reading.
const MOST_UNANSWERED: usize = 64;

/// A connection whose reads and writes time out by themselves.
pub(super) trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

pub(super) struct Wire {
    stream: BufReader<Box<dyn Stream>>,
    timeout: Duration,
    unanswered: usize,
}

impl Wire {
    #[cfg(unix)]
    pub fn new(stream: Box<dyn Stream>, timeout: Duration) -> Self {
        Self { stream: BufReader::new(stream), timeout, unanswered: 0 }
    }

    pub fn write_port(&mut self, port: u16, value: u32) -> Result<()> {
        self.post(format_args!("outl {port:#x} {value:#x}"))
    }

    pub fn write(&mut self, address: u64, value: u32) -> Result<()> {
        self.write_lanes(address, value, !0)
    }

    pub fn read(&mut self, address: u64) -> Result<u32> {
        self.read_lanes(address, !0)
    }

    /// Writes some bytes of a dword, without waiting for the reply.
    pub fn write_lanes(&mut self, address: u64, value: u32, lanes: u32) -> Result<()> {
        for (width, byte, mask) in accesses(lanes) {
            let (address, value) = (address + byte, (value & mask) >> (8 * byte));
            self.post(format_args!("write{width} {address:#x} {value:#x}"))?;
        }
        Ok(())
    }

    pub fn read_lanes(&mut self, address: u64, lanes: u32) -> Result<u32> {
        let mut dword = 0;
        for (width, byte, mask) in accesses(lanes) {
            self.post(format_args!("read{width} {:#x}", address + byte))?;
            let reply = self.drain()?;
            let digits = reply.strip_prefix("0x").unwrap_or(&reply);
            let value = u64::from_str_radix(digits, 16).map_err(|_| {
                bad_reply(&format!("OK {reply}")).context(format!("reading {address:#x}"))
            })?;
            dword |= (value as u32) << (8 * byte) & mask;
        }
        Ok(dword)
    }

    /// Waits for every reply, and returns what followed `OK` in the last.
    pub fn drain(&mut self) -> Result<String> {
        let deadline = Instant::now() + self.timeout;
        let mut last = String::new();
        while self.unanswered > 0 {
            let line = self.read_line(deadline)?;
            if let Some(rest) = line.strip_prefix("OK") {
                last = rest.trim().to_ascii_lowercase();
                self.unanswered -= 1;
            } else if !line.starts_with("IRQ") {
                return Err(bad_reply(&line));
            }
        }
        Ok(last)
    }

    fn post(&mut self, command: Arguments<'_>) -> Result<()> {
        if self.unanswered >= MOST_UNANSWERED {
            self.drain()?;
        }
        self.unanswered += 1;
        let sent = self.stream.get_mut().write_all(format!("{command}\n").as_bytes());
        sent.map_err(|cause| Error::io(Layer::Sim, "writing to the qtest peer", cause))
    }

    fn read_line(&mut self, deadline: Instant) -> Result<String> {
        let late = || {
            let message = format!("the qtest peer gave no reply in {:?}", self.timeout);
            Error::new(Layer::Sim, ErrorKind::Timeout, message)
                .advise("if it is only slow, raise peer-timeout=SECONDS")
        };
        let mut line = Vec::new();
        // Byte by byte, so that a peer that trickles cannot outlast the deadline.
        for byte in self.stream.by_ref().bytes().take(LONGEST_REPLY) {
            match byte.map_err(|cause| Error::io(Layer::Sim, "reading from the qtest peer", cause))
            {
                Err(error) if error.kind() == ErrorKind::Timeout => return Err(late()),
                Err(error) => return Err(error),
                Ok(_) if Instant::now() > deadline => return Err(late()),
                Ok(b'\n') => return Ok(String::from_utf8_lossy(&line).into_owned()),
                Ok(byte) => line.push(byte),
            }
        }
        if line.len() == LONGEST_REPLY {
            return Err(bad_reply(&String::from_utf8_lossy(&line)));
        }
        Err(Error::new(Layer::Sim, ErrorKind::Disconnected, "the qtest peer closed its socket"))
    }
}

fn bad_reply(line: &str) -> Error {
    let message = format!("the qtest peer replied \"{}\"", printable(line.trim()));
    Error::new(Layer::Sim, ErrorKind::Protocol, message)
        .advise("it must answer a read with OK 0xVALUE and a write with OK")
}

/// The widest aligned accesses that cover `lanes`: command suffix, first byte and data bits.
fn accesses(mut lanes: u32) -> impl Iterator<Item = (char, u64, u32)> {
    const ALL: [(char, u64, u32); 7] = [
        ('l', 0, 0xffff_ffff),
        ('w', 0, 0x0000_ffff),
        ('b', 0, 0x0000_00ff),
        ('b', 1, 0x0000_ff00),
        ('w', 2, 0xffff_0000),
        ('b', 2, 0x00ff_0000),
        ('b', 3, 0xff00_0000),
    ];
    ALL.into_iter().filter(move |&(_, _, mask)| {
        let wanted = lanes & mask == mask;
        if wanted {
            lanes &= !mask;
        }
        wanted
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partial_dwords_become_aligned_accesses() {
        let split = |lanes| accesses(lanes).map(|(width, at, _)| (width, at)).collect::<Vec<_>>();
        assert_eq!(split(!0), [('l', 0)]);
        assert_eq!(split(0xffff_ff00), [('b', 1), ('w', 2)]);
        assert_eq!(split(0x00ff_ff00), [('b', 1), ('b', 2)]);
        assert_eq!(split(0x00ff_ffff), [('w', 0), ('b', 2)]);
    }
}
