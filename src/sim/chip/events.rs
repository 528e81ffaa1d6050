//! The chip's agenda. Each source has at most one event ahead, so a small table replaces a heap.

use crate::sim::timing::NEVER;
use crate::sim::tlp::Nanos;

/// Of two events at the same time, the one listed first happens first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Event {
    Fabric,
    Completion,
    Landing,
    Control,
    ControlExpiry,
    BulkOut,
    BulkIn,
    LatePacket,
    UsbLink,
    LinkEventsOverdue,
    PcieLink,
    Timer,
    Timer2,
    I2c,
    Spi,
}

const EVENTS: &[Event] = {
    use Event::*;
    &[
        Fabric,
        Completion,
        Landing,
        Control,
        ControlExpiry,
        BulkOut,
        BulkIn,
        LatePacket,
        UsbLink,
        LinkEventsOverdue,
        PcieLink,
        Timer,
        Timer2,
        I2c,
        Spi,
    ]
};

pub(super) struct Agenda {
    times: [Nanos; EVENTS.len()],
    /// One bit for each event that is ahead.
    ahead: u32,
    first: usize,
    /// The time of the first event.
    pub next: Nanos,
}

impl Agenda {
    pub fn new() -> Self {
        Self { times: [NEVER; EVENTS.len()], ahead: 0, first: 0, next: NEVER }
    }

    /// Moves `event` to `at`; `NEVER` calls it off.
    pub fn set(&mut self, event: Event, at: Nanos) {
        let index = event as usize;
        if self.times[index] == at {
            return;
        }
        self.times[index] = at;
        self.ahead = if at == NEVER { self.ahead & !(1 << index) } else { self.ahead | 1 << index };
        self.next = NEVER;
        let mut left = self.ahead;
        while left != 0 {
            let index = left.trailing_zeros() as usize;
            left &= left - 1;
            if self.times[index] < self.next {
                (self.first, self.next) = (index, self.times[index]);
            }
        }
    }

    pub fn has(&self, event: Event) -> bool {
        self.times[event as usize] != NEVER
    }

    /// Removes the first event.
    pub fn pop(&mut self) -> Event {
        let event = EVENTS[self.first];
        self.set(event, NEVER);
        event
    }
}
