//! Firmware files as the simulator reads them, independently of the flasher.

use std::io::Read;
use std::path::Path;

use ihex::Record;

use super::core::{BANK_SIZE, CODE_SIZE, ILLEGAL};
use crate::{Error, Layer, Result};

const MARKER: u8 = 0xA5;
/// Several times the largest image as Intel HEX. What is cut off at this length is refused.
const LONGEST_FILE: u64 = 2 << 20;
const UNBANKED_SIZE: usize = 2 * BANK_SIZE;

/// The program in the file at `path`.
pub(crate) fn load(path: &Path) -> Result<Vec<u8>> {
    let mut file = Vec::new();
    std::fs::File::open(path)
        .and_then(|opened| opened.take(LONGEST_FILE).read_to_end(&mut file))
        .map_err(|cause| Error::io(Layer::Sim, format!("reading {}", path.display()), cause))?;
    code_of(&file).map_err(|error| error.context(path.display()))
}

/// The program in a file: a wrapped image as it lies in flash, Intel HEX, or bare code.
pub(crate) fn code_of(file: &[u8]) -> Result<Vec<u8>> {
    let text = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file).trim_ascii_start();
    let code = if text.starts_with(b":") && text.is_ascii() {
        from_hex(&String::from_utf8_lossy(text))?
    } else {
        unwrap(file)?.unwrap_or(file).to_vec()
    };
    if code.is_empty() || code.len() > CODE_SIZE {
        return Err(invalid(format!("it has {} bytes of code, not 1 to {CODE_SIZE}", code.len())));
    }
    Ok(code)
}

/// Places a body in code RAM. One of over 64 KiB is the common area and two banks of equal length.
pub(crate) fn lay_out(body: &[u8]) -> Vec<u8> {
    let mut code = body.to_vec();
    if body.len() > UNBANKED_SIZE {
        let second_bank = code.split_off(BANK_SIZE + (body.len() - BANK_SIZE) / 2);
        code.resize(UNBANKED_SIZE, ILLEGAL);
        code.extend(second_bank);
    }
    code
}

/// The body, if the file starts with a length. Code cannot: it would start with a jump.
fn unwrap(file: &[u8]) -> Result<Option<&[u8]>> {
    let Some((length, rest)) = file.split_first_chunk() else { return Ok(None) };
    let length = u32::from_le_bytes(*length) as usize;
    let Some((body, [MARKER, sum, trailer @ ..])) = rest.split_at_checked(length) else {
        return Ok(None);
    };
    let sum_matches = *sum == body.iter().fold(0u8, |sum, byte| sum.wrapping_add(*byte));
    if sum_matches && trailer.starts_with(&crc32fast::hash(body).to_le_bytes()) {
        Ok(Some(body))
    } else {
        Err(invalid("its checksum or CRC is wrong"))
    }
}

fn from_hex(text: &str) -> Result<Vec<u8>> {
    let mut code = Vec::new();
    for (number, line) in (1..).zip(text.lines().map(str::trim)) {
        if line.is_empty() {
            continue;
        }
        match Record::from_record_string(line) {
            Ok(Record::Data { offset, value }) => {
                let range = usize::from(offset)..usize::from(offset) + value.len();
                if range.end > UNBANKED_SIZE {
                    return Err(invalid(format!("line {number} reaches beyond 64 KiB")));
                }
                code.resize(code.len().max(range.end), 0xFF);
                code[range].copy_from_slice(&value);
            }
            Ok(Record::EndOfFile) => return Ok(code),
            Ok(Record::ExtendedLinearAddress(1..) | Record::ExtendedSegmentAddress(1..)) => {
                return Err(invalid(format!("line {number} moves the base address from 0")));
            }
            Ok(_) => {}
            Err(cause) => return Err(invalid(format!("line {number}: {cause}"))),
        }
    }
    Err(invalid("its Intel HEX has no end record"))
}

fn invalid(reason: impl std::fmt::Display) -> Error {
    Error::invalid(Layer::Sim, format!("not a firmware image: {reason}"))
        .advise("give a wrapped image, a bare binary linked at 0, or Intel HEX")
}

#[cfg(test)]
mod tests {
    use super::*;

    const CODE: [u8; 5] = [0x02, 0x00, 0x03, 0x80, 0xFE];

    fn wrapped() -> Vec<u8> {
        [&[5, 0, 0, 0][..], &CODE, &[0xA5, 0x83], &crc32fast::hash(&CODE).to_le_bytes()].concat()
    }

    #[test]
    fn all_three_formats_give_the_same_code() {
        let hex = "\u{feff}:0200030080fe7d \r\n\r\n:03000000020003F8\r\n:00000001FF\r\n";
        for file in [&wrapped()[..], &CODE, hex.as_bytes()] {
            assert_eq!(code_of(file).unwrap(), CODE);
        }
    }

    #[test]
    fn damaged_files_are_refused() {
        let mut flipped = wrapped();
        flipped[6] ^= 1;
        let cut_hex = b":03000000020003F8\n";
        let bad_hex = b":03000000020003F9\n:00000001FF\n";
        for file in [&flipped[..], &wrapped()[..13], cut_hex, bad_hex, &[], &[2; CODE_SIZE + 1]] {
            assert!(code_of(file).unwrap_err().message().starts_with("not a firmware image"));
        }
    }

    #[test]
    fn a_long_body_is_split_into_two_banks() {
        let code = lay_out(&[vec![1; 0x8000], vec![2; 0x7F6B], vec![3; 0x7F6B]].concat());
        assert_eq!([code[0x7FFF], code[0xFF6A], code[0xFF6B], code[0x1_0000]], [1, 2, ILLEGAL, 3]);
    }
}
