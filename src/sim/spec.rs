//! What follows `sim:` in a selector.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use super::hazards::Severity;
use crate::text::{parse_duration, parse_number};
use crate::usb::Speed;
use crate::{Error, Layer, Result};

/// The `KEY=VALUE` pairs of a selector, with the keys in lower case.
pub(crate) type Keys = BTreeMap<String, String>;

const KEYS: &str = "fw, speed, flash, errors, burst, seed, cut, strict, hazards, build, silicon, \
                    link, lanes, gen, supply, monitor, driver, serial, early-data, early-stream, \
                    early-stream-after, rom-checks, \
                    restart, code-loads, warm-usb, and for the cards \
                    that take them disk, wire, msi-x, socket, ram, lockstep, peer-timeout and \
                    absent";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum FirmwareChoice {
    Field,
    Stock,
    Rom,
    Usbpci,
    Image(PathBuf),
}

/// The release of the field firmware.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Build {
    April,
    August,
}

impl Build {
    pub fn product(self) -> &'static str {
        match self {
            Self::April => "custom v0.1",
            Self::August => "custom ed4e39b7-CLEAN",
        }
    }
}

/// How link training goes once the firmware has done everything right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Training {
    Normal,
    Slow,
    Stuck,
}

/// The dock's 12 V supply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Supply {
    On,
    Off,
    /// Off, with its fault pin asserted.
    Fault,
    /// On while the chip drives the ATX pin high.
    Atx,
    /// On, but too weak for a card.
    Sag,
}

/// What becomes of upload data that the host offers before the SRAM engine is armed for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EarlyData {
    /// Nobody has tried it, so it is a violation.
    Unknown,
    Held,
    /// Its first sector is lost.
    Lost,
}

/// How long the cable stays bad after a random error.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Burst {
    /// Until so many more errors have struck, on average.
    Errors(u64),
    Time(Duration),
}

/// What becomes of a TLP stream's first packet, if the host offers it together with the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum EarlyStream {
    /// It waits for the firmware, as every later packet does on real docks.
    Held,
    /// A write's packet is acknowledged and thrown away, and a read gets an empty one.
    Dropped,
    /// A write's packet goes into the SRAM, and a read gets the last read's bytes.
    Misdirected,
}

/// What the ROM requires of an image's trailer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RomChecks {
    All,
    Marker,
    /// The sum and the CRC.
    Sums,
}

/// What becomes of USB when firmware starts it after a CPU restart as it does from cold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WarmUsb {
    /// The device stays off the bus.
    Stuck,
    /// SuperSpeed fails.
    Usb2,
    Fine,
}

/// One reading of each fact about the chip on which the sources disagree.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Readings {
    pub rom_checks: RomChecks,
    /// Whether every CPU restart goes through the ROM, and so loses code RAM.
    pub restart_reloads: bool,
    /// Whether CODE_WRITE redirects MOVX loads as well as stores.
    pub loads_follow_code_write: bool,
    pub warm_usb: WarmUsb,
}

/// The hardware around the firmware.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dock {
    /// The best that the host's port and the cable can do.
    pub speed: Speed,
    pub early_silicon: bool,
    pub training: Training,
    /// The most lanes that train.
    pub lanes: u8,
    /// The highest PCIe generation that trains.
    pub generation: u8,
    pub supply: Supply,
    pub has_monitor: bool,
    /// Whether the flash has a serial number in its one-time area, as a dock's has.
    pub has_serial: bool,
    pub early_data: EarlyData,
    pub early_stream: EarlyStream,
    /// How many such packets are held before `early_stream` applies.
    pub early_stream_after: u64,
    /// Whether 9302 has an event. Builds from before August ran on docks without serving it.
    pub raises_9302: bool,
    pub readings: Readings,
}

#[derive(Clone, Debug)]
pub(crate) struct Spec {
    pub card: String,
    pub firmware: FirmwareChoice,
    pub build: Build,
    pub dock: Dock,
    /// Whether a kernel driver takes the interface at each plug-in.
    pub kernel_driver: bool,
    pub flash: Option<PathBuf>,
    pub cut: Option<u64>,
    pub error_rate: f64,
    pub burst: Burst,
    pub seed: u64,
    pub strict: bool,
    pub hazards: Severity,
}

