//! The BARs and sizes of a card file.

use serde::Deserialize;
use toml::Value;

use super::spec::{BarKind, BarSpec};
use crate::text::{Size, parse_number};
use crate::{Error, Layer, Result};

/// The largest size that the resizable BAR capability register can name.
const LARGEST_BAR: u64 = 128 << 40;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct BarEntry {
    index: u8,
    size: Value,
    kind: BarKind,
    resizable: Option<Vec<Value>>,
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::invalid(Layer::Sim, message)
}

pub(super) fn bars(entries: &[BarEntry], registers: u8) -> Result<Vec<BarSpec>> {
    let mut taken = 0u8;
    let mut checked = |entry: &BarEntry| {
        let wide = entry.kind.is_64_bit();
        if entry.index >= registers - u8::from(wide) {
            return Err(invalid(format!(
                "this function has indexes 0 to {}, and a 64-bit BAR takes two",
                registers - 1
            )));
        }
        let needed = if wide { 3 } else { 1 } << entry.index;
        if taken & needed != 0 {
            return Err(invalid(
                "it overlaps another BAR (a 64-bit one also takes the next index)",
            ));
        }
        taken |= needed;
        bar(entry)
    };
    let named = |entry: &BarEntry| {
        checked(entry).map_err(|error| error.context(format!("BAR {}", entry.index)))
    };
    entries.iter().map(named).collect()
}

fn bar(entry: &BarEntry) -> Result<BarSpec> {
    let (least, most) = match entry.kind {
        BarKind::Io => (4, 64 << 10),
        BarKind::Mem32 | BarKind::Mem32Pref => (16, 2 << 30),
        BarKind::Mem64 | BarKind::Mem64Pref => (16, LARGEST_BAR),
    };
    let power_on = size(&entry.size, least, most)?;
    let resizable = match entry.resizable.as_deref() {
        None => None,
        Some(_) if entry.kind == BarKind::Io => return Err(invalid("I/O BARs cannot be resized")),
        Some([smallest, largest]) => {
            let limit = |value| size(value, 1 << 20, most).map_err(|e| e.context("resizable"));
            Some(limit(smallest)?..=limit(largest)?)
        }
        Some(_) => return Err(invalid("resizable takes two sizes, the smallest and the largest")),
    };
    if resizable.as_ref().is_some_and(|sizes| !sizes.contains(&power_on)) {
        return Err(invalid(format!("size {} is outside its resizable range", Size(power_on)))
            .advise("give the smallest size first, then the largest"));
    }
    Ok(BarSpec { index: entry.index, kind: entry.kind, size: power_on, resizable })
}

pub(super) fn size(value: &Value, least: u64, most: u64) -> Result<u64> {
    let bytes = match value {
        Value::String(text) => parse_number(text)?,
        Value::Integer(bytes @ 0..) => bytes.unsigned_abs(),
        _ => return Err(invalid("that is not a size").advise("write it like \"16KiB\"")),
    };
    if !bytes.is_power_of_two() || !(least..=most).contains(&bytes) {
        let (bytes, least, most) = (Size(bytes), Size(least), Size(most));
        return Err(invalid(format!("size {bytes} is not a power of two from {least} to {most}")));
    }
    Ok(bytes)
}
