//! The text that pciutils writes with `lspci -x` and loads with `lspci -F`.

use std::io::{self, BufRead, Bytes};
use std::iter::Peekable;

use super::{Address, Snapshot};
use crate::{Error, Layer, Result};

const MAX_LINE: usize = 64 << 10;
const MAX_FUNCTIONS: usize = 16384;
/// The two IDs.
const SHORTEST_DUMP: usize = 4;

impl Snapshot {
    /// The `offset: bytes` lines of a dump. A line that starts with the address and a space
    /// must come before them.
    pub fn hex_lines(&self) -> String {
        let line = |(row, bytes): (usize, &[u8])| {
            let bytes: String = bytes.iter().map(|byte| format!(" {byte:02x}")).collect();
            format!("{:02x}:{bytes}\n", row * 16)
        };
        self.bytes.chunks(16).enumerate().map(line).collect()
    }
}

/// Reads a dump in the format of pciutils, and returns its functions in address order. One that
/// was dumped twice comes twice. An address without a domain is in domain 0.
///
/// Whatever surrounds the dump is skipped: decoded text, prose, indentation, a mail's quote marks
/// and a terminal's colours. So is a function that lacks its first line or its first bytes, with
/// a warning in the log. A dump may have 16,384 functions and lines of 64 KiB.
pub fn read_dump(text: impl BufRead) -> Result<Vec<Snapshot>> {
    let mut reader = Reader::default();
    let mut bytes = text.bytes().peekable();
    for number in 1u64.. {
        if bytes.peek().is_none() {
            break;
        }
        let raw = next_line(&mut bytes)
            .map_err(|error| Error::io(Layer::Input, "reading the dump", error))?;
        if raw.len() == MAX_LINE {
            return Err(malformed(format!("line {number} is 64 KiB or longer")));
        }
        reader.read(number, &without_escapes(&String::from_utf8_lossy(&raw)));
        if reader.functions.len() > MAX_FUNCTIONS {
            return Err(malformed(format!("there are more than {MAX_FUNCTIONS} functions")));
        }
    }
    reader.finish()
}

/// Up to [`MAX_LINE`] bytes of a line that ends in LF, CR LF or CR.
fn next_line(bytes: &mut Peekable<Bytes<impl BufRead>>) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    while line.len() < MAX_LINE {
        match bytes.next().transpose()? {
            None | Some(b'\n') => break,
            Some(b'\r') => {
                bytes.next_if(|byte| matches!(byte, Ok(b'\n')));
                break;
            }
            Some(byte) => line.push(byte),
        }
    }
    Ok(line)
}

/// Removes a terminal's sequences for colour and character set.
fn without_escapes(line: &str) -> String {
    let mut parts = line.split('\x1b');
    let first = parts.next().unwrap_or_default();
    let texts = parts.map(|part| {
        let sequence = part.strip_prefix('[').unwrap_or(part);
        sequence.split_once(|c| ('@'..='~').contains(&c)).map_or("", |(_, text)| text)
    });
    [first].into_iter().chain(texts).collect()
}

#[derive(Default)]
struct Reader {
    functions: Vec<Snapshot>,
    /// The indentation of the last function's address, while more of its bytes may follow.
    open: Option<usize>,
    /// An address that no bytes have followed yet, and its indentation.
    title: Option<(Address, usize)>,
    after_blank: bool,
    /// The first place where bytes were skipped or missing.
    loss: Option<String>,
}

impl Reader {
    fn read(&mut self, number: u64, line: &str) {
        let is_margin = |c: char| c.is_whitespace() || matches!(c, '>' | '`' | '\u{feff}');
        let text = line.trim_start_matches(is_margin);
        let indent = line[..line.len() - text.len()].chars().filter(|c| c.is_whitespace()).count();
        let mut words = text.split(is_margin).filter(|word| !word.is_empty());
        let Some(first) = words.next() else {
            self.after_blank = true;
            return;
        };
        if let Ok(address) = first.parse::<Address>() {
            // A remark under an address does not take its place, even if it starts with one.
            if self.after_blank || self.title.is_none_or(|(_, above)| indent <= above) {
                self.title =
                    Some((Address { domain: address.domain.or(Some(0)), ..address }, indent));
            }
            self.open = self.open.filter(|&above| indent > above);
            self.after_blank = false;
            return;
        }
        let digits = first.strip_suffix(':').filter(|digits| digits.len() >= 2);
        let Some(offset) = digits.and_then(|digits| u16::from_str_radix(digits, 16).ok()) else {
            return;
        };
        let byte = |word: &str| hex::decode(word).ok().filter(|bytes| bytes.len() == 1);
        let row: Vec<u8> = words.map_while(byte).flatten().collect();
        if !row.is_empty() {
            if let Err(problem) = self.add(offset.into(), row) {
                self.loss.get_or_insert_with(|| format!("line {number}: {problem}"));
            }
            self.after_blank = false;
        }
    }

