//! Planning a write. Everything is decided here, and every refusal is made, before the first erase.
//!
//! ```text
//!  0        0x100                              0x2_0000
//!  | config | length, code, marker, checksums  | beyond the image area: only a restore writes here
//!  |<- sector 0, 4 KiB ->|
//! ```
//!
//! The configuration blocks hold the board's identity, and share a sector with the image. So a plan
//! is the whole flash as it should end, its *target*, and is made in these steps:
//!
//! 1. Choose the configuration (`config_choice.rs`) and the image (`goal.rs`).
//! 2. Lay both over the present contents, which gives the target.
//! 3. List the sectors that differ, in an order that is safe at every power cut (`sectors.rs`). The
//!    ROM and stock firmware cannot write single sectors, so they get all or nothing.
//! 4. Choose a file for the backup, and gather the warnings.

use std::path::{Path, PathBuf};

use super::config_choice::choose_config;
use super::goal::Goal;
use super::layout::{ERASED, IMAGE_END, IMAGE_START, SECTOR, used_length};
use super::lookup::Evidence;
use super::ram::hook;
use super::store::{Record, Store, holds};
use super::{
    Assurance, Backup, Config, ConfigSource, Image, Job, Options, Route, Warning, sectors,
};
use crate::Result;

/// The length of stock firmware's code. It is the only length over 64 KiB that the ROM is known to
/// load.
const STOCK_BODY: usize = 98_006;

/// What a write will do. Making one changes nothing, on the dock or on the disk.
#[derive(Debug)]
pub struct Plan {
    pub(super) image: Image,
    pub(super) config: Option<Config>,
    config_source: ConfigSource,
    /// Whether the dock gave its configuration blocks when it was asked.
    pub(super) gave_config: bool,
    assurance: Assurance,
    is_trial: bool,
    /// Whether the dock is seen to have booted the image in its flash.
    pub(super) has_booted: bool,
    warnings: Vec<Warning>,
    pub(super) current: Option<Backup>,
    backup: Option<PathBuf>,
    /// What the flash should hold in the end, from address 0.
    pub(super) target: Vec<u8>,
    /// For the ROM and stock firmware, which do their own erasing: how much of `target` they are
    /// sent.
    pub(super) end: usize,
    /// The addresses of the sectors to write, in order.
    pub(super) sectors: Vec<usize>,
    /// The address of the chunk that is programmed last, and so makes the image valid.
    pub(super) seal: usize,
    pub(super) store: Store,
    /// The records of the broken-off writes that this one completes.
    pub(super) resumes: Vec<Record>,
    pub(super) leave_unprotected: bool,
    /// Whether the caller named a backup file that will hold the configuration.
    pub(super) has_named_backup: bool,
    pub(super) location: String,
    pub(super) route: Route,
}

impl Plan {
    /// The image that the flash will hold.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// What the flash holds now, unless the ROM is running.
    pub fn current(&self) -> Option<&Backup> {
        self.current.as_ref()
    }

    /// Where the present contents will be saved, if they can be read and are worth saving.
    pub fn backup(&self) -> Option<&Path> {
        self.backup.as_deref()
    }

    /// Where the configuration comes from.
    pub fn config_source(&self) -> &ConfigSource {
        &self.config_source
    }

    /// Why the image may be written.
    pub fn assurance(&self) -> Assurance {
        self.assurance
    }

    /// Whether the image is only the [`Trial`](super::Trial) of the one that was asked for.
    pub fn is_trial(&self) -> bool {
        self.is_trial
    }

    /// How many 4 KiB sectors will be written; none if the flash is right already.
    pub fn sectors(&self) -> usize {
        self.sectors.len()
    }

