//! Card files: the built-in ones, and reading and checking a user's.

use std::collections::BTreeMap;
use std::fs;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::card_bars::{BarEntry, bars, invalid, size};
use super::config_space::{CORRECTABLE, EXPRESS_OFFSETS, UNCORRECTABLE};
use super::spec::{
    ERROR_REPORTING, Errors, ExtendedCapability, FunctionSpec, Position, RESIZABLE_BAR, Role,
    VENDOR_SPECIFIC,
};
use crate::text::{Size, parse_id_pair, printable};
use crate::{Error, Layer, Result};

pub(super) const BUILT_IN: [(&str, &str); 10] = [
    ("rx6700xt", include_str!("cards/rx6700xt.toml")),
    ("rx7900xtx", include_str!("cards/rx7900xtx.toml")),
    ("rx9060xt", include_str!("cards/rx9060xt.toml")),
    ("rx9070", include_str!("cards/rx9070.toml")),
    ("rtx3090", include_str!("cards/rtx3090.toml")),
    ("rtx5060ti", include_str!("cards/rtx5060ti.toml")),
    ("a750", include_str!("cards/a750.toml")),
    ("flex170", include_str!("cards/flex170.toml")),
    ("pm174x", include_str!("cards/pm174x.toml")),
    ("empty", include_str!("cards/empty.toml")),
];

