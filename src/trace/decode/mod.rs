//! Reading a usbmon capture of a dock as the accesses that it stands for.

mod bars;
mod decoder;
mod dock;
mod event;
mod lists;
mod pokes;
mod script;
mod usbmon;

pub use decoder::{DecodeOptions, Decoder};
pub use event::Event;
pub use script::TraceWriter;