    /// What to tell the user before going on.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    pub(super) fn new(
        job: Job,
        options: &Options,
        route: Route,
        current: Option<Backup>,
        evidence: &Evidence,
        store: Store,
    ) -> Result<Self> {
        let (config, config_source) = choose_config(job, options, route, evidence)?;
        let Goal { image, assurance, is_trial } =
            Goal::of(job, options, current.as_ref(), evidence)?;
        let mut target = lay_out(job, &image, current.as_ref());
        if let Some(config) = &config {
            target[..IMAGE_START].copy_from_slice(config.bytes());
        }
        let present = current.as_ref().map(|current| &current.bytes()[..target.len()]);
        let used = |flash: &[u8]| used_length(&flash[..IMAGE_END]);
        // A restore also covers what follows the image, in the backup or in the flash.
        let end = match job {
            Job::Restore(_) => used(&target).max(present.map_or(0, used)),
            _ => 0,
        };
        let end = end.max(IMAGE_START + image.bytes().len());
        let marker = IMAGE_START + image.marker_offset();
        let (sectors, seal) = match present.map(|present| sectors::order(present, &target, marker))
        {
            Some(order) if route == Route::Registers || order.0.is_empty() => order,
            _ => ((0..end).step_by(SECTOR).collect(), IMAGE_START),
        };
        let in_flash = current.as_ref().and_then(|current| current.image().ok());
        let mut plan = Self {
            assurance,
            is_trial,
            has_booted: in_flash.is_some_and(|image| evidence.has_booted(&image, route)),
            resumes: evidence.unfinished().cloned().collect(),
            leave_unprotected: options.leave_unprotected || is_trial,
            has_named_backup: options
                .backup
                .as_ref()
                .is_some_and(|path| current.is_some() || path.exists()),
            gave_config: evidence.seen.is_some(),
            location: evidence.device.location.clone(),
            route,
            warnings: Vec::new(),
            backup: None,
            image,
            config,
            config_source,
            current,
            target,
            end,
            sectors,
            seal,
            store,
        };
        plan.resumes.retain(|record| Some(record.config()) == plan.config);
        if !plan.sectors.is_empty() {
            plan.place_backup(options, evidence);
            plan.warnings = plan.gather_warnings(evidence);
        }
        Ok(plan)
    }

    fn place_backup(&mut self, options: &Options, evidence: &Evidence) {
        let Some(mut current) = self.current.take() else { return };
        // A rerun after a power cut takes the configuration from this backup. So it gets the right
        // one, and not what an earlier, broken-off write has left in the flash.
        if let Some(config) = self.config.as_ref().filter(|config| evidence.allows(config))
            && self.config_source != ConfigSource::DamageErased
        {
            current = current.with_config(config);
        }
        // What a broken-off write has left is not worth a backup: that write made one before.
        let is_half_written = current.image().is_err() && !self.resumes.is_empty();
        self.backup = match &options.backup {
            Some(path) if !path.exists() || holds(path, &current) => Some(path.clone()),
            _ if is_half_written => None,
            _ => Some(self.store.place_for(&current)),
        };
        self.current = Some(current);
    }

    fn gather_warnings(&self, evidence: &Evidence) -> Vec<Warning> {
        let code = self.image.body().len();
        let is_from_file =
            matches!(self.config_source, ConfigSource::Restored | ConfigSource::File(_));
        let is_confirmed = evidence.has_identity() || !self.resumes.is_empty();
        let conditions = [
            (Warning::Unproven, self.is_unproven()),
            (Warning::HookUnproven, self.assurance == Assurance::Rehearsed),
            (Warning::UnknownBanks, code > 0x1_0000 && code != STOCK_BODY),
            (Warning::NoReadBack, self.route == Route::Rom),
            (Warning::ConfigUnknown, self.config.is_none()),
            (Warning::OwnerUnknown, is_from_file && !is_confirmed),
            (Warning::RomOutOfReach, !cfg!(target_os = "linux") && self.route != Route::Rom),
        ];
        conditions.into_iter().filter_map(|(warning, holds)| holds.then_some(warning)).collect()
    }

    pub(super) fn is_unproven(&self) -> bool {
        matches!(self.assurance, Assurance::DebugPort | Assurance::RiskAccepted)
    }
}

/// The flash as it should end, from address 0 through the image area at least.
fn lay_out(job: Job, image: &Image, current: Option<&Backup>) -> Vec<u8> {
    let size = current.map_or(IMAGE_END, |current| current.bytes().len());
    if let Job::Restore(backup) = job {
        return backup.bytes()[..size.min(backup.bytes().len())].to_vec();
    }
    let mut flash = current.map_or(vec![ERASED; size], |current| current.bytes().to_vec());
    let end = IMAGE_START + image.bytes().len();
    if flash[IMAGE_START..end] != *image.bytes() {
        flash[IMAGE_START..end].copy_from_slice(image.bytes());
        // A new image erases the rest of its last sector, and an unhook erases the stub.
        let leftovers = match job {
            Job::Hook => 0..0,
            Job::Unhook => hook::ADDED,
            _ => end..end.next_multiple_of(SECTOR),
        };
        flash[leftovers].fill(ERASED);
    }
    flash.truncate(IMAGE_END);
    flash
}
