//! [`Flasher`]: reading the flash and planning a write, by whichever [`Route`] the dock offers.

use std::fmt;
use std::path::{Path, PathBuf};

use super::config_choice::choose_config;
use super::layout::{ERASED, IMAGE_START};
use super::lookup::{self, Evidence};
use super::progress::{Observer, require_equal};
use super::ram::restart::{self, Connect};
use super::spi::Spi;
use super::store::{Record, Store};
use super::{Backup, Chip, Config, Image, Job, Options, Plan, Route, Trial, sectors, vendor};
use crate::asm24::protocol::scsi::Scsi;
use crate::asm24::protocol::{self, Connection, Field};
use crate::asm24::{self, Firmware};
use crate::remedy::Remedy;
use crate::usb::{DeviceInfo, Port, Transport};
use crate::{Error, Layer, Result};

#[allow(clippy::large_enum_variant, reason = "a flasher has only one")]
pub(super) enum Channel {
    Registers(Field),
    Scsi(Scsi),
}

/// A claimed dock whose flash can be read and written.
///
/// ```no_run
/// # use std::ops::ControlFlow;
/// # use usbpci::flash::{FirmwareFile, Flasher, Job, Options};
/// # fn update(transport: Box<dyn usbpci::usb::Transport>) -> usbpci::Result<()> {
/// let image = FirmwareFile::load("firmware.bin")?.image()?;
/// let observer = &mut |_| ControlFlow::Continue(());
/// let mut flasher = Flasher::open(transport, &Default::default())?;
/// let plan = flasher.plan(Job::Flash(&image), &Options::default(), observer)?;
/// flasher.apply(plan, observer)?;
/// # Ok(()) }
/// ```
pub struct Flasher {
    pub(super) channel: Channel,
    pub(super) route: Route,
    pub(super) device: DeviceInfo,
}

impl Flasher {
    /// Claims the dock and chooses the route from what runs on it.
    pub fn open(transport: Box<dyn Transport>, options: &asm24::Options) -> Result<Self> {
        let port = Port::new(transport);
        let device = port.info().clone();
        let (channel, route) = match protocol::firmware_at(&port)? {
            Firmware::Field | Firmware::Usbpci | Firmware::Outdated => {
                (Channel::Registers(Field::claim(port, options)?), Route::Registers)
            }
            Firmware::Bootstub => {
                let message =
                    format!("{} runs a bootstub, which is not supported", device.location);
                return Err(Error::unsupported(Layer::Flash, message).advise(format!(
                    "reach the ROM through the debug port: {}",
                    Remedy::EnterRom
                )));
            }
            _ => match protocol::claim_storage(port, options)? {
                (scsi, Firmware::Stock) => (Channel::Scsi(scsi), Route::Stock),
                (scsi, _) => (Channel::Scsi(scsi), Route::Rom),
            },
        };
        Ok(Self { channel, route, device })
    }

    /// How the flash is reached.
    pub fn route(&self) -> Route {
        self.route
    }

    /// The dock as a USB device.
    pub fn info(&self) -> &DeviceInfo {
        &self.device
    }

    /// Reads the flash until two reads agree.
    pub fn read(&mut self, observer: Observer) -> Result<Backup> {
        self.read_from(0, observer)
    }

    /// Reads the whole flash, and fails unless the route could read all of it from `address` on.
    fn read_from(&mut self, address: usize, observer: Observer) -> Result<Backup> {
        let location = self.device.location.clone();
        let error = match self.survey(observer)? {
            (Some(backup), config) if config.is_some() || address >= IMAGE_START => {
                return Ok(backup);
            }
            (Some(_), _) => format!("{location} does not give its configuration blocks"),
            (None, _) => format!("{location} runs its ROM, which cannot read the flash"),
        };
        Err(Error::unsupported(Layer::Flash, error)
            .advise("back up and verify under other firmware, once the dock has restarted into it"))
    }

    /// Saves the flash to `file`, which must not exist, or else in the backup directory.
    /// Returns where. The directory gets a record either way, by which a later write finds it.
    pub fn back_up(
        &mut self,
        file: Option<&Path>,
        directory: Option<&Path>,
        observer: Observer,
    ) -> Result<(Backup, PathBuf)> {
        let backup = self.read(observer)?;
        let store = Store::new(directory, &self.device)?;
        let path = file.map_or_else(|| store.place_for(&backup), Path::to_owned);
        if file.is_some() { backup.save(&path) } else { store.save(&backup, &path) }?;
        let record = Record {
            backup: Some(path.clone()),
            backed_up_image: backup.image().ok().map(|image| image.md5()),
            ..Record::new(&self.device, &backup.config())
        };
        if let Err(error) = store.add(record) {
            tracing::warn!("the backup will not be found unless it is named: {error}");
        }
        Ok((backup, path))
    }

