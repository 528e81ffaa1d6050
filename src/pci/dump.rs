//! The text that pciutils writes with `lspci -x` and loads with `lspci -F`.

use std::collections::BTreeMap;
use std::io::{self, BufRead, Bytes};
use std::iter::Peekable;

use super::{Address, Snapshot};
use crate::{Error, Layer, Result};

const MAX_LINE: usize = 64 << 10;
const MAX_FUNCTIONS: usize = 16384;
/// Up to the header type, without which nothing can be decoded.
const SHORTEST_DUMP: usize = 16;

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

/// Reads a dump in the format of pciutils, and returns its functions in address order.
///
/// Decoded text between the hex lines is skipped. An address without a domain is in domain 0.
/// A dump may have 16,384 functions and lines of 64 KiB.
pub fn read_dump(text: impl BufRead) -> Result<Vec<Snapshot>> {
    let mut functions = BTreeMap::new();
    let mut current = None;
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
        let line = String::from_utf8_lossy(&raw);
        read_line(line.trim_start_matches('\u{feff}'), &mut functions, &mut current)
            .map_err(|problem| malformed(format!("line {number}: {problem}")))?;
    }
    if functions.is_empty() {
        return Err(malformed("no line starts with a PCI address".into()));
    }
    let snapshot = |(address, bytes): (Address, Vec<u8>)| match bytes.len() {
        ..SHORTEST_DUMP => Err(malformed(format!("{address} has no hex lines"))),
        _ => Ok(Snapshot::new(address, bytes)),
    };
    functions.into_iter().map(snapshot).collect()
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

fn read_line(
    line: &str,
    functions: &mut BTreeMap<Address, Vec<u8>>,
    current: &mut Option<Address>,
) -> Result<(), String> {
    let mut words = line.split_whitespace();
    let Some(first) = words.next() else { return Ok(()) };
    if let Ok(address) = first.parse::<Address>() {
        let address = Address { domain: address.domain.or(Some(0)), ..address };
        if functions.len() == MAX_FUNCTIONS {
            return Err(format!("there are more than {MAX_FUNCTIONS} functions"));
        }
        if functions.insert(address, Vec::new()).is_some() {
            return Err(format!("{address} appears for the second time"));
        }
        *current = Some(address);
        return Ok(());
    }
    let offset = first.strip_suffix(':').filter(|digits| digits.len() >= 2);
    let Some(offset) = offset.and_then(|digits| u32::from_str_radix(digits, 16).ok()) else {
        return Ok(());
    };
    let byte = |word: &str| hex::decode(word).ok().filter(|bytes| bytes.len() == 1).map(|b| b[0]);
    let row = match words.map(byte).collect::<Option<Vec<u8>>>() {
        Some(row) => row,
        // Decoded text is indented, and some of its labels look like offsets.
        None if line.starts_with(char::is_whitespace) => return Ok(()),
        None => return Err("expected bytes of two hex digits each".into()),
    };
    let bytes = current.and_then(|address| functions.get_mut(&address));
    let bytes = bytes.ok_or("bytes come before any PCI address")?;
    let start = offset as usize;
    if start.saturating_add(row.len()) > 0x1000 {
        return Err(format!("bytes at {offset:#x} lie beyond config space"));
    }
    if start < bytes.len() {
        return Err(format!("offset {offset:#x} comes again, with no readable address before it"));
    }
    bytes.resize(start, 0xff);
    bytes.extend(row);
    Ok(())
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
            format!("$ lspci -x\n    0a:00.0\n    {ROW}"),
        ] {
            assert_eq!(read_dump(text.as_bytes()).unwrap(), clean, "{text}");
        }
    }

    #[test]
    fn a_broken_dump_is_refused_with_its_line() {
        for (text, problem) in [
            (String::new(), "no line starts"),
            (ROW.into(), "line 1: bytes come before"),
            ("00:00.0 x\n".into(), "no hex lines"),
            ("00:00.0 x\n00: 0g\n".into(), "line 2: expected bytes"),
            ("00:00.0 x\r\n\r00: 0g".into(), "line 3: expected bytes"),
            ("00:00.0 x\nfff: 00 00\n".into(), "beyond config space"),
            (format!("00:00.0 x\n{ROW}\n00:00.0 x\n"), "line 3: 0000:00:00.0 appears"),
            (format!("00:00.0 x\n{ROW}\n>01:00.0 x\n{ROW}"), "line 4: offset 0x0 comes again"),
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
            prop_assert!(snapshot.bars().len() <= 6 && snapshot.capabilities().len() < 1024);
        }
    }
}
