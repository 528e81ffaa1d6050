//! The world behind a lock, and its clock.

use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::timing::{self, MILLISECOND};
use super::tlp::Nanos;
use super::world::World;
use crate::TimeSource;
use crate::sync::lock;

/// How much modelled time passes between two looks at a card that runs in real time.
const LIVE_STEP: Nanos = MILLISECOND;

/// What a fruitless look at a pipe costs, so that a caller who only polls still gets on.
pub(super) const POLL: Duration = Duration::from_micros(1);

pub(super) struct Shared {
    world: Mutex<World>,
    /// With a live card: when the wall clock will have caught up with the waits so far.
    caught_up: Option<Mutex<Instant>>,
}

impl Shared {
    pub fn new(world: World) -> Self {
        let caught_up = world.chip.fabric.is_live().then(|| Mutex::new(Instant::now()));
        Self { world: Mutex::new(world), caught_up }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        lock(&self.world)
    }

    /// Calls `attempt` with ever later modelled times to run to, until it yields a value or
    /// `timeout` has passed. With a live card the wait takes real time too.
    pub fn wait<T>(
        &self,
        timeout: Duration,
        mut attempt: impl FnMut(&mut World, Nanos) -> Option<T>,
    ) -> Option<T> {
        let mut world = self.world();
        let deadline = world.now + timing::nanos(timeout);
        let Some(caught_up) = &self.caught_up else { return attempt(&mut world, deadline) };
        loop {
            let (start, real_start) = (world.now, Instant::now());
            if timeout > POLL {
                world.chip.run_fabric();
            }
            let outcome = attempt(&mut world, deadline.min(start + LIVE_STEP));
            let now = world.now;
            drop(world);
            let lead = {
                let mut caught_up = lock(caught_up);
                *caught_up = real_start.max(*caught_up) + Duration::from_nanos(now - start);
                caught_up.saturating_duration_since(Instant::now())
            };
            // Shorter sleeps would mostly be overshoot, so they are saved up.
            if timing::nanos(lead) >= LIVE_STEP / 2 {
                std::thread::sleep(lead);
            }
            if outcome.is_some() || now >= deadline {
                return outcome;
            }
            world = self.world();
        }
    }
}

impl TimeSource for Shared {
    fn now(&self) -> Duration {
        Duration::from_nanos(self.world().now)
    }

    fn sleep(&self, duration: Duration) {
        self.wait(duration, |world, until| {
            world.sleep_until(until);
            None::<()>
        });
    }
}