    fn add(&mut self, offset: usize, row: Vec<u8>) -> Result<(), String> {
        if let Some((address, indent)) = self.title.take_if(|_| offset == 0) {
            self.functions.push(Snapshot::new(address, row));
            self.open = Some(indent);
            return Ok(());
        }
        let bytes = self.functions.last_mut().map(|function| &mut function.bytes);
        let follows = |end| offset == end || offset > end && !self.after_blank;
        let Some(bytes) = bytes.filter(|bytes| self.open.is_some() && follows(bytes.len())) else {
            self.open = None;
            return Err("bytes that lack the start of their function are skipped".into());
        };
        if offset + row.len() > 0x1000 {
            return Err(format!("bytes at {offset:#x} lie beyond config space"));
        }
        let end = bytes.len();
        bytes.resize(offset, 0xff);
        bytes.extend(row);
        self.title = None;
        match end < offset {
            true => {
                Err(format!("the bytes from {end:#x} to {offset:#x} are missing, and show as ff"))
            }
            false => Ok(()),
        }
    }

    fn finish(mut self) -> Result<Vec<Snapshot>> {
        let is_usable = |function: &Snapshot| function.bytes.len() >= SHORTEST_DUMP;
        let cut =
            self.functions.iter().find(|function| !is_usable(function)).map(Snapshot::address);
        self.functions.retain(is_usable);
        let is_new = |at: &Address| self.functions.iter().all(|function| function.address() != *at);
        let bare = cut.or(self.title.map(|(at, _)| at).filter(is_new));
        let mut problems =
            self.loss.into_iter().chain(bare.map(|at| format!("{at} has no hex lines")));
        if self.functions.is_empty() {
            let unmarked = || "no line starts with a PCI address".into();
            return Err(malformed(problems.next().unwrap_or_else(unmarked)));
        }
        problems.for_each(|problem| tracing::warn!("dump: {problem}"));
        self.functions.sort_by_key(Snapshot::address);
        Ok(self.functions)
    }
}

fn malformed(message: String) -> Error {
    Error::invalid(Layer::Input, message).advise("give it the output of `lspci -xxx` or `-xxxx`")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const ROW: &str = "00: 02 10 4c 74 06 00 10 00 c8 00 00 03 00 00 80 00";

    #[test]
    fn a_dump_reads_the_same_however_it_was_saved() {
        let clean = read_dump(format!("0a:00.0 GPU\n{ROW}\n").as_bytes()).unwrap();
        assert_eq!((clean[0].vendor(), clean[0].device()), (0x1002, 0x744c));
        let upper = ROW.to_uppercase();
        for text in [
            format!("\u{feff}0000:0A:00.0 GPU\r\n\tFlags: fast\r\n\r\n{upper} \r\n"),
            format!("{}0a:00.0 GPU\r{ROW}\r", "\tFlags: fast\r".repeat(10_000)),
            format!("\x1b[1;32m0a:00.0\x1b(B\x1b[m GPU\n\x1b[01;31m\x1b[K{ROW}\x1b[m"),
            format!("```0a:00.0 GPU\n  0b:00.0 is its twin\n{}```", ROW.replace(' ', "\u{a0}")),
            format!("0a:00.0 GPU\n\n{ROW}\n\nCc: ad be\n{ROW}\n10: 00"),
            format!("0a:00.0 GPU\n{ROW} 0\n0b:00.0 cut\n10: 00 00 00 00"),
            format!("$ lspci -x\n    0a:00.0\n    {ROW}"),
        ] {
            assert_eq!(read_dump(text.as_bytes()).unwrap(), clean, "{text}");
        }
    }

    #[test]
    fn a_broken_dump_is_refused_with_its_line() {
        for (text, problem) in [
            (String::new(), "no line starts"),
            (format!("\r\n\r{ROW}"), "line 3: bytes that lack the start"),
            ("00:00.0 x\n".into(), "no hex lines"),
            ("00:00.0 x\n00: 0g\n".into(), "no hex lines"),
            ("00:00.0 x\n00: 00\nfff: 00 00\n".into(), "beyond config space"),
            (format!("00:00.0 x\n{ROW}\n").repeat(MAX_FUNCTIONS + 1), "16384 functions"),
            ("x".repeat(1 << 17), "64 KiB"),
        ] {
            let error = read_dump(text.as_bytes()).unwrap_err();
            assert!(error.message().contains(problem), "{error}");
        }
    }

    proptest! {
        #![proptest_config(crate::pci::plan::tests::seeded(32))]

        #[test]
        fn any_bytes_survive_a_round_trip_and_decode(
            mut bytes in prop::collection::vec(any::<u8>(), 16..=4096),
        ) {
            bytes[0x0e] &= 0x81;
            let snapshot = Snapshot::new("0001:02:03.4".parse().unwrap(), bytes);
            let text = format!("{} x\n{}", snapshot.address(), snapshot.hex_lines());
            prop_assert_eq!(&read_dump(text.as_bytes()).unwrap()[0], &snapshot);
            snapshot.describe().unwrap();
            crate::pci::ErrorLog::read(|offset| Ok(snapshot.dword(offset))).unwrap();
            prop_assert!(snapshot.bars().len() <= 6 && snapshot.capabilities().len() < 1024);
        }
    }
}
