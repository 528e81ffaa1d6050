//! Traces, which are scripts of accesses to a card.
//!
//! ```
//! use usbpci::trace::Trace;
//!
//! let trace: Trace = "write bar5 0x40 4 0x81
//!                     wait bar5 0x40 1:1 10ms
//!                     read config 0 2 0x1002".parse()?;
//! let gpu = usbpci::open("sim:rx7900xtx")?;
//! trace.prepare(&*gpu, None)?.play()?;
//! # Ok::<(), usbpci::Error>(())
//! ```

mod decode;
mod file;
mod format;
mod replay;

#[doc(hidden)]
pub use decode::{DecodeOptions, Decoder, Event, TraceWriter};
pub use format::Trace;
pub use replay::Player;
