//! Reading the operands of `usbpci config`, which follow setpci's.

use std::path::PathBuf;

use usbpci::pci::Register;

use super::access::{self, WriteArgs};
use crate::context::number;

#[derive(Clone)]
pub enum Place {
    Offset(u64),
    Named(Register),
}

pub fn place(text: &str) -> Result<Place, String> {
    let digits = text.trim();
    // 3c as hexadecimal, beside 10 as decimal, would be a trap, and so would 3b as three bytes.
    if digits.chars().all(|c| c.is_ascii_hexdigit()) && !digits.chars().all(|c| c.is_ascii_digit())
    {
        return Err("write a hexadecimal offset like 0x3c, or with its width, like 3c.b".into());
    }
    let named = |_| text.parse().map(Place::Named).map_err(|error| error.to_string());
    number(text).map(Place::Offset).or_else(named)
}

/// A plain number here is a length, which [`reads`] takes from the [`Place::Offset`].
pub fn length_or_place(text: &str) -> Result<Place, String> {
    number(text).map(Place::Offset).or_else(|_| place(text))
}

/// What `config read` is to read, each with its length if one was given.
pub fn reads(first: Place, rest: Vec<Place>) -> Result<Vec<(Place, Option<u64>)>, String> {
    match rest[..] {
        [Place::Offset(length)] => Ok(vec![(first, Some(length))]),
        _ if rest.iter().any(|place| matches!(place, Place::Offset(_))) => {
            Err("a LENGTH goes with one register; write several like 4.w 6.w".into())
        }
        _ => Ok([first].into_iter().chain(rest).map(|place| (place, None)).collect()),
    }
}

/// What `config write` is to do.
pub enum Writes {
    Bytes(WriteArgs),
    Registers(Vec<Assignment>),
}

pub struct Assignment {
    pub register: Register,
    /// Each value with its mask, for that register and those that follow it.
    pub values: Vec<(u32, u32)>,
}

pub fn writes(
    first: &str,
    rest: &[String],
    width: Option<u64>,
    input: Option<PathBuf>,
) -> Result<Writes, String> {
    if first.contains('=') && input.is_none() {
        let operands = [first].into_iter().chain(rest.iter().map(String::as_str));
        return operands
            .map(|text| equation(text, width))
            .collect::<Result<_, _>>()
            .map(Writes::Registers);
    }
    let bytes = |offset, value, input| Ok(Writes::Bytes(WriteArgs { offset, value, width, input }));
    match (place(first)?, rest) {
        (Place::Offset(offset), []) if input.is_some() => bytes(offset, None, input),
        (Place::Named(_), []) if input.is_some() => Err("a file needs a plain offset".into()),
        (_, []) => Err("give a VALUE, or a file with --input".into()),
        (Place::Offset(offset), [value]) if !value.contains([':', ',']) => {
            bytes(offset, Some(number(value)?), None)
        }
        // `0x10 1,000` is no more likely to be two values than one.
        (Place::Offset(_), [value]) if value.contains(',') => {
            Err("several values need a register with its width, like 3c.b=10,0".into())
        }
        (place, [values]) => Ok(Writes::Registers(vec![assignment(place, values, width)?])),
        _ => Err("write several registers as REGISTER=VALUE REGISTER=VALUE".into()),
    }
}

/// Reads `REGISTER=VALUES`.
fn equation(text: &str, width: Option<u64>) -> Result<Assignment, String> {
    let (name, values) =
        text.split_once('=').ok_or_else(|| format!("{text:?} is not REGISTER=VALUE"))?;
    match place(name)? {
        Place::Offset(_) => Err(format!("{name} needs a width: .b, .w or .l")),
        named => assignment(named, values, width),
    }
}

/// `values` is `VALUE[:MASK]`, or several with commas between.
fn assignment(place: Place, values: &str, width: Option<u64>) -> Result<Assignment, String> {
    let (register, digits): (_, fn(&str) -> _) = match place {
        Place::Offset(offset) => {
            (Register::at(offset.try_into().unwrap_or(u16::MAX), width.unwrap_or(4) as u8), number)
        }
        Place::Named(register) => {
            let width = width.map_or(register.width(), |width| width as u8);
            (register.with_width(width), hexadecimal)
        }
    };
    let register = register.map_err(|error| error.to_string())?;
    let bits = 8 * u32::from(register.width());
    let value = |text| {
        let (value, mask) = access::masked(text, digits)?;
        let given = [Some(value), mask.filter(|&mask| mask != u32::MAX)];
        match given.into_iter().flatten().find(|number| u64::from(*number) >> bits != 0) {
            Some(wide) => Err(format!(
                "{wide:#x} does not fit in the {bits} bits of {register}; name a wider register"
            )),
            None => Ok((value, mask.unwrap_or(u32::MAX))),
        }
    };
    Ok(Assignment { values: values.split(',').map(value).collect::<Result<_, _>>()?, register })
}

fn hexadecimal(text: &str) -> Result<u32, String> {
    let digits = text.trim().to_ascii_lowercase();
    u32::from_str_radix(digits.strip_prefix("0x").unwrap_or(&digits), 16)
        .map_err(|_| format!("{text:?} is not a hexadecimal value of up to 32 bits"))
}
