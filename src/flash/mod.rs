//! Firmware images, backups and the bridge's SPI flash.
//!
//! A [`Flasher`] first makes a [`Plan`], which reads, checks and may refuse but changes nothing.
//! Applying the plan saves a backup and then writes. After any interruption, the same two steps
//! complete the write.
//!
//! | The dock runs | Backup | Skipped | Verified | Write protection |
//! |---|---|---|---|---|
//! | Its ROM | none | nothing | nothing | left to the device |
//! | Stock firmware | the first 128 KiB | the write, if nothing differs | image and configuration | left to the device |
//! | The field firmware or ours | the whole chip | each unchanged sector | each chunk, then all | lifted, then restored |
//!
//! Once [`Job::Hook`] has been written, [`load`] runs other firmware from RAM and writes no flash.

mod apply;
mod backup;
mod config;
mod config_choice;
mod debug_port;
mod durable;
mod file;
mod flasher;
mod goal;
mod image;
mod intel_hex;
mod job;
mod layout;
mod lookup;
mod plan;
mod progress;
mod ram;
mod route;
mod sectors;
mod spi;
mod store;
mod trial;
mod vendor;

pub use apply::Outcome;
pub use backup::Backup;
pub use config::{BlockState, Config, UsbIdentity};
pub use debug_port::DebugPort;
pub use file::FirmwareFile;
pub use flasher::Flasher;
pub use image::{Chip, Image};
pub use job::{Assurance, ConfigSource, Job, Options, Warning};
pub use plan::Plan;
pub use progress::{Event, Observer, Phase};
pub use ram::{Connect, FirmwareState, Payload, load, unload};
pub use route::Route;
pub use trial::Trial;
