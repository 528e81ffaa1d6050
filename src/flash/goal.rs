//! Working out which image a job writes to this dock, and why that is safe enough.
//!
//! A valid image that hangs bricks a dock without a debug port. So every image needs an
//! [`Assurance`]: it is known to run, it has been tried in simulation or by a trial boot, or the
//! caller accepts the risk.

use super::lookup::Evidence;
use super::ram::{hook, rehearsal};
use super::{Assurance, Backup, Image, Job, Options, Trial};
use crate::remedy::{Remedy, Setting};
use crate::{Error, ErrorKind, Layer, Result};

pub(super) struct Goal {
    pub image: Image,
    pub assurance: Assurance,
    /// Whether `image` is the [`Trial`] form of the one that was asked for, which boots only once.
    pub is_trial: bool,
}

impl Goal {
    pub fn of(
        job: Job,
        options: &Options,
        current: Option<&Backup>,
        evidence: &Evidence,
    ) -> Result<Self> {
        let (image, assurance) = match job {
            Job::Hook => match last_whole_flash(options, current, evidence)? {
                (image, _) if image.is_hooked() => (image, Assurance::OwnImage),
                (image, flash) => {
                    let hooked = hook::add(&image, flash.bytes())?;
                    rehearsal::rehearse(&hooked)?;
                    (hooked, Assurance::Rehearsed)
                }
            },
            Job::Unhook => {
                let (image, _) = last_whole_flash(options, current, evidence)?;
                (image.unhooked().unwrap_or(image), Assurance::OwnImage)
            }
            Job::Flash(_) | Job::Restore(_) => {
                return Self::of_image(job, job.image()?, options, current, evidence);
            }
        };
        Ok(Self { image, assurance, is_trial: false })
    }

    fn of_image(
        job: Job,
        image: Image,
        options: &Options,
        current: Option<&Backup>,
        evidence: &Evidence,
    ) -> Result<Self> {
        if let Some(assurance) = proof(job, &image, current, evidence) {
            return Ok(Self { image, assurance, is_trial: false });
        }
        // A permanent image of our firmware is written only while its trial runs. Until then the
        // trial image takes its place, and needs an assurance of its own.
        let trial = Trial::of(&image).filter(|trial| *trial.permanent_image() == image);
        match trial.filter(|_| matches!(job, Job::Flash(_))) {
            Some(trial) if trial.is_running(evidence.device) => {
                Ok(Self { image, assurance: Assurance::PassedTrial, is_trial: false })
            }
            Some(trial) => {
                let image = trial.trial_image().clone();
                Ok(Self {
                    is_trial: true,
                    ..Self::of_image(job, image, options, current, evidence)?
                })
            }
            None => Ok(Self { image, assurance: accepted_risk(options)?, is_trial: false }),
        }
    }
}

/// What shows that `image` runs: others have published that it does, or this dock has had it.
fn proof(
    job: Job,
    image: &Image,
    current: Option<&Backup>,
    evidence: &Evidence,
) -> Option<Assurance> {
    let is_own = match job {
        Job::Restore(backup) if evidence.allows(&backup.config()) => true,
        _ => {
            current.is_some_and(|flash| flash.image().is_ok_and(|own| own == *image))
                || evidence.has_run(image)
        }
    };
    image.known_as().map(Assurance::Known).or(is_own.then_some(Assurance::OwnImage))
}

fn accepted_risk(options: &Options) -> Result<Assurance> {
    if options.debug_port {
        return Ok(Assurance::DebugPort);
    }
    let message = "this image is neither the dock's own nor known to run on hardware, and a valid \
                   image that hangs bricks a dock that has no debug port";
    options.accept_brick_risk.then_some(Assurance::RiskAccepted).ok_or_else(|| {
        Error::invalid(Layer::Flash, message).advise(format!(
            "attach the debug port and {}, or {}",
            Remedy::Set(Setting::DebugPort),
            Remedy::Set(Setting::AcceptBrickRisk)
        ))
    })
}

/// The dock's image, and the flash that holds it. After a write was broken off, both come from the
/// backup that was made before it.
fn last_whole_flash(
    options: &Options,
    current: Option<&Backup>,
    evidence: &Evidence,
) -> Result<(Image, Backup)> {
    let recorded = Vec::from_iter(evidence.unfinished().filter_map(|it| it.backup.as_ref()));
    let files = options.backup.iter().chain(recorded.into_iter().rev());
    let saved = files.filter_map(|path| Backup::load(path).ok());
    let mut flashes = current.cloned().into_iter().chain(saved);
    flashes.find_map(|flash| Some((Job::Restore(&flash).image().ok()?, flash))).ok_or_else(|| {
        let location = &evidence.device.location;
        let message = format!("{location} has no whole image that could be read or found");
        Error::new(Layer::Flash, ErrorKind::NotFound, message).advise(format!(
            "run `usbpci firmware restore` first, or name its backup with {}",
            Setting::Backup
        ))
    })
}
