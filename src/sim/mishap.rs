//! What can go wrong with a dock, and when it does.

use std::collections::VecDeque;
use std::time::Duration;

use super::timing;
use super::world::World;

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
    /// Transfers and standard requests so far.
    turn: u64,
    planned: Vec<(u64, Mishap)>,
    for_next_transfers: VecDeque<Mishap>,
}

impl Mishaps {
    pub fn new(error_rate: f64, seed: u64) -> Self {
        Self {
            error_rate,
            // Forked, so that errors do not fall in step with the other draws from this seed.
            random: fastrand::Rng::with_seed(seed).fork(),
            count: 0,
            host_is_dead: false,
            sleep: None,
            halted: [false; 3],
            turn: 0,
            planned: Vec::new(),
            for_next_transfers: VecDeque::new(),
        }
    }

    pub fn plan(&mut self, transfers: u64, mishap: Mishap) {
        self.planned.push((self.turn.saturating_add(transfers), mishap));
    }

    fn draw(&mut self) -> Option<Mishap> {
        if self.error_rate == 0.0 || self.random.f64() >= self.error_rate {
            return None;
        }
        self.count += 1;
        let lot = self.random.usize(..DRAWN.iter().map(|(_, weight)| weight).sum::<usize>());
        DRAWN.into_iter().flat_map(|(mishap, weight)| std::iter::repeat_n(mishap, weight)).nth(lot)
    }
}

impl World {
    pub fn suffer(&mut self, mishap: Mishap) {
        tracing::debug!("mishap: {mishap:?}");
        self.mishaps.count += 1;
        match mishap {
            Mishap::DeadHostController => self.mishaps.host_is_dead = true,
            Mishap::Unplug => self.chip.set_plugged(false),
            Mishap::Sleep(duration) => self.mishaps.sleep = Some(duration),
            Mishap::LinkLoss(duration) => self.chip.lose_link(timing::nanos(duration)),
            Mishap::CardReset => self.chip.as_card(|fabric, _, _| fabric.reset_card_unasked()),
            Mishap::AllOnes => self.chip.fabric.stun_card(),
            Mishap::BrownOut => self.power_cycle(),
            Mishap::WedgedTlpEngine => self.chip.is_wedged = true,
            Mishap::CardAsleep => self.chip.fabric.put_card_to_sleep(),
            Mishap::DecodingOff => self.chip.fabric.stop_decoding(false),
            Mishap::ForwardingOff => self.chip.fabric.stop_decoding(true),
            Mishap::LostCompletion => self.chip.fabric.upsets.lost_completions += 1,
            Mishap::SelfReset => self.chip.fabric.start_self_reset(self.now),
            _ => self.mishaps.for_next_transfers.push_back(mishap),
        }
    }

    /// Causes what is due as a transfer starts, and returns what strikes that transfer itself.
    pub fn next_turn(&mut self) -> Option<Mishap> {
        let Mishaps { turn, planned, .. } = &mut self.mishaps;
        let due: Vec<_> = planned.extract_if(.., |(at, _)| at <= turn).collect();
        *turn += 1;
        due.into_iter().for_each(|(_, mishap)| self.suffer(mishap));
        self.mishaps.for_next_transfers.pop_front().or_else(|| self.mishaps.draw())
    }
}
