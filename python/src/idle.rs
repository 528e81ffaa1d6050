//! Sends a bridge's combined writes once the program has stopped adding to them, as a CPU's
//! write-combining buffers drain by themselves.
//!
//! A write must stay cheap, so it only sets a state. A thread sends once a tick has passed with no
//! further write, and then sleeps until the next one:
//!
//! ```text
//!  SENT --a write--> WRITTEN --the thread--> QUIET --a tick later, the thread sends--> SENT
//!                       ^------a write---------+
//! ```

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::thread::{self, Thread};
use std::time::Duration;

use usbpci::asm24::Bridge;
use usbpci::{Error, Layer};

use crate::held::Held;

/// Writes wait for between one and two of these.
const TICK: Duration = Duration::from_millis(5);

const SENT: u8 = 0;
const WRITTEN: u8 = 1;
const QUIET: u8 = 2;

pub struct IdleSender {
    state: Arc<AtomicU8>,
    thread: Thread,
}

impl IdleSender {
    pub fn start(bridge: Weak<Held<Bridge>>) -> usbpci::Result<Self> {
        let state = Arc::new(AtomicU8::new(SENT));
        let watched = state.clone();
        let thread = thread::Builder::new()
            .name("usbpci-idle".into())
            .spawn(move || watch(&watched, &bridge))
            .map_err(|cause| Error::io(Layer::Bridge, "starting a thread", cause))?;
        Ok(Self { state, thread: thread.thread().clone() })
    }

    /// To be called after each write that may have been held back.
    pub fn wrote(&self) {
        if self.state.swap(WRITTEN, SeqCst) == SENT {
            self.thread.unpark();
        }
    }
}

impl Drop for IdleSender {
    fn drop(&mut self) {
        // The thread ends once it is the only owner of the state, so that must be so when it wakes.
        self.state = Arc::default();
        self.thread.unpark();
    }
}

/// Runs until the sender lets go of `state`.
fn watch(state: &Arc<AtomicU8>, bridge: &Weak<Held<Bridge>>) {
    let advance = |from, to| state.compare_exchange(from, to, SeqCst, SeqCst).is_ok();
    while Arc::strong_count(state) > 1 {
        if advance(WRITTEN, QUIET) {
            thread::sleep(TICK);
        } else if advance(QUIET, SENT) {
            if let Some(Ok(bridge)) = bridge.upgrade().map(|held| held.get()) {
                bridge.send();
            }
        } else if state.load(SeqCst) == SENT {
            thread::park();
        }
    }
}