impl Spec {
    /// Reads `text`, and hands back the keys that are left for the card.
    pub fn parse(text: &str) -> Result<(Self, Keys)> {
        let (card, mut keys) = split(text)?;
        let keys_left = &mut keys;
        let builds = [("august", Build::August), ("april", Build::April)];
        let build = choose(keys_left, "build", &builds)?;
        let hazards =
            [("mild", Severity::Mild), ("on", Severity::Harsh), ("gap", Severity::NeedsGap)];
        let spec = Self {
            card,
            firmware: keys_left.remove("fw").map_or(Ok(FirmwareChoice::Field), firmware)?,
            build,
            dock: dock(keys_left, build)?,
            kernel_driver: choose(keys_left, "driver", &[("none", false), ("bound", true)])?,
            flash: keys_left.remove("flash").map(PathBuf::from),
            cut: number(keys_left, "cut")?,
            error_rate: keys_left.remove("errors").map_or(Ok(0.0), |rate| error_rate(&rate))?,
            burst: keys_left.remove("burst").map_or(Ok(Burst::Errors(0)), |value| burst(&value))?,
            seed: number(keys_left, "seed")?.unwrap_or(0),
            strict: choose(keys_left, "strict", &[("on", true), ("off", false)])?,
            hazards: choose(keys_left, "hazards", &hazards)?,
        };
        Ok((spec, keys))
    }

    /// The selector that names this dock. Two flash files are two docks.
    pub fn location(&self) -> String {
        let Some(flash) = &self.flash else { return format!("sim:{}", self.card) };
        let flash = flash.canonicalize().unwrap_or_else(|_| flash.clone());
        format!("sim:{},flash={}", self.card, flash.to_string_lossy().replace(',', ",,"))
    }
}

/// Fails if any key is left that nothing has taken.
pub(crate) fn refuse_unknown(keys: &Keys) -> Result<()> {
    keys.keys().next().map_or(Ok(()), |key| {
        Err(invalid(format!("the simulator has no key {key:?} for this card"))
            .advise(format!("the keys are {KEYS}")))
    })
}

fn split(text: &str) -> Result<(String, Keys)> {
    // A doubled comma is a plain one, as in QEMU's options. No path can hold the stand-in.
    let text = text.replace(",,", "\0");
    let mut parts = text.split(',').map(|part| part.trim().replace('\0', ","));
    let card = parts.next().unwrap_or_default();
    let is_file = card.contains(['.', '/', '\\']);
    let card = if is_file { card } else { card.to_lowercase() };
    let mut keys = Keys::new();
    for part in parts.filter(|part| !part.is_empty()) {
        let pair = part.split_once('=').filter(|(_, value)| !value.is_empty());
        let (key, value) = pair.ok_or_else(|| {
            invalid(format!("{part:?} is not KEY=VALUE"))
                .advise(format!("double any comma in a path; the keys are {KEYS}"))
        })?;
        let key = key.trim().to_lowercase();
        if keys.insert(key.clone(), value.trim().to_owned()).is_some() {
            return Err(invalid(format!("the key {key:?} is given twice")));
        }
    }
    Ok((card, keys))
}

