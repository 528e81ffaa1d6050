//! Progress bars and Ctrl-C while the flasher works.

use std::ops::ControlFlow;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use usbpci::flash::{Event, Observer, Phase};

use crate::output;

static WORKING: AtomicBool = AtomicBool::new(false);
static STOPPING: AtomicBool = AtomicBool::new(false);

/// Runs `work` with a progress bar. Ctrl-C stops it at its next safe point, and not before.
pub fn watch<T>(work: impl FnOnce(Observer) -> usbpci::Result<T>) -> usbpci::Result<T> {
    static HANDLER: Once = Once::new();
    HANDLER.call_once(|| {
        if let Err(error) = ctrlc::set_handler(interrupt) {
            tracing::warn!("Ctrl-C will not wait for the sector to finish: {error}");
        }
    });
    WORKING.store(true, SeqCst);
    let bar = output::progress(0);
    let outcome = work(&mut |event| {
        match event {
            Event::Progress { phase, done, total } => {
                bar.set_message(match phase {
                    Phase::Reading => "reading",
                    Phase::Writing => "writing",
                    Phase::Loading => "loading",
                    _ => "verifying",
                });
                bar.set_length(total as u64);
                bar.set_position(done as u64);
            }
            Event::BackupSaved(path) => {
                bar.suspend(|| output::note(format_args!("Saved {}", path.display())));
            }
            Event::Retrying(error) => bar.suspend(|| tracing::info!("retrying: {error}")),
            _ => {}
        }
        if STOPPING.load(SeqCst) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    WORKING.store(false, SeqCst);
    outcome
}

fn interrupt() {
    if !WORKING.load(SeqCst) {
        std::process::exit(130);
    }
    if !STOPPING.swap(true, SeqCst) {
        output::note("Stopping at the next safe point; keep the dock powered.");
    }
}
