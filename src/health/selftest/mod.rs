//! Does a real dock behave as the driver assumes?
//!
//! A check is a function of the [`Rig`] and a line in [`CHECKS`]. It returns what it saw, fails
//! with any error, or gives [`rig::skip`] its reason. It puts back what it changes, and asks
//! [`Rig::require`] before it writes to the card's memory or resets anything.

mod card_memory;
mod chip;
mod lists;
mod nvme;
mod pages;
mod report;
mod resets;
mod rig;
mod splitter;
mod sram;
mod tlps;

use std::ops::ControlFlow;

use crate::{Error, ErrorKind, Layer, Target};
pub use report::{Check, Outcome, SelftestReport};
pub use rig::Permission;
use rig::{Rig, Skipped};

/// A name, the assumption, and the function that checks it.
type Entry = (&'static str, &'static str, fn(&Rig) -> anyhow::Result<String>);

/// In order of need: each check relies only on those above it.
#[rustfmt::skip]
const CHECKS: &[Entry] = &[
    ("xdata-write", "a byte written to the chip's memory is there at once", chip::write),
    ("xdata-read", "long reads of the chip's memory are whole and in order", chip::read),
    ("switch-bank", "bank 1 shows the chip's PCIe ports", chip::switch_bank),
    ("supply", "the power monitor answers and shows no fault", chip::supply),
    ("second-reader", "the link can be watched beside the bridge's owner", chip::second_reader),
    ("link", "the link comes up and stays up", chip::link),
    ("type-0", "the chip's upstream port answers type 0 requests on bus 0", tlps::type_0),
    ("type-1", "type 1 requests reach every function behind it", tlps::type_1),
    ("link-status", "bank 1 and config space agree about the link", tlps::link_status),
    ("read-lanes", "a partial read returns its bytes in their lanes", tlps::read_lanes),
    ("absent-device", "an absent device fails, and the engine carries on", tlps::absent_device),
    ("request-gap", "no request is lost at the chosen gap", tlps::request_gap),
    ("short-header", "3DW memory reads work below 4 GiB", tlps::short_header),
    ("long-header", "4DW memory reads work above 4 GiB", tlps::long_header),
    ("read-stream", "a read stream returns what single reads do", tlps::read_stream),
    ("single-write", "a read does not overtake a posted write", card_memory::single_write),
    ("byte-enables", "a partial write changes only its own bytes", card_memory::byte_enables),
    ("write-stream", "streams are exact around packet sizes and address carries", card_memory::streams),
    ("stream-gap", "the next request does not cut off a write stream", card_memory::stream_gap),
    ("front-page", "an upload to slot 0 shows at XDATA F000", sram::front_page),
    ("idle-flag", "an upload has arrived once the engine is idle", sram::idle_flag),
    ("re-arm", "an upload that follows another keeps its start", sram::re_arm),
    ("split-upload", "one arming takes two transfers, and shows the first before the second", sram::split_upload),
    ("neighbours", "an upload touches only its own sectors", sram::neighbours),
    ("polled-pages", "the fence and completion pages are plain memory", sram::polled_pages),
    ("engine-page", "arming the engine writes only below the fence page", sram::engine_page),
    ("lists", "command lists and their replies are exact around packet sizes", lists::packets),
    ("self-rearm", "an upload that is queued before the engine is armed arrives whole", lists::self_rearm),
    ("dma", "a card reads the SRAM, and its completion releases a download", nvme::identify),
    ("dma-slots", "a download of many slots is exact", nvme::long_download),
    ("interrupts", "a card's MSI-X message shows in the chip's memory, each time", nvme::interrupts),
    ("abandoned-download", "SET_CONFIGURATION frees an armed engine", resets::abandoned_download),
    ("power-cycle", "the card comes back the same after its power is cycled", resets::power_cycle),
];

/// What [`selftest`] may do. Start from `SelftestOptions::default()`, which only reads the card.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SelftestOptions {
    /// Also run the checks that need these.
    pub allow: Vec<Permission>,
    /// A BAR that is plain memory, for the checks that write; by default an AMD GPU's video memory.
    pub scratch_bar: Option<u8>,
    /// The names of the checks to run. If empty, all run.
    pub only: Vec<String>,
}

impl SelftestOptions {
    /// The names that [`only`](Self::only) takes, in the order in which the checks run.
    pub fn check_names() -> impl Iterator<Item = &'static str> {
        CHECKS.iter().map(|check| check.0)
    }
}

/// Checks that a dock behaves as the driver assumes. Set [`Target::capture`] to record it.
///
/// `on_check` sees each result as it comes. Once it breaks, the remaining checks are skipped.
/// A check that fails is in the report; an error means that none could run.
pub fn selftest(
    target: &Target,
    options: &SelftestOptions,
    mut on_check: impl FnMut(&Check) -> ControlFlow<()>,
) -> crate::Result<SelftestReport> {
    let names = Vec::from_iter(SelftestOptions::check_names());
    let is_same = |wanted: &str, name: &str| wanted.trim().eq_ignore_ascii_case(name);
    if let Some(unknown) = options.only.iter().find(|it| !names.iter().any(|n| is_same(it, n))) {
        return Err(Error::invalid(Layer::Input, format!("there is no check {unknown:?}"))
            .advise(format!("the checks are {}", names.join(", "))));
    }
    let is_chosen =
        |name| options.only.is_empty() || options.only.iter().any(|it| is_same(it, name));
    let rig = Rig::open(target, options.allow.clone(), options.scratch_bar)?;

    let (mut checks, mut halted) = (Vec::new(), None);
    for &(name, assumption, run) in CHECKS.iter().filter(|check| is_chosen(check.0)) {
        let (result, detail) = match halted.map_or_else(|| run(&rig), rig::skip) {
            Ok(seen) => (Outcome::Passed, seen),
            Err(error) if error.is::<Skipped>() => (Outcome::Skipped, error.to_string()),
            Err(error) => match error.downcast_ref::<Error>().map(|e| (e.kind(), e)) {
                Some((ErrorKind::Unsupported, cause)) => (Outcome::Skipped, cause.message().into()),
                Some((ErrorKind::Disconnected, _)) => {
                    halted = Some("the bridge has gone");
                    (Outcome::Failed, format!("{error:#}"))
                }
                _ => (Outcome::Failed, format!("{error:#}")),
            },
        };
        let check = Check { name, assumption, result, detail };
        halted = halted.or(on_check(&check).is_break().then_some("interrupted"));
        checks.push(check);
    }
    Ok(SelftestReport::new(target, &rig.bridge, checks, halted.is_none()))
}
