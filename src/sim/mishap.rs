//! What can go wrong with a dock, and when it does.

use std::collections::VecDeque;
use std::time::Duration;

use super::spec::{Burst, Spec};
use super::timing::{self, NEVER};
use super::tlp::Nanos;

/// A fault that [`Simulator::inject`](super::Simulator::inject) can cause.
///
/// The first six strike one transfer or standard request, and are what `errors=RATE` draws from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mishap {
    /// The transfer fails before any of it reaches the bridge.
    Failed,
    /// It fails part-way: after some of its packets, or between two control stages.
    Cut,
    /// It takes full effect, but reports failure.
    Unacknowledged,
    /// It reports success, but with fewer bytes than the bridge had to send or take.
    Short,
    /// It is stalled. A bulk endpoint then stays halted until the host clears it.
    Stalled,
    /// It never reaches the bridge and gets no answer, nor does any that is queued behind it.
    Unanswered,
    /// The host controller completes nothing, cancellations included, until the dock is replugged.
    DeadHostController,
    /// The cable is pulled.
    Unplug,
    /// The host sleeps this long in its next wait for a transfer. Its clock runs on, and it
    /// resets the bus when it wakes.
    Sleep(Duration),
    /// The PCIe link drops, which resets the card, and starts to train again after this long.
    LinkLoss(Duration),
    /// The card loses its configuration and memory, while the link seems to stay up.
    CardReset,
    /// The card answers every read with all ones and ignores writes, until it is reset.
    AllOnes,
    /// The dock loses all power for a moment, and boots again.
    BrownOut,
    /// The TLP engine sends nothing and raises no flag, until its error flag is cleared while the
    /// slot is off.
    WedgedTlpEngine,
    /// The card's first endpoint is put in D3hot.
    CardAsleep,
    /// Memory decoding is switched off in the card's first endpoint.
    DecodingOff,
    /// Memory decoding is switched off in the port above that endpoint.
    ForwardingOff,
    /// The next memory read gets no completion, so the TLP engine raises its error flag.
    LostCompletion,
    /// The card resets itself for 0.5 s and keeps its configuration, as in AMD's mode-1 reset.
    /// Meanwhile it reads as all ones with `absent=unsupported`, and otherwise gives no completion.
    SelfReset,
}

/// Silence is rare, since it costs a whole timeout.
const DRAWN: [(Mishap, usize); 6] = [
    (Mishap::Failed, 4),
    (Mishap::Cut, 4),
    (Mishap::Unacknowledged, 4),
    (Mishap::Short, 2),
    (Mishap::Stalled, 1),
    (Mishap::Unanswered, 1),
];

/// The share of transfers that fail during a burst. The others get through, so that a recovery
/// is struck at its later steps as well as at its first.
const RATE_IN_BURST: f64 = 0.5;

/// The mishaps that lie ahead, and the lasting effects of those that struck the host.
pub(super) struct Mishaps {
    pub error_rate: f64,
    pub random: fastrand::Rng,
    /// How many mishaps have struck.
    pub count: u64,
    pub host_is_dead: bool,
    pub sleep: Option<Duration>,
    /// By pipe.
    pub halted: [bool; 3],
    burst: Burst,
    burst_ends: Nanos,
    /// Transfers and standard requests so far.
    turn: u64,
    planned: Vec<(u64, Mishap)>,
    for_next_transfers: VecDeque<Mishap>,
}

impl Mishaps {
    pub fn new(spec: &Spec) -> Self {
        Self {
            error_rate: spec.error_rate,
            // Forked, so that errors do not fall in step with the other draws from this seed.
            random: fastrand::Rng::with_seed(spec.seed).fork(),
            count: 0,
            host_is_dead: false,
            sleep: None,
            halted: [false; 3],
            burst: spec.burst,
            burst_ends: 0,
            turn: 0,
            planned: Vec::new(),
            for_next_transfers: VecDeque::new(),
        }
    }

    pub fn plan(&mut self, transfers: u64, mishap: Mishap) {
        self.planned.push((self.turn.saturating_add(transfers), mishap));
    }

    /// Counts a transfer or standard request, and takes the planned mishaps that are due at it.
    pub fn start_turn(&mut self) -> Vec<Mishap> {
        let turn = self.turn;
        self.turn += 1;
        self.planned.extract_if(.., |(at, _)| *at <= turn).map(|(_, mishap)| mishap).collect()
    }

    pub fn strike_next_transfer(&mut self, mishap: Mishap) {
        self.for_next_transfers.push_back(mishap);
    }

    pub fn for_this_transfer(&mut self, now: Nanos) -> Option<Mishap> {
        self.for_next_transfers.pop_front().or_else(|| self.draw(now))
    }

    fn draw(&mut self, now: Nanos) -> Option<Mishap> {
        let is_in_burst = now < self.burst_ends;
        let rate = if is_in_burst { self.error_rate.max(RATE_IN_BURST) } else { self.error_rate };
        if self.error_rate == 0.0 || self.random.f64() >= rate {
            return None;
        }
        self.burst_ends = match self.burst {
            // Without bursts nothing more is drawn, so a seed picks the same transfers as ever.
            Burst::Errors(0) => 0,
            Burst::Errors(more) if self.random.u64(..=more) == 0 => 0,
            Burst::Errors(_) => NEVER,
            Burst::Time(_) if is_in_burst => self.burst_ends,
            Burst::Time(length) => now.saturating_add(timing::nanos(length)),
        };
        self.count += 1;
        let lot = self.random.usize(..DRAWN.iter().map(|(_, weight)| weight).sum::<usize>());
        DRAWN.into_iter().flat_map(|(mishap, weight)| std::iter::repeat_n(mishap, weight)).nth(lot)
    }
}
