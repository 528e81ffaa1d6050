//! Choosing the configuration blocks that a write leaves in the flash.
//!
//! They share a sector with the image, so each write erases them and must put them back. They
//! normally come from the flash itself. If they are lost or cannot be read, they come from a backup
//! of this dock. If there is none, the write is refused unless the caller allows that.

use super::lookup::{Evidence, name_backup_advice};
use super::{Backup, Config, ConfigSource, Job, Options, Route};
use crate::remedy::{Remedy, Setting};
use crate::{Error, ErrorKind, Layer, Result};

/// The configuration that the flash should end with, or `None` if none is to be sent.
/// It never has a damaged block.
pub(super) fn choose_config(
    job: Job,
    options: &Options,
    route: Route,
    evidence: &Evidence,
) -> Result<(Option<Config>, ConfigSource)> {
    let location = &evidence.device.location;
    // The configuration in the backup file that the caller has named, if that exists already.
    let mut named = None;
    if let Some(path) = options.backup.as_ref().filter(|path| path.exists()) {
        let config = Backup::load(path).map(|backup| backup.config());
        if let Ok(config) = &config {
            let advice = "it is never overwritten, so name another file";
            config.require_undamaged(path.display()).map_err(|error| error.advise(advice))?;
        }
        let Some(config) = config.ok().filter(|config| evidence.allows(config)) else {
            let message = format!("{} exists, and is not a backup of {location}", path.display());
            return Err(Error::invalid(Layer::Flash, message)
                .advise("it is never overwritten, so choose another name"));
        };
        named = Some((config, path.clone())).filter(|(config, _)| config.is_valid(0));
    }
    if let Job::Restore(backup) = job {
        if !evidence.allows(&backup.config()) && !options.replace_config {
            let message = format!("the backup's configuration is not that of {location}");
            return Err(Error::invalid(Layer::Flash, message).advise(format!(
                "`usbpci firmware flash` takes only its image; if it is this dock's from before \
                 another tool changed the configuration, {}",
                Remedy::Set(Setting::ReplaceConfig)
            )));
        }
        return Ok((Some(backup.config()), ConfigSource::Restored));
    }
    let is_lost = evidence.seen.is_none_or(|seen| !(seen.is_valid(0) && seen.is_valid(1)));
    // A saved configuration, and its file: the named backup's, or else that of this dock's record.
    let found = match named.filter(|_| is_lost) {
        Some(named) => Some(named),
        None => match evidence.config_record() {
            Err(_) if options.without_config => None,
            record => record?.map(|record| {
                (record.config(), record.backup.clone().unwrap_or_else(|| record.file.clone()))
            }),
        },
    };
    match (found, evidence.seen) {
        (Some((config, path)), seen) if seen != Some(&config) => {
            Ok((Some(config), ConfigSource::File(path)))
        }
        (_, Some(seen)) => match seen.require_undamaged(location) {
            Ok(()) => Ok((Some(seen.clone()), ConfigSource::Device)),
            Err(_) if options.without_config => {
                Ok((Some(seen.without_damage()), ConfigSource::DamageErased))
            }
            Err(error) => {
                Err(error.advise(format!("{} to erase that block", name_backup_advice())))
            }
        },
        _ if options.without_config => Ok((None, ConfigSource::Unknown)),
        _ => Err(no_config(route, evidence)),
    }
}

fn no_config(route: Route, evidence: &Evidence) -> Error {
    let fault = match route {
        Route::Rom if !evidence.is_known_asm2464() => {
            "has no backup here, and nothing shows that it is an ASM2464"
        }
        Route::Rom => match evidence.require_no_doubt() {
            Err(doubt) => return doubt,
            Ok(()) => {
                "runs its ROM and has no backup here, so it could be sent only an image and no \
                 configuration, which no flasher is known to have tried"
            }
        },
        _ => "does not give its configuration, which a write could then lose",
    };
    let location = &evidence.device.location;
    Error::new(Layer::Flash, ErrorKind::NotFound, format!("{location} {fault}"))
        .advise(format!("{} to go on", name_backup_advice()))
}