const LARGEST_FILE: u64 = 1 << 20;
pub(super) const MOST_FUNCTIONS: usize = 1024;
/// There are 256 bus numbers, and the slot is the third.
const DEEPEST_PATH: usize = 254;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CardEntry {
    #[serde(default, rename = "name")]
    _name: String,
    #[serde(default)]
    function: Vec<Spanned<FunctionEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FunctionEntry {
    path: String,
    id: String,
    class: u32,
    #[serde(default)]
    bars: Vec<BarEntry>,
    #[serde(default)]
    revision: u8,
    subsystem: Option<String>,
    rom: Option<Value>,
    extended: Option<Vec<ExtendedCapability>>,
    express: Option<u16>,
    lanes: Option<u8>,
    #[serde(default)]
    errors: Errors,
    flr: Option<bool>,
    retry_ms: Option<u32>,
    #[serde(default)]
    cyclic_capabilities: bool,
    prefetchable_window: Option<u8>,
}

/// The functions of a built-in card or a `FILE.toml`, each after the bridge above it.
pub(super) fn load(card: &str) -> Result<Vec<FunctionSpec>> {
    let shown = printable(card);
    if let Some((_, text)) = BUILT_IN.iter().find(|(name, _)| name.eq_ignore_ascii_case(card)) {
        return parse(text);
    }
    if !card.to_ascii_lowercase().ends_with(".toml") {
        let names = BUILT_IN.map(|(name, _)| name).join(", ");
        return Err(invalid(format!("there is no simulated card called \"{shown}\"")).advise(
            format!("choose {names}, qemu-nvme, qemu-edu, qemu-net, qtest or a FILE.toml"),
        ));
    }
    let unreadable = |cause| Error::io(Layer::Sim, format!("reading card file {shown}"), cause);
    let metadata = fs::metadata(card).map_err(unreadable)?;
    if !metadata.is_file() || metadata.len() > LARGEST_FILE {
        let limit = Size(LARGEST_FILE);
        return Err(invalid(format!("card file {shown} is not a plain file of at most {limit}")));
    }
    let text = fs::read_to_string(card).map_err(unreadable)?;
    if text.trim_start_matches('\u{feff}').trim().is_empty() {
        return Err(invalid(format!("card file {shown} is empty"))
            .advise("list a [[function]] in it, or choose sim:empty for an empty slot"));
    }
    let functions = parse(&text).map_err(|error| error.context(format!("card file {shown}")))?;
    if functions.is_empty() {
        tracing::warn!("card file {shown} lists no [[function]], so the slot is empty");
    }
    Ok(functions)
}

pub(super) fn parse(text: &str) -> Result<Vec<FunctionSpec>> {
    let text = text.trim_start_matches('\u{feff}').to_ascii_lowercase();
    let line = |offset: usize| 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    let card: CardEntry = toml::from_str(&text).map_err(|error| {
        let line = line(error.span().map_or(0, |span| span.start));
        invalid(format!("line {line}: {}", printable(error.message())))
    })?;
    if card.function.len() > MOST_FUNCTIONS {
        return Err(invalid(format!("it has more than {MOST_FUNCTIONS} functions")));
    }
    let blame = |entry: &Spanned<FunctionEntry>, error: Error| {
        let path = printable(&entry.get_ref().path);
        error.context(format!("line {}: function \"{path}\"", line(entry.span().start)))
    };

    let mut by_path = BTreeMap::new();
    for entry in &card.function {
        let spec = function(entry.get_ref()).map_err(|error| blame(entry, error))?;
        if by_path.insert(spec.path.clone(), (spec, entry)).is_some() {
            return Err(blame(entry, invalid("an earlier function has the same path")));
        }
    }
    let mut placed = BTreeMap::new();
    for (path, (spec, entry)) in by_path {
        place(spec, path, &mut placed).map_err(|error| blame(entry, error))?;
    }
    Ok(placed.into_values().collect())
}

/// Adds a function after all whose paths sort before it, and settles the roles that follow.
fn place(
    mut spec: FunctionSpec,
    path: Vec<Position>,
    placed: &mut BTreeMap<Vec<Position>, FunctionSpec>,
) -> Result<()> {
    let (&position, above) = path.split_last().ok_or_else(|| invalid("the path is empty"))?;
    let on_link = if above.is_empty() {
        if position.device != 0 {
            return Err(invalid("the slot holds only device 00").advise("start the path with 00"));
        }
        true
    } else {
        let parent =
            placed.get_mut(above).filter(|parent| parent.is_bridge()).ok_or_else(|| {
                invalid("no bridge lies above it")
                    .advise("list a function of class 0x060400 at each shorter path")
            })?;
        if parent.role == Role::DownstreamPort && position.device != 0 {
            parent.role = Role::PciBridge;
        }
        parent.role == Role::DownstreamPort
    };
    if spec.is_bridge() && !on_link {
        spec.role = Role::DownstreamPort;
    }
    if position.function != 0 {
        let first = [above, &[Position { function: 0, ..position }]].concat();
        let first =
            placed.get_mut(&first).ok_or_else(|| invalid("its device has no function 0"))?;
        first.multi_function = true;
        spec.multi_function = true;
        // The functions of a device share its link, but each port of a switch has its own.
        if on_link {
            if spec.lanes.is_some_and(|lanes| Some(lanes) != first.lanes) {
                return Err(invalid("lanes belongs to function 0, whose link this one shares"));
            }
            spec.lanes = first.lanes;
        }
    }
    placed.insert(path, spec);
    Ok(())
}

fn function(entry: &FunctionEntry) -> Result<FunctionSpec> {
    let id = parse_id_pair(&entry.id)?;
    if matches!(id.0, 0 | 1 | 0xffff) {
        return Err(invalid(format!("vendor ID {:04x} is reserved", id.0)));
    }
    if entry.class > 0xff_ffff {
        return Err(invalid(format!("class {:#x} has more than six hex digits", entry.class)));
    }
    let is_bridge = entry.class >> 8 == 0x0604;
    let prefetchable_bits = match entry.prefetchable_window {
        None => 64,
        Some(bits @ (0 | 32 | 64)) if is_bridge => bits,
        Some(_) => return Err(invalid("prefetchable_window is for bridges, and is 0, 32 or 64")),
    };
    if is_bridge && entry.flr == Some(true) {
        return Err(invalid("a bridge cannot have a function-level reset"));
    }
    if entry.express.is_some_and(|at| at % 4 != 0 || !EXPRESS_OFFSETS.contains(&at)) {
        let (first, last) = EXPRESS_OFFSETS.into_inner();
        return Err(invalid(format!("express is a multiple of 4 from {first:#x} to {last:#x}")));
    }
    if entry.lanes.is_some_and(|lanes| !lanes.is_power_of_two() || lanes > 16) {
        return Err(invalid("lanes is 1, 2, 4, 8 or 16"));
    }
    let rom = entry.rom.as_ref().map(|value| size(value, 2 << 10, 16 << 20));
    let mut spec = FunctionSpec {
        path: path(&entry.path)?,
        id,
        subsystem: entry.subsystem.as_deref().map_or(Ok(id), parse_id_pair)?,
        class: entry.class,
        revision: entry.revision,
        role: if is_bridge { Role::UpstreamPort } else { Role::Endpoint },
        multi_function: false,
        bars: bars(&entry.bars, if is_bridge { 2 } else { 6 })?,
        rom_size: rom.transpose().map_err(|error| error.context("rom"))?,
        extended: Vec::new(),
        express: entry.express,
        lanes: entry.lanes,
        errors: entry.errors,
        flr: entry.flr.unwrap_or(!is_bridge),
        retry: entry.retry_ms.map(|ms| u64::from(ms) * 1_000_000),
        cyclic_capabilities: entry.cyclic_capabilities,
        prefetchable_bits,
    };
    spec.extended = extended(entry.extended.as_deref(), spec.resizable_bars().count())?;
    check_errors(&spec)?;
    Ok(spec)
}

fn check_errors(spec: &FunctionSpec) -> Result<()> {
    let Errors { correctable, uncorrectable, .. } = spec.errors;
    if correctable & !CORRECTABLE | uncorrectable & !UNCORRECTABLE != 0 {
        return Err(invalid(format!(
            "errors takes correctable bits of {CORRECTABLE:#x} and uncorrectable ones of \
             {UNCORRECTABLE:#x}"
        )));
    }
    let can_report = spec.extended.iter().any(|entry| entry.id == ERROR_REPORTING);
    if correctable | uncorrectable != 0 && !can_report {
        return Err(invalid("errors needs ID 0x01 in extended"));
    }
    Ok(())
}

fn path(text: &str) -> Result<Vec<Position>> {
    let position = |level: &str| {
        let (device, function) = level.trim().split_once('.')?;
        let device = u8::from_str_radix(device, 16).ok().filter(|&device| device < 32)?;
        let function = function.parse().ok().filter(|&function| function < 8)?;
        Some(Position { device, function })
    };
    let path: Vec<_> = text.split('/').map(position).collect::<Option<_>>().ok_or_else(|| {
        invalid("the path is malformed")
            .advise("write it like 00.0/01.0, with devices 00 to 1f and functions 0 to 7")
    })?;
    if path.len() > DEEPEST_PATH {
        return Err(invalid(format!("the path has more than {DEEPEST_PATH} levels")));
    }
    Ok(path)
}

fn extended(
    listed: Option<&[ExtendedCapability]>,
    resizable_bars: usize,
) -> Result<Vec<ExtendedCapability>> {
    let resizers = usize::from(resizable_bars > 0);
    let Some(listed) = listed else {
        let usual = [(0x100, ERROR_REPORTING), (0x200, RESIZABLE_BAR)];
        let usual = usual.map(|(offset, id)| ExtendedCapability { offset, id });
        return Ok(usual[..1 + resizers].to_vec());
    };
    if listed.first().is_some_and(|first| first.offset != 0x100) {
        return Err(invalid("the first extended capability must be at offset 0x100"));
    }
    if listed.iter().filter(|entry| entry.id == RESIZABLE_BAR).count() != resizers {
        return Err(invalid("extended must list ID 0x15 once if a BAR is resizable, else never"));
    }
    let mut in_address_order = listed.to_vec();
    in_address_order.sort_by_key(|entry| entry.offset);
    let mut free_from = 0x100;
    for entry in in_address_order {
        let start = usize::from(entry.offset);
        let length = match entry.id {
            ERROR_REPORTING => 0x2c,
            RESIZABLE_BAR => 4 + 8 * resizable_bars,
            VENDOR_SPECIFIC => 8,
            _ => 4,
        };
        if start % 4 != 0 || start < free_from || start + length > 0x1000 {
            return Err(invalid(format!(
                "the extended capability at {start:#x} is unaligned, overlaps another \
                 or lies outside 0x100 to 0xfff"
            )));
        }
        free_from = start + length;
    }
    Ok(listed.to_vec())
}
