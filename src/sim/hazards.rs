//! The chances that a careless driver loses, drawn from the seed.

use super::timing::{self, MICROSECOND};
use super::tlp::Nanos;

/// How hard the simulator tries to expose a driver that trusts timing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    /// Late arrival and torn reads, at the size that the timing table gives them.
    Mild,
    /// Everything, exaggerated. A correct driver is slower but loses nothing.
    Harsh,
    /// As that, on a dock that also needs a gap after a write stream. None is known to.
    NeedsGap,
}

pub(crate) struct Hazards {
    severity: Severity,
    harsh: bool,
    random: fastrand::Rng,
}

impl Hazards {
    pub fn new(severity: Severity, seed: u64) -> Self {
        Self { severity, harsh: severity != Severity::Mild, random: fastrand::Rng::with_seed(seed) }
    }

    /// How long after its last packet the end of an upload reaches the SRAM.
    pub fn landing_delay(&mut self) -> Nanos {
        timing::SRAM_LANDING + self.up_to(500 * MICROSECOND)
    }

    /// How long a card's copy engine takes over `bytes`: when harsh, often longer than USB.
    pub fn drain_time(&mut self, bytes: usize) -> Nanos {
        let published = timing::sram_to_card(bytes);
        published + self.up_to(8 * published + 200 * MICROSECOND)
    }

    /// A pause after the first byte of a read, in which the card may change the rest.
    pub fn tear(&mut self) -> Nanos {
        self.up_to(100 * MICROSECOND)
    }

    /// How many leading sectors an upload loses when it is armed on a busy engine.
    pub fn sectors_lost(&mut self) -> usize {
        if self.harsh { self.random.usize(1..=2) } else { 0 }
    }

    /// How late the firmware hears of a transfer's last packet: when harsh, only just before the
    /// next request of a host that waits for the transfer and leaves no gap, as tinygrad's does.
    pub fn last_packet_delay(&self) -> Nanos {
        match self.severity {
            Severity::Mild => 0,
            Severity::Harsh => timing::HOST_COMPLETE + timing::HOST_SUBMIT,
            Severity::NeedsGap => timing::BLOCKING_TRANSFER + timing::PYTHON_GAP,
        }
    }

    /// How long the firmware takes to read the setup packet of an F0 OUT that has completed: when
    /// harsh, so long that a request queued behind it gets there first.
    pub fn f0_latch(&self) -> Nanos {
        timing::F0_LATCH + if self.harsh { timing::CONTROL_STAGE } else { 0 }
    }

    /// A byte of garbage that is not zero.
    pub fn garbage(&mut self) -> u8 {
        self.random.u8(1..)
    }

    fn up_to(&mut self, longest: Nanos) -> Nanos {
        if self.harsh { self.random.u64(..longest) } else { 0 }
    }
}
