//! Reading a USB capture of a dock as the accesses that it stands for.

mod attempt;
mod bars;
mod capture;
mod decoder;
mod dock;
mod event;
mod lists;
mod pokes;
mod script;

pub(super) use capture::is_capture;
pub use decoder::{DecodeOptions, Decoder};
pub use event::Event;
pub use script::TraceWriter;
