//! Intel HEX, as SDCC writes it.

use ihex::Record;

use super::image::damaged;
use super::layout::ERASED;
use crate::Result;

/// Code beyond this is banked, which a HEX file cannot express.
const CODE_SPACE: usize = 0x1_0000;

/// The text of `bytes`, if it looks like Intel HEX.
pub(super) fn as_text(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(bytes).ok()?.trim_start_matches('\u{feff}');
    (text.trim_start().starts_with(':') && !text.contains('\0')).then_some(text)
}

/// The code from address 0, with its gaps erased.
pub(super) fn decode(text: &str) -> Result<Vec<u8>> {
    let mut code: Vec<Option<u8>> = Vec::new();
    let (mut base, mut ended) = (0, false);
    for (line, number) in text.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty())
    {
        let fault = |what: String| damaged(format!("line {number} of the Intel HEX file: {what}"));
        if ended || !line.is_ascii() {
            let what = if ended { "it follows the end record" } else { "it is not a record" };
            return Err(fault(what.into()));
        }
        match Record::from_record_string(line).map_err(|cause| fault(cause.to_string()))? {
            Record::Data { offset, value } => {
                for (address, byte) in (base + u64::from(offset)..).zip(value) {
                    if address >= CODE_SPACE as u64 {
                        return Err(fault(format!("{address:#x} is outside the 64 KiB of code")));
                    }
                    code.resize(code.len().max(address as usize + 1), None);
                    if code[address as usize].replace(byte).is_some_and(|other| other != byte) {
                        return Err(fault(format!("{address:#x} already has another value")));
                    }
                }
            }
            Record::ExtendedSegmentAddress(segment) => base = u64::from(segment) << 4,
            Record::ExtendedLinearAddress(upper) => base = u64::from(upper) << 16,
            Record::StartSegmentAddress { .. } | Record::StartLinearAddress(_) => {}
            Record::EndOfFile => ended = true,
        }
    }
    if !ended {
        return Err(damaged("the Intel HEX file is truncated: it has no end record"));
    }
    if code.first().is_none_or(Option::is_none) {
        return Err(damaged("the Intel HEX file has no code at address 0, where the CPU starts"));
    }
    Ok(code.into_iter().map(|byte| byte.unwrap_or(ERASED)).collect())
}
