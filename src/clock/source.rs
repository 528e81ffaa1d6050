//! Time as a device sees it: the system's, or the simulator's modelled time.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::stop::check_stop;
use crate::Result;

/// Below this the OS's timers overshoot by more than the wait itself, so we spin.
const SHORTEST_SLEEP: Duration = Duration::from_micros(100);
const LONGEST_POLL_PAUSE: Duration = Duration::from_millis(20);

/// A replacement for the system's monotonic clock.
pub trait TimeSource: Send + Sync {
    /// The time since an arbitrary, fixed start.
    fn now(&self) -> Duration;
    /// Lets `duration` pass.
    fn sleep(&self, duration: Duration);
}

/// The clock that every delay and deadline of a device runs on. The default is the system's.
#[derive(Clone, Default)]
pub struct Clock(Option<Arc<dyn TimeSource>>);

impl Clock {
    /// A clock that runs on modelled time.
    pub fn modelled(source: Arc<dyn TimeSource>) -> Self {
        Self(Some(source))
    }

    /// Whether times from this clock come from a model and are not measurements.
    pub fn is_modelled(&self) -> bool {
        self.0.is_some()
    }

    /// The time since an arbitrary, fixed start.
    pub fn now(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        self.0.as_ref().map_or_else(|| START.elapsed(), |source| source.now())
    }

    /// Lets at least `duration` pass.
    pub fn sleep(&self, duration: Duration) {
        match &self.0 {
            _ if duration.is_zero() => {}
            Some(source) => source.sleep(duration),
            None if duration >= SHORTEST_SLEEP => std::thread::sleep(duration),
            None => {
                let start = Instant::now();
                while start.elapsed() < duration {
                    std::hint::spin_loop();
                }
            }
        }
    }

    /// Calls `attempt` until it yields a value, or gives `None` once `timeout` has passed.
    ///
    /// There is always one attempt. The pauses grow with the time spent, so a quick answer
    /// is seen quickly and a slow one costs little.
    pub fn poll<T>(
        &self,
        timeout: Duration,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let start = self.now();
        loop {
            let spent = self.now().saturating_sub(start);
            let outcome = attempt()?;
            if outcome.is_some() || spent >= timeout {
                return Ok(outcome);
            }
            check_stop()?;
            // Never zero, so that modelled time passes even if an attempt takes none.
            let pause = (spent / 8).clamp(Duration::from_micros(1), LONGEST_POLL_PAUSE);
            self.sleep(pause.min(timeout - spent));
        }
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_modelled() { "Clock(modelled)" } else { "Clock(system)" })
    }
}
