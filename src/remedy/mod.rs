//! Next steps that each front end words in its own terms.
//!
//! One step is a call in Rust, a command in a shell and a keyword in Python. So advice names a
//! [`Remedy`] or a [`Setting`], which is worded as it is printed. That is in Rust's terms, unless
//! the front end of this process has chosen others with [`word_with`].

mod rust;
pub mod shell;
mod steps;

use std::fmt;
use std::sync::OnceLock;

pub use steps::{Remedy, Setting};

static WORDING: OnceLock<fn(Remedy<'_>) -> String> = OnceLock::new();

/// Chooses the words of every remedy in this process. Only the first call counts.
pub fn word_with(wording: fn(Remedy<'_>) -> String) {
    _ = WORDING.set(wording);
}

impl fmt::Display for Remedy<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&WORDING.get().map_or_else(|| rust::words(*self), |words| words(*self)))
    }
}

impl fmt::Display for Setting<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Remedy::Mention(*self).fmt(f)
    }
}

impl From<Remedy<'_>> for String {
    fn from(remedy: Remedy<'_>) -> Self {
        remedy.to_string()
    }
}
