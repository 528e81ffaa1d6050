//! Carrying a plan out, in an order that lets a rerun complete it after a power cut.
//!
//! The first erase can destroy the only copy of the dock's configuration blocks, and with them all
//! that tells which dock it is. So what a rerun needs is on the disk before that:
//!
//! ```text
//!  1. save the backup
//!  2. save a record: this dock, its configuration, its write protection, "unfinished"
//!  3. lift the write protection
//!  4. write and verify                        sectors.rs, or vendor.rs over SCSI
//!  5. restore the write protection            also after a failure
//!  6. mark the record as finished, and those of earlier attempts
//! ```
//!
//! Over SCSI, the device sees to steps 3 and 5. A trial image must be able to change the flash, so
//! its write leaves the protection off and the record unfinished.

use std::path::Path;

use super::flasher::Channel;
use super::layout::{IMAGE_START, SECTOR};
use super::progress::{Event, Observer, Phase, announce, checkpoint, retry};
use super::ram::mailbox::{self, Mailbox};
use super::spi::{BLOCK_PROTECTION, Spi};
use super::store::Record;
use super::{Assurance, ConfigSource, Flasher, Image, Plan, Route, sectors, vendor};
use crate::{Error, ErrorKind, Layer, Result};

/// How often the whole image is sent again over SCSI, if it reads back wrong.
const WHOLE_REWRITES: u32 = 2;

/// How a write ended. The new image runs from the next power cycle or pin reset.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// Whether the flash was read back and found right. The ROM cannot do that.
    pub verified: bool,
    /// Whether only the [`Trial`](super::Trial) of the image was written, which boots once.
    pub is_trial: bool,
}

impl Flasher {
    /// Saves the backup, then writes and verifies. After a failure, planning and applying the
    /// same job again completes it, whatever the dock runs by then.
    pub fn apply(&mut self, plan: Plan, observer: Observer) -> Result<Outcome> {
        if plan.location != self.device.location || plan.route != self.route {
            return Err(Error::invalid(Layer::Flash, "the plan was made for another dock"));
        }
        if plan.assurance() == Assurance::PassedTrial {
            self.require_passed_trial(&plan.image)?;
        }
        let mut records = plan.resumes.clone();
        // A broken-off write has left the protection off, so only its record knows the original.
        let mut status = records.iter().find_map(|record| record.status);
        if !plan.sectors.is_empty() {
            checkpoint(observer, Phase::Writing, 0, plan.sectors.len() * SECTOR)?;
            if let (None, Channel::Registers(field)) = (status, &mut self.channel) {
                status = Some(Spi::with(field, |spi| spi.wait_until_ready())?);
            }
            records.extend(self.save_backup_and_record(&plan, status, observer)?);
            self.leave_note(None);
        }
        self.write(&plan, status, observer).map_err(|error| self.explain(error))?;
        self.leave_note(Some(&plan.image).filter(|_| !plan.is_trial()));
        if !plan.leave_unprotected {
            for error in records.iter().filter_map(|record| record.finish().err()) {
                tracing::warn!("the write is complete, but stays on record as unfinished: {error}");
            }
        }
        Ok(Outcome { verified: self.route != Route::Rom, is_trial: plan.is_trial() })
    }

    fn require_passed_trial(&mut self, image: &Image) -> Result<()> {
        if let Channel::Registers(field) = &mut self.channel
            && Mailbox::read(field)?.has_passed_trial(image.crc32())
        {
            return Ok(());
        }
        Err(Error::invalid(Layer::Flash, "the running trial has not passed its self-test")
            .advise("call `Trial::self_test` first"))
    }

    /// Notes in the chip's RAM which image the flash holds, so that [`super::FirmwareState`] need
    /// not read the flash.
    fn leave_note(&mut self, image: Option<&Image>) {
        let Channel::Registers(field) = &mut self.channel else { return };
        let (is_hooked, name) = (image.is_some_and(Image::is_hooked), image.and_then(Image::name));
        if let Err(error) = mailbox::write_note(field, is_hooked, name.as_deref()) {
            tracing::debug!("the dock was not told what its flash holds: {error}");
        }
    }

    /// Puts on the disk all that a rerun needs after a power cut. Returns the record, if it made
    /// one.
    fn save_backup_and_record(
        &self,
        plan: &Plan,
        status: Option<u8>,
        observer: Observer,
    ) -> Result<Option<Record>> {
        let saved = plan.current().zip(plan.backup());
        if let Some((current, path)) = saved {
            plan.store.save(current, path)?;
            announce(observer, Event::BackupSaved(path.to_owned()));
        }
        let Some(config) = &plan.config else { return Ok(None) };
        let is_restore = *plan.config_source() == ConfigSource::Restored;
        let record = Record {
            backup: plan.backup().map(Path::to_owned),
            backed_up_image: saved.and_then(|(current, _)| Some(current.image().ok()?.md5())),
            unproven_image: plan.is_unproven().then(|| plan.image.md5()),
            written_under: Some(match self.route {
                Route::Rom => String::new(),
                _ => self.device.product.clone(),
            }),
            has_booted: plan.has_booted,
            restored_image: is_restore.then(|| plan.image.md5()),
            status,
            unfinished: true,
            ..Record::new(&self.device, config)
        };
        match plan.store.add(record) {
            // A rerun of the same command names the backup again, so it needs no record to find it.
            Err(error) if plan.has_named_backup => {
                tracing::warn!("a rerun must name the same backup: {error}");
                Ok(None)
            }
            added => added.map(Some),
        }
    }

    /// Writes the flash, and then restores its write protection from `status`: the value of the
    /// status register before this job, or a broken-off attempt at it, began.
    fn write(&mut self, plan: &Plan, status: Option<u8>, observer: Observer) -> Result<()> {
        match (&mut self.channel, status) {
            (Channel::Registers(field), Some(status)) => Spi::with(field, |spi| {
                let open = if status & BLOCK_PROTECTION == 0 { status } else { 0 };
                let written = match plan.sectors.is_empty() {
                    true => Ok(()),
                    false => retry(observer, 0, |_| spi.set_status(open)).and_then(|()| {
                        sectors::write(spi, &plan.target, (&plan.sectors, plan.seal), observer)
                    }),
                };
                let last = if plan.leave_unprotected && written.is_ok() { open } else { status };
                let protected = retry(observer, 0, |_| spi.set_status(last));
                written.and(protected.map_err(|error| error.context("restoring write protection")))
            }),
            (Channel::Scsi(scsi), _) if !plan.sectors.is_empty() => {
                let (config, area) = (plan.config.as_ref(), &plan.target[IMAGE_START..plan.end]);
                retry(observer, WHOLE_REWRITES, |observer| {
                    vendor::write(scsi, config, area, observer)?;
                    match self.route {
                        Route::Stock => {
                            vendor::verify(scsi, config, plan.gave_config, area, observer)
                        }
                        _ => Ok(()),
                    }
                })
            }
            _ => Ok(()),
        }
    }

    /// Adds the advice to run the command again.
    fn explain(&self, error: Error) -> Error {
        // The flash itself refuses, so running again as it is would not help.
        if (error.layer(), error.kind()) == (Layer::Flash, ErrorKind::Device)
            && error.advice().is_some()
        {
            return error;
        }
        error.context("the write was broken off").advise(match self.route {
            Route::Rom => "run the same command again",
            _ => {
                "run the same command again, if possible before the dock loses power; \
                 otherwise a half-written dock starts in its ROM, where that command also \
                 completes the write"
            }
        })
    }
}
