//! Progress bars and Ctrl-C while the flasher works.

use usbpci::flash::{Event, Observer, Phase};

use crate::{ctrl_c, output};

/// Runs `work` with a progress bar. Ctrl-C stops it at its next safe point, and not before.
pub fn watch<T>(work: impl FnOnce(Observer) -> usbpci::Result<T>) -> usbpci::Result<T> {
    let note = "Stopping at the next safe point; keep the dock powered.";
    ctrl_c::catch_during(note, || with_progress_bar(work))
}

fn with_progress_bar<T>(work: impl FnOnce(Observer) -> T) -> T {
    let bar = output::progress(0);
    work(&mut |event| {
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
        ctrl_c::control_flow()
    })
}
