//! Finding the backups and the configuration that belong to the dock at hand.
//!
//! A write that is cut short can erase the configuration, and with it the dock's USB identity. So
//! each write and each backup leaves a [`Record`] in the backup directory. That may hold records of
//! several docks, and one must never get another's configuration. So [`Evidence`] compares each
//! record with what the dock still shows: its board serial number, its USB identity, what is left
//! of its configuration, or else its port. If several records fit and disagree, the answer is an
//! error that lists them.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::store::Record;
use super::{Backup, Config, Image, Route};
use crate::asm24::Firmware;
use crate::remedy::{Remedy, Setting};
use crate::text::printable;
use crate::usb::DeviceInfo;
use crate::{Error, ErrorKind, Layer, Result};

/// The most backups that an error lists.
const LISTED: usize = 8;

pub(super) fn name_backup_advice() -> String {
    format!("name its backup with {}, or {}", Setting::Backup, Remedy::Set(Setting::WithoutConfig))
}

/// All that is known about which dock this is.
pub(super) struct Evidence<'a> {
    pub device: &'a DeviceInfo,
    /// The configuration as read from the flash just now. `None` if the firmware cannot read it.
    pub seen: Option<&'a Config>,
    pub records: &'a [Record],
}

impl<'a> Evidence<'a> {
    /// Whether nothing says that `config` is another dock's.
    pub fn allows(&self, config: &Config) -> bool {
        match self.seen {
            Some(seen) => seen.could_be_left_of(config),
            None => self.is_bare_rom() || config.describes(self.device),
        }
    }

    /// The writes that were begun on this dock and never completed.
    pub fn unfinished(&self) -> impl Iterator<Item = &'a Record> {
        self.records.iter().filter(|record| {
            record.unfinished && record.could_be(self.device) && self.allows(&record.config())
        })
    }

    /// The records that are about this dock, or about one that cannot be told from it.
    pub fn related(&self) -> impl Iterator<Item = &'a Record> {
        // A dock that has lost its configuration is taken for the one whose write was broken off
        // with the same board serial number, or else on the same port.
        let presumed = Vec::from_iter(self.unfinished().map(|record| &record.config));
        self.records.iter().filter(move |record| match self.has_identity() {
            _ if record.cannot_be(self.device) => false,
            true => self.allows(&record.config()),
            false => presumed.contains(&&record.config),
        })
    }

    /// Whether the dock shows a valid configuration, by which backups can be told apart.
    pub fn has_identity(&self) -> bool {
        self.seen.map_or(!self.is_bare_rom(), |seen| seen.is_valid(0))
    }

    /// The record from which to take this dock's configuration, if a write was broken off or the
    /// flash cannot be read. With `None`, the configuration is the one in `seen`, or is unknown.
    pub fn config_record(&self) -> Result<Option<&'a Record>> {
        let mut candidates: Vec<_> = self.unfinished().collect();
        if candidates.is_empty() && self.seen.is_none() {
            candidates = self.related().collect();
        }
        candidates.retain(|record| record.config().require_undamaged("").is_ok());
        if candidates.windows(2).any(|pair| pair[0].config != pair[1].config) {
            return Err(self.undecided("several backups could be this dock's", candidates));
        }
        Ok(candidates.iter().find(|record| record.backup.is_some()).or(candidates.first()).copied())
    }

    /// For a dock whose configuration was not found: fails, and lists them, if there are records
    /// that could be its own all the same.
    pub fn require_no_doubt(&self) -> Result<()> {
        let suspects = Vec::from_iter(self.records.iter().filter(|record| {
            self.is_bare_rom() || record.unfinished && record.could_be(self.device)
        }));
        if suspects.is_empty() {
            return Ok(());
        }
        Err(self.undecided("nothing shows which backup, if any, is this dock's", suspects))
    }

    /// Whether a backup shows that this dock has run `image`. For an unproven image a backup alone
    /// is not enough, since it may have been made before that image ever booted.
    pub fn has_run(&self, image: &Image) -> bool {
        let md5 = Some(image.md5());
        let was_unproven = self.related().any(|record| record.unproven_image == md5);
        self.related().any(|it| it.backed_up_image == md5 && (it.has_booted || !was_unproven))
    }

    /// Whether the dock has booted `image`, which is in its flash and was unproven when it was
    /// written. That is so if it runs such firmware now, and ran other firmware during the write.
    pub fn has_booted(&self, image: &Image, route: Route) -> bool {
        let (md5, running) = (Some(image.md5()), &self.device.product);
        let is_running = match route {
            Route::Stock => image.firmware() == Some(Firmware::Stock),
            _ => image.product() == Some(running),
        };
        let write = self.related().filter(|record| record.unproven_image == md5).last();
        let ran_then = write.and_then(|record| record.written_under.as_ref());
        is_running && ran_then.is_some_and(|product| product != running)
    }

    /// Whether the IDs are those of an ASM2464, which alone may be sent the vendor's commands.
    pub fn is_known_asm2464(&self) -> bool {
        let ids = (self.device.vendor_id, self.device.product_id);
        matches!(ids, (0x174c, 0x2461..=0x2464) | (0xadd1 | 0x3801, 0x0001))
    }

    /// Whether the dock runs its ROM and shows ASMedia's default identity, as it does when
    /// configuration block 0 is not valid. All such docks look alike.
    pub fn is_bare_rom(&self) -> bool {
        self.device.vendor_id == 0x174c && self.device.product.starts_with("AS2462")
    }

    fn undecided(&self, why: &str, records: Vec<&Record>) -> Error {
        let location = &self.device.location;
        let message = format!("{location} cannot give its configuration, and {why}");
        Error::new(Layer::Flash, ErrorKind::NotFound, message + &list(records))
            .advise(format!("{} if it has none", name_backup_advice()))
    }
}

