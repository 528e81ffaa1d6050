//! What a caller asks of the flasher, and the reasons and warnings that a plan gives.

use std::fmt;
use std::path::PathBuf;

use super::{Backup, Chip, Image};
use crate::{Error, Layer, Result};

/// What the flash should hold.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Job<'a> {
    /// This image, with the dock's own configuration. A build of the usbpci firmware that has not
    /// run on the dock is first written as its [`Trial`](super::Trial).
    Flash(&'a Image),
    /// All of this backup, which must be the dock's own.
    Restore(&'a Backup),
    /// The dock's own image with the hook, by which it can [`load`](super::load) firmware into RAM.
    /// The result is booted on the simulated CPU first, cold and with a payload.
    Hook,
    /// The dock's own image without the hook.
    Unhook,
}

impl Job<'_> {
    /// The job's image, if it names one that is intact and for the ASM2464.
    pub fn image(&self) -> Result<Image> {
        let image = match self {
            Self::Flash(image) => (*image).clone(),
            Self::Restore(backup) => backup.image().map_err(|error| {
                error.context("in the backup").advise("use an earlier backup, or flash an image")
            })?,
            Self::Hook | Self::Unhook => {
                return Err(Error::invalid(Layer::Flash, "this job's image depends on the dock")
                    .advise("take it from the plan"));
            }
        };
        if image.chip() != Chip::Asm2464 {
            let message = format!("the image is for the wrong chip, an {}", image.chip());
            return Err(Error::invalid(Layer::Flash, message).advise("get one for the ASM2464"));
        }
        Ok(image)
    }

    /// Fails if anything that the job brings along is damaged.
    pub(super) fn check(&self) -> Result<()> {
        if let Self::Flash(_) | Self::Restore(_) = self {
            self.image()?;
        }
        let Self::Restore(backup) = self else { return Ok(()) };
        backup.config().require_undamaged("the backup").map_err(|error| {
            error.advise("use another backup, or write only its image with `usbpci firmware flash`")
        })
    }
}

/// How to write. The default takes no risk that can be avoided.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The file for the backup. If it exists it must be a backup of this dock: it then supplies
    /// a lost configuration and stays as it is.
    pub backup: Option<PathBuf>,
    /// Where backups and their records go, in place of the user's data directory.
    pub directory: Option<PathBuf>,
    /// Write an image even though nothing shows that it runs.
    pub accept_brick_risk: bool,
    /// The dock's [`DebugPort`](super::DebugPort) is attached, so no image can brick it.
    pub debug_port: bool,
    /// Go on when the dock's configuration can be neither read nor found. The ROM and stock
    /// firmware are then sent none, which is unproven on hardware, and a damaged block is erased.
    pub without_config: bool,
    /// Restore a backup although its configuration is not the dock's present one.
    pub replace_config: bool,
    /// Leave block protection off, under custom firmware. The write then counts as unfinished,
    /// and the next one without this option puts the original protection back.
    pub leave_unprotected: bool,
}

/// Why an image may be written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Assurance {
    /// It is in this dock's flash, or in a backup of it.
    OwnImage,
    /// Others have run it on hardware; see [`Image::known_as`].
    Known(&'static str),
    /// It is unproven, but the debug port can undo it.
    DebugPort,
    /// It is unproven, and the caller has accepted the risk.
    RiskAccepted,
    /// It is the dock's own with the hook, and has booted and loaded a payload in simulation.
    Rehearsed,
    /// Its trial is running. The write needs a pass of
    /// [`Trial::self_test`](super::Trial::self_test).
    PassedTrial,
}

/// Where the configuration that the flash ends with comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigSource {
    /// The flash itself.
    Device,
    /// The backup that is being restored.
    Restored,
    /// This earlier backup, or the record of it.
    File(PathBuf),
    /// Nowhere: none is sent.
    Unknown,
    /// The flash itself, but its damaged block is left blank.
    DamageErased,
}

/// Something that the user should hear before the first erase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    /// Nothing shows that the image runs.
    Unproven,
    /// The image is banked in a way that the ROM is not known to load.
    UnknownBanks,
    /// The ROM cannot read the flash.
    NoReadBack,
    /// The configuration can be neither read nor found.
    ConfigUnknown,
    /// The dock has no identity left that could show the backup to be its own.
    OwnerUnknown,
    /// On this operating system a dock that falls back to its ROM may be out of reach.
    RomOutOfReach,
    /// The hook has run only in simulation.
    HookUnproven,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unproven => {
                "this image is not known to run on hardware; if it hangs, only the debug port or \
                 an external programmer brings the dock back"
            }
            Self::UnknownBanks => {
                "the code is over 64 KiB and not of the stock size, so how the ROM loads it is \
                 unknown"
            }
            Self::NoReadBack => {
                "the ROM cannot read the flash, so it can make no backup and cannot verify the write"
            }
            Self::ConfigUnknown => {
                "no backup holds this dock's configuration, so none is sent; whether the device \
                 keeps the blocks that it has, or boots without any, is not known"
            }
            Self::OwnerUnknown => {
                "the dock has no configuration left, so nothing confirms that the backup is its own"
            }
            Self::RomOutOfReach => {
                "if the write is cut short the dock falls back to its ROM, which this system's \
                 storage driver keeps; have a Linux machine at hand, and take the backup to it"
            }
            Self::HookUnproven => {
                "the hook has run only in simulation; its first few instructions run at every \
                 start, and if they hang, only the debug port or an external programmer brings \
                 the dock back"
            }
        })
    }
}
