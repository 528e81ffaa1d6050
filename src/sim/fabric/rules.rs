//! The two grades of violation.

use std::fmt::Display;

use crate::sim::violations::Violations;

pub(super) struct Rules {
    pub log: Violations,
    pub strict: bool,
}

impl Rules {
    /// Something that fails on hardware, or whose effect is unknown.
    pub fn forbidden(&self, rule: &'static str, detail: impl Display) {
        self.log.record(rule, detail);
    }

    /// Something that breaks the PCIe rules, but that other hosts do on real docks unharmed.
    pub fn tolerated(&self, rule: &'static str, detail: impl Display) {
        if self.strict {
            self.log.record(rule, detail);
        }
    }
}
