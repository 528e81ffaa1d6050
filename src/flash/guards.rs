//! The two questions that can refuse a write: whose configuration, and why trust this image.

use super::lookup::Evidence;
use super::{Assurance, Backup, Config, ConfigSource, Image, Job, Options, Route};
use crate::{Error, ErrorKind, Layer, Result};

/// The configuration that the flash should end with, or `None` if none is to be sent.
pub(super) fn choose_config(
    job: Job,
    options: &Options,
    route: Route,
    evidence: &Evidence,
) -> Result<(Option<Config>, ConfigSource)> {
    let location = &evidence.device.location;
    let mut named = None;
    if let Some(path) = options.backup.as_ref().filter(|path| path.exists()) {
        let config = Backup::load(path).map(|backup| backup.config());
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
            return Err(Error::invalid(Layer::Flash, message).advise(
                "`usbpci firmware flash` takes only its image; if it is this dock's from before \
                 another tool changed the configuration, pass --replace-config",
            ));
        }
        return Ok((Some(backup.config()), ConfigSource::Restored));
    }
    let is_lost = evidence.seen.is_none_or(|seen| !(seen.is_valid(0) && seen.is_valid(1)));
    let found = match named.filter(|_| is_lost) {
        Some(named) => Some(named),
        None => match evidence.record() {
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
        (_, Some(seen)) => Ok((Some(seen.clone()), ConfigSource::Device)),
        _ if options.without_config => Ok((None, ConfigSource::Unknown)),
        _ => may_go_without_config(route, evidence).map(|()| (None, ConfigSource::Unknown)),
    }
}

/// A dock in its ROM is of no use as it is, and no other route could save its configuration.
/// But the vendor's commands go only to a device that is known to be an ASM2464.
fn may_go_without_config(route: Route, evidence: &Evidence) -> Result<()> {
    let device = evidence.device;
    let ids = (device.vendor_id, device.product_id);
    let fault = match (route, ids) {
        (Route::Rom, (0x174c, 0x2461..=0x2464) | (0xadd1 | 0x3801, 0x0001)) => {
            return evidence.require_no_doubt();
        }
        (Route::Rom, _) => "has no backup here, and nothing shows that it is an ASM2464",
        _ => "does not give its configuration, which a write could then lose",
    };
    Err(Error::new(Layer::Flash, ErrorKind::NotFound, format!("{} {fault}", device.location))
        .advise("name its backup with --backup FILE, or pass --without-config to go on"))
}

pub(super) fn assure(
    job: Job,
    image: &Image,
    options: &Options,
    current: Option<&Backup>,
    evidence: &Evidence,
) -> Result<Assurance> {
    let md5 = Some(image.md5());
    let is_in = |backup: &Backup| backup.image().is_ok_and(|own| own == *image);
    // An image that was written on trust may have been backed up before it ever booted.
    let was_backed_up = evidence.related().any(|record| record.backed_up_image == md5)
        && evidence.related().all(|record| record.unproven_image != md5);
    let is_own = match job {
        Job::Restore(backup) if evidence.allows(&backup.config()) => true,
        _ => was_backed_up || current.is_some_and(is_in),
    };
    Ok(match image.known_as() {
        Some(name) => Assurance::Known(name),
        None if is_own => Assurance::OwnImage,
        None if options.debug_port => Assurance::DebugPort,
        None if options.accept_brick_risk => Assurance::RiskAccepted,
        None => {
            let message = "this image is neither the dock's own nor known to run on hardware, and \
                           a valid image that hangs bricks a dock that has no debug port";
            return Err(Error::invalid(Layer::Flash, message)
                .advise("attach the debug port, or pass --accept-brick-risk"));
        }
    })
}
