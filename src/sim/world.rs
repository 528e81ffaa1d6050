//! The event loop that takes the host, the chip and the firmware through modelled time.

use super::chip::Chip;
use super::firmware::{self, Firmware, Start, Wake};
use super::os::Os;
use super::port::Client;
use super::spec::Spec;
use super::timing::{self, NEVER};
use super::tlp::Nanos;
use crate::Result;
use crate::usb::{Completion, Pipe};

/// How far firmware runs in one go. Nothing that it does reaches a waiting caller sooner.
const TURN: Nanos = timing::HOST_COMPLETE;

pub(super) struct World {
    pub spec: Spec,
    pub chip: Chip,
    pub os: Os,
    /// The host's time.
    pub now: Nanos,
    firmware: Box<dyn Firmware>,
    wake: Wake,
    /// The chip's count of events when the firmware last ran.
    events_seen: u64,
}

impl World {
    pub fn new(spec: Spec, mut chip: Chip) -> Result<Self> {
        let firmware = firmware::boot(&spec, &mut chip, Start::PowerOn)?;
        let (os, wake) = (Os::default(), Wake::At(0));
        Ok(Self { spec, chip, os, now: 0, firmware, wake, events_seen: 0 })
    }

    pub fn power_cycle(&mut self) {
        self.chip.power_on_reset();
        self.start_cpu(Start::PowerOn, 0);
    }

    fn start_cpu(&mut self, start: Start, delay: Nanos) {
        self.chip.restart_requested = false;
        self.chip.stop_usb();
        if start == Start::Restart && self.firmware.restart() {
            self.wake = Wake::At(self.chip.now() + delay);
            return;
        }
        self.wake = match firmware::boot(&self.spec, &mut self.chip, start) {
            Ok(firmware) => {
                self.firmware = firmware;
                Wake::At(self.chip.now() + delay)
            }
            Err(error) => {
                tracing::warn!("the simulated chip does not boot: {error}");
                Wake::At(NEVER)
            }
        };
    }

    /// Lets the host's time pass until `deadline`, or until the time that `sooner` names.
    pub fn run(&mut self, deadline: Nanos, sooner: impl Fn(&Chip) -> Nanos) {
        loop {
            let stop = deadline.min(sooner(&self.chip));
            let event = self.chip.next_event();
            let wake = match self.wake {
                Wake::At(time) => time,
                Wake::Interrupt if self.chip.usb_interrupt() => self.chip.now(),
                Wake::Event if self.chip.events_seen() != self.events_seen => self.chip.now(),
                Wake::Interrupt | Wake::Event => NEVER,
            };
            if event <= wake && event <= stop {
                self.chip.advance_to(event);
            } else if wake < stop {
                self.chip.advance_to(wake);
                self.wake = self.firmware.run(&mut self.chip, stop.min(wake + TURN));
                self.events_seen = self.chip.events_seen();
                if self.chip.restart_requested {
                    self.start_cpu(Start::Restart, timing::CPU_RESTART);
                }
            } else {
                self.chip.advance_to(stop);
                self.now = self.now.max(stop);
                return;
            }
        }
    }

    pub fn sleep_until(&mut self, deadline: Nanos) {
        self.run(deadline, |_| NEVER);
    }

    /// Waits for the oldest transfer of `client` on `pipe`, and says when it came back.
    pub fn reap(
        &mut self,
        client: Client,
        pipe: Pipe,
        deadline: Nanos,
    ) -> Option<(Completion, Nanos)> {
        self.run(deadline, |chip| chip.port.delivery(client, pipe));
        let delivery = self.chip.port.delivery(client, pipe);
        if delivery > self.now {
            return None;
        }
        self.chip.port.collect(client, pipe).map(|completion| (completion, delivery))
    }
}
