//! Bad cables, lost links and killed processes.

mod injection;
#[path = "../support/mod.rs"]
mod support;
