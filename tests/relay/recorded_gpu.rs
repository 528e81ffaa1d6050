//! The GPU's part in a replay. A recording holds only the program's requests, so this card is told
//! what each doorbell will ask of it. It acts as soon as the software GPU does in the rig.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use usbpci::sim::{CardAccess, Simulator};
use usbpci::usb::{Completion, Pipe, Transport};

use crate::program::{FENCE, deliver};
use crate::support::tap::Tap;

const DOORBELL_BAR: u8 = 2;
/// How often a card with work in hand looks at the dock.
const LOOK: Duration = Duration::from_micros(5);

pub enum Job {
    /// Fills the SRAM, and lets a download start.
    Download,
    /// Waits for the marker at the end of an upload's piece, and counts that piece in the fence.
    Drain { marker_at: u64, marker: u32, fence: u64 },
}

#[derive(Default)]
pub struct State {
    /// Dwords that the program has written to doorbells, and those that have arrived.
    pub rung: usize,
    heard: usize,
    /// Each job waits until so many have arrived.
    jobs: VecDeque<(usize, Job)>,
    pub accesses: Vec<CardAccess>,
}

#[derive(Clone)]
pub struct Gpu {
    sim: Simulator,
    state: Arc<Mutex<State>>,
}

impl Gpu {
    pub fn new(sim: &Simulator) -> Self {
        sim.log_accesses(true);
        Self { sim: sim.clone(), state: Arc::default() }
    }

    /// The dock, with this card at work whenever the host waits for a transfer.
    pub fn connect(&self) -> Box<dyn Transport> {
        self.clone().on(self.sim.connect())
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Gives the card a job that the program's doorbells so far have asked for.
    pub fn expect(&self, job: Job) {
        let state = &mut *self.state();
        state.jobs.push_back((state.rung, job));
    }

    /// Does what it can, and says whether a job is left.
    pub fn work(&self) -> bool {
        let (state, new) = (&mut *self.state(), self.sim.take_accesses());
        state.heard += new.iter().filter(|it| it.is_write && it.bar == DOORBELL_BAR).count();
        state.accesses.extend(new);
        while state
            .jobs
            .front()
            .is_some_and(|(rung, job)| *rung <= state.heard && self.try_job(job))
        {
            state.jobs.pop_front();
        }
        !state.jobs.is_empty()
    }

    fn try_job(&self, job: &Job) -> bool {
        match *job {
            Job::Download => deliver(&self.sim, &[1; 4]),
            Job::Drain { marker_at, marker, fence } => {
                let mut found = [0; 4];
                assert!(self.sim.card_read(marker_at, &mut found));
                if found != marker.to_le_bytes() {
                    return false;
                }
                assert!(self.sim.card_write(FENCE, &fence.to_le_bytes()));
            }
        }
        true
    }
}

impl Tap for Gpu {
    fn reap(
        &mut self,
        usb: &mut dyn Transport,
        pipe: Pipe,
        mut timeout: Duration,
    ) -> Option<Completion> {
        while self.work() && timeout > LOOK {
            if let Some(done) = usb.reap(pipe, LOOK) {
                return Some(done);
            }
            timeout -= LOOK;
        }
        usb.reap(pipe, timeout)
    }
}