fn dock(keys: &mut Keys, build: Build) -> Result<Dock> {
    let speeds = [("super+", Speed::SuperPlus), ("super", Speed::Super), ("high", Speed::High)];
    let links =
        [("normal", Training::Normal), ("slow", Training::Slow), ("stuck", Training::Stuck)];
    let supplies = [
        ("on", Supply::On),
        ("off", Supply::Off),
        ("fault", Supply::Fault),
        ("atx", Supply::Atx),
        ("sag", Supply::Sag),
    ];
    let early_data =
        [("unknown", EarlyData::Unknown), ("held", EarlyData::Held), ("lost", EarlyData::Lost)];
    let early_stream = [
        ("held", EarlyStream::Held),
        ("dropped", EarlyStream::Dropped),
        ("misdirected", EarlyStream::Misdirected),
    ];
    // The April build trains no link on late silicon, so it comes on early silicon by default.
    let mut silicon = [("late", false), ("early", true)];
    silicon.rotate_left((build == Build::April).into());
    Ok(Dock {
        speed: choose(keys, "speed", &speeds)?,
        early_silicon: choose(keys, "silicon", &silicon)?,
        training: choose(keys, "link", &links)?,
        lanes: choose(keys, "lanes", &[("4", 4), ("2", 2), ("1", 1)])?,
        generation: choose(keys, "gen", &[("3", 3), ("2", 2), ("1", 1)])?,
        supply: choose(keys, "supply", &supplies)?,
        has_monitor: choose(keys, "monitor", &[("on", true), ("off", false)])?,
        has_serial: choose(keys, "serial", &[("set", true), ("blank", false)])?,
        early_data: choose(keys, "early-data", &early_data)?,
        early_stream: choose(keys, "early-stream", &early_stream)?,
        early_stream_after: number(keys, "early-stream-after")?.unwrap_or(0),
        raises_9302: build == Build::August,
        readings: readings(keys)?,
    })
}

fn readings(keys: &mut Keys) -> Result<Readings> {
    let checks =
        [("all", RomChecks::All), ("marker", RomChecks::Marker), ("sums", RomChecks::Sums)];
    let warm = [("stuck", WarmUsb::Stuck), ("usb2", WarmUsb::Usb2), ("fine", WarmUsb::Fine)];
    Ok(Readings {
        rom_checks: choose(keys, "rom-checks", &checks)?,
        restart_reloads: choose(keys, "restart", &[("keeps", false), ("reloads", true)])?,
        loads_follow_code_write: choose(keys, "code-loads", &[("xdata", false), ("code", true)])?,
        warm_usb: choose(keys, "warm-usb", &warm)?,
    })
}

/// Takes `key`, whose value must be one of `choices`. The first is the default.
fn choose<T: Copy>(keys: &mut Keys, key: &str, choices: &[(&str, T)]) -> Result<T> {
    let Some(value) = keys.remove(key) else { return Ok(choices[0].1) };
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&value));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|&(name, _)| name).collect();
        invalid(format!("{key} cannot be {value:?}"))
            .advise(format!("choose from {}", names.join(", ")))
    })
}

fn number(keys: &mut Keys, key: &str) -> Result<Option<u64>> {
    keys.remove(key).map(|value| parse_number(&value).map_err(|e| e.context(key))).transpose()
}

fn firmware(value: String) -> Result<FirmwareChoice> {
    Ok(match value.to_lowercase().as_str() {
        "field" => FirmwareChoice::Field,
        "stock" => FirmwareChoice::Stock,
        "rom" => FirmwareChoice::Rom,
        "usbpci" => FirmwareChoice::Usbpci,
        _ if PathBuf::from(&value).is_file() => FirmwareChoice::Image(value.into()),
        _ => {
            return Err(invalid(format!("fw cannot be {value:?}, and there is no such file"))
                .advise("choose from field, stock, rom, usbpci, or name an image"));
        }
    })
}

fn error_rate(value: &str) -> Result<f64> {
    let (digits, scale) = value.strip_suffix('%').map_or((value, 1.0), |digits| (digits, 0.01));
    let rate = digits.trim().parse::<f64>().ok().map(|rate| rate * scale);
    rate.filter(|rate| (0.0..=1.0).contains(rate)).ok_or_else(|| {
        invalid(format!("errors cannot be {value:?}"))
            .advise("give the share of transfers that fail, from 0 to 1, like 0.001 or 0.1%")
    })
}

fn burst(value: &str) -> Result<Burst> {
    let errors = value.parse().map(Burst::Errors);
    let has_unit = value.ends_with(char::is_alphabetic);
    let time = parse_duration(value).ok().filter(|_| has_unit).map(Burst::Time);
    errors.ok().or(time).ok_or_else(|| {
        invalid(format!("burst cannot be {value:?}"))
            .advise("give a whole number of errors, like 3, or a time, like 20ms")
    })
}

fn invalid(message: String) -> Error {
    Error::invalid(Layer::Input, message)
}