/// The dock's backup, if it has exactly one with an image in it.
pub(super) fn only_backup(evidence: &Evidence) -> Result<PathBuf> {
    let is_restorable = |record: &&Record| {
        record.backed_up_image.is_some() && record.backup.as_ref().is_some_and(|path| path.exists())
    };
    let mut related = Vec::from_iter(evidence.related().filter(is_restorable));
    // A restore that was broken off has made a backup of its own, which is not the one meant.
    if let Some(broken_off) = evidence.unfinished().last().filter(|it| it.restored_image.is_some())
    {
        related.retain(|record| record.backed_up_image == broken_off.restored_image);
    }
    let agree =
        |a: &Record, b: &Record| a.config == b.config && a.backed_up_image == b.backed_up_image;
    let location = &evidence.device.location;
    let message = match related.last().and_then(|record| record.backup.clone()) {
        Some(path) if related.windows(2).all(|pair| agree(pair[0], pair[1])) => return Ok(path),
        Some(_) => format!("{location} has several backups{}", list(related)),
        None => {
            let others = list(evidence.records.iter().filter(is_restorable).collect());
            format!("no backup is known to be that of {location}{others}")
        }
    };
    Err(Error::new(Layer::Flash, ErrorKind::NotFound, message).advise("name the file to restore"))
}

/// The image of `firmware` in the dock's newest backup that has one, and that backup.
pub(super) fn newest_image(firmware: Firmware, evidence: &Evidence) -> Result<(Image, PathBuf)> {
    let backups = Vec::from_iter(evidence.related().filter_map(|record| record.backup.as_ref()));
    let found = backups.into_iter().rev().find_map(|path| {
        let image = Backup::load(path).ok()?.image().ok()?;
        (image.firmware() == Some(firmware)).then(|| (image, path.clone()))
    });
    found.ok_or_else(|| {
        let message = format!("no backup of {} holds the {firmware}", evidence.device.location);
        Error::new(Layer::Flash, ErrorKind::NotFound, message)
            .advise("name a file that has it, an image or a backup")
    })
}

/// The backups of `records`, in parentheses, newest first.
fn list(records: Vec<&Record>) -> String {
    let mut listed = BTreeSet::new();
    let entries = records.iter().rev().filter_map(|record| {
        let path = record.backup.as_ref().filter(|path| listed.insert(*path))?;
        let serial = record.config().identity().map_or("none".into(), |identity| identity.serial);
        Some(format!("{}, serial {serial}, last on {}", path.display(), record.location))
    });
    let entries = Vec::from_iter(entries.take(LISTED));
    if entries.is_empty() {
        String::new()
    } else {
        format!(" ({})", printable(&entries.join("; ")))
    }
}
