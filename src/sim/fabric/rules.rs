//! The two grades of violation.

use std::fmt::Display;

use crate::sim::violations::Violations;

pub(super) struct Rules {
    pub log: Violations,
    pub strict: bool,
    /// Set from a reset or change that the host did not ask for until it starts to configure the
    /// card.
    pub host_is_unaware: bool,
}

impl Rules {
    /// Something that fails on hardware, or whose effect is unknown.
    pub fn forbidden(&self, rule: &'static str, detail: impl Display) {
        // A host learns of such a reset only by a request that goes astray.
        if !(self.host_is_unaware && matches!(rule, "unclaimed-address" | "unrouted-bus")) {
            self.log.record(rule, detail);
        }
    }

    /// Something that breaks the PCIe rules, but that other hosts do on real docks unharmed.
    pub fn tolerated(&self, rule: &'static str, detail: impl Display) {
        if self.strict {
            self.forbidden(rule, detail);
        }
    }
}