    /// Fails, naming the first difference, unless the flash holds what `job` would write.
    /// Returns how many bytes were compared: stock firmware reads only the first 128 KiB.
    pub fn verify(&mut self, job: Job, observer: Observer) -> Result<usize> {
        let (address, wanted) = match job {
            Job::Restore(backup) => (0, backup.bytes().to_vec()),
            _ => (IMAGE_START, job.image()?.bytes().to_vec()),
        };
        let flash = self.read_from(address, observer)?;
        let found = &flash.bytes()[address..];
        require_equal(address, found, &wanted).map(|()| found.len().min(wanted.len()))
    }

    /// The one backup in the backup directory that is this dock's, or an error that lists them.
    pub fn find_backup(&mut self, directory: Option<&Path>, observer: Observer) -> Result<PathBuf> {
        let records = Store::new(directory, &self.device)?.records();
        let (_, seen) = self.survey(observer)?;
        let evidence = Evidence { device: &self.device, seen: seen.as_ref(), records: &records };
        lookup::only_backup(&evidence)
    }

    /// An image of `firmware` that this dock has had, for a switch back to it: the one in its
    /// flash, or else the one in its newest such backup, which is named too.
    pub fn find_image(
        &mut self,
        firmware: Firmware,
        directory: Option<&Path>,
        observer: Observer,
    ) -> Result<(Image, Option<PathBuf>)> {
        let records = Store::new(directory, &self.device)?.records();
        let (current, seen) = self.survey(observer)?;
        let in_flash = current.and_then(|current| current.image().ok());
        if let Some(image) = in_flash.filter(|image| image.firmware() == Some(firmware)) {
            return Ok((image, None));
        }
        let evidence = Evidence { device: &self.device, seen: seen.as_ref(), records: &records };
        lookup::newest_image(firmware, &evidence).map(|(image, path)| (image, Some(path)))
    }

    /// Reads what can be read, checks `job` against the dock and works out the write.
    pub fn plan(&mut self, job: Job, options: &Options, observer: Observer) -> Result<Plan> {
        job.check()?;
        let store = Store::new(options.directory.as_deref(), &self.device)?;
        let records = store.records();
        let (current, seen) = self.survey(observer)?;
        let evidence = Evidence { device: &self.device, seen: seen.as_ref(), records: &records };
        let mut told = None;
        // The ROM is not known to have the command that reads the configuration. So it is tried
        // only if no backup has one, and its answer counts only if it fits the dock's USB identity.
        if let Channel::Scsi(scsi) = &mut self.channel
            && self.route == Route::Rom
            && !evidence.is_bare_rom()
            && (evidence.is_known_asm2464() || options.without_config)
            && !matches!(choose_config(job, options, self.route, &evidence), Ok((Some(_), _)))
            && let Ok(config) = vendor::read_config(scsi, observer)
        {
            told = config.filter(|config| config.describes(&self.device));
        }
        let evidence = Evidence { seen: told.as_ref().or(evidence.seen), ..evidence };
        Plan::new(job, options, self.route, current, &evidence, store)
    }

    /// Asks custom firmware to restart through the ROM, which takes the dock off the bus.
    ///
    /// Reports disagree on whether that loads the flash: look at the descriptors once the dock is
    /// back, and otherwise cycle its power.
    pub fn restart_from_flash(self) -> Result<()> {
        let Channel::Registers(mut field) = self.channel else {
            let message = format!("the dock cannot be restarted through {}", self.route);
            return Err(Error::unsupported(Layer::Flash, message).advise("remove all its power"));
        };
        restart::through_rom(&mut field)
    }

    /// Restarts the dock from its flash, and says whether it has come back running `trial`.
    /// If it has not, a power cycle starts the trial.
    pub fn start_trial(mut self, trial: &Trial, connect: Connect) -> Result<bool> {
        let Channel::Registers(field) = &mut self.channel else { return Ok(false) };
        let clock = field.port().clock().clone();
        self.restart_from_flash()?;
        let look = |back: Box<dyn Transport>| trial.is_running(back.info()).then_some(());
        Ok(restart::await_return(connect, &clock, look)?.is_some())
    }

    /// The flash and its configuration, as far as the route can read them.
    fn survey(&mut self, observer: Observer) -> Result<(Option<Backup>, Option<Config>)> {
        let (bytes, config) = match &mut self.channel {
            Channel::Scsi(_) if self.route == Route::Rom => return Ok((None, None)),
            Channel::Scsi(scsi) => {
                let config = vendor::read_config(scsi, observer)?;
                let blocks = config.as_ref().map_or(&[ERASED; IMAGE_START][..], Config::bytes);
                ([blocks, &vendor::read_area(scsi, observer)?].concat(), config)
            }
            Channel::Registers(field) => {
                let bytes = Spi::with(field, |spi| sectors::read(spi, observer))?;
                let config = Config::new(&bytes);
                (bytes, Some(config))
            }
        };
        Ok((Some(Backup::new(Chip::Asm2464, bytes)), config))
    }
}

impl fmt::Debug for Flasher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Flasher({}, {:?})", self.device.location, self.route)
    }
}
