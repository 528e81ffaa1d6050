//! Waiting: the clock that deadlines run on, and stopping a wait early.

mod source;
mod stop;

pub use source::{Clock, TimeSource};
pub(crate) use stop::check_stop;
pub use stop::interruptible;
