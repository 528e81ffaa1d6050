//! Bulk copies between the host and a card's own memory, on any back end.
//!
//! A driver describes its card's [`CopyEngine`]. A [`Copier`] then cuts each copy into pieces,
//! passes them through *staging memory* that the card can reach, keeps host and card in step, and
//! goes on after USB errors. It has three levels:
//!
//! - [`Copier::write`] and [`Copier::read`] copy a slice, through a BAR if it is small.
//! - [`Upload`] and [`Download`] are streams that implement [`std::io`]'s traits.
//! - [`UploadQueue`] and [`DownloadQueue`] pass [`Frame`]s, the buffers that hold one piece each,
//!   back and forth without copying them.
//!
//! ```
//! # #[cfg(feature = "sim")] {
//! use usbpci::dma::{Copier, CopyOptions, SimulatedEngine};
//!
//! let card = usbpci::open("sim:rx7900xtx")?;
//! let engine = SimulatedEngine::open(&*card)?.expect("simulated GPUs have one");
//! let mut copier = Copier::new(&*card, engine, CopyOptions::default())?;
//! copier.write(0x1000, &vec![7; 1 << 20])?;
//! let mut back = [0; 4];
//! copier.read(0x8_0000, &mut back)?;
//! assert_eq!(back, [7; 4]);
//! # }
//! # Ok::<(), usbpci::Error>(())
//! ```

// To read the code, start at upload.rs and download.rs. Both work on the state in stage.rs.
mod blocking_queue;
mod bump;
mod channel;
mod copier;
mod download;
mod engine;
mod frame;
mod gates;
mod options;
mod outbox;
#[cfg(target_os = "linux")]
pub(crate) mod pin_cache;
#[cfg(all(test, target_os = "linux"))]
mod pin_cache_tests;
mod resend;
mod restart;
mod retries;
mod ring;
mod simulated_engine;
mod stage;
mod staging;
mod stream;
mod upload;
mod upload_plan;

pub(crate) use bump::{Bump, End};
pub use channel::Channel;
pub use copier::Copier;
pub use download::DownloadQueue;
pub use engine::{Command, CopyEngine, EngineLimits, Transfer};
pub use frame::Frame;
pub use options::{CopyCounters, CopyOptions};
pub use outbox::Outbox;
pub use ring::{Grant, Ring, RingCounters};
pub use simulated_engine::SimulatedEngine;
pub(crate) use staging::allocate_staging;
pub use stream::{Download, Upload};
pub use upload::UploadQueue;

pub use crate::device::Crossover;
