//! Every duration of the model. Each is published, derived from a published figure, counted on
//! the field firmware's image, or assumed; none is fitted to a result of our own driver.

use std::time::Duration;

use super::tlp::Nanos;
use crate::usb::Speed;

pub(crate) const MICROSECOND: Nanos = 1_000;
pub(crate) const MILLISECOND: Nanos = 1_000_000;
/// The time of an event that is not going to happen.
pub(crate) const NEVER: Nanos = Nanos::MAX;

// Published.

/// A small blocking transfer, from the call to its return.
pub(crate) const BLOCKING_TRANSFER: Nanos = 100 * MICROSECOND;
/// The shortest pause that a host in Python leaves between blocking requests.
pub(crate) const PYTHON_GAP: Nanos = 30 * MICROSECOND;
/// One dword of the field firmware's write stream.
pub(crate) const STREAM_WRITE: Nanos = 1_110;
/// One dword of the field firmware's read stream.
pub(crate) const STREAM_READ: Nanos = 2_220;
/// From a CPU restart until the firmware runs again.
pub(crate) const CPU_RESTART: Nanos = 320 * MILLISECOND;
/// From 3.3 V on until the card answers link detection: the slow end of 20 to 50 ms.
pub(crate) const CARD_POWER_UP: Nanos = 50 * MILLISECOND;

/// How long a card takes to read `bytes` of the SRAM, at the published 1.66 GB/s.
pub(crate) fn sram_to_card(bytes: usize) -> Nanos {
    bytes as u64 * 1_000 / 1_660
}

/// How long `bytes` of bulk data occupy the wire.
pub(crate) fn on_the_wire(speed: Speed, bytes: usize) -> Nanos {
    let megabytes_per_second = match speed {
        Speed::SuperPlus => 700, // published
        Speed::Super => 350,     // derived: half the signalling rate
        _ => 40,                 // assumed: what USB 2 hosts commonly reach
    };
    bytes as u64 * 1_000 / megabytes_per_second
}

// Assumed: how the 100 µs of a blocking transfer divide.

/// From a submission until the host controller starts the transfer.
pub(crate) const HOST_SUBMIT: Nanos = 45 * MICROSECOND;
/// From the end of a control transfer until the caller hears of it.
pub(crate) const HOST_COMPLETE: Nanos = 45 * MICROSECOND;
/// Between two stages of a control transfer, and between two queued ones.
pub(crate) const CONTROL_STAGE: Nanos = MICROSECOND;

// Assumed: the chip.

/// Until the engine gives up on a completion: the least that PCIe allows.
pub(crate) const TLP_TIMEOUT: Nanos = 50 * MICROSECOND;
/// From the last packet of an upload until its end is in the SRAM.
pub(crate) const SRAM_LANDING: Nanos = 5 * MICROSECOND;
pub(crate) const LINK_TRAINING: Nanos = 20 * MILLISECOND;
/// Training with `link=slow`. Cold docks have taken up to 9 s.
pub(crate) const SLOW_LINK_TRAINING: Nanos = 6_000 * MILLISECOND;
pub(crate) const USB_TRAINING: Nanos = MILLISECOND;
/// What a host leaves a device after a bus reset, by the USB specification.
pub(crate) const RESET_RECOVERY: Nanos = 10 * MILLISECOND;
pub(crate) const I2C_TRANSACTION: Nanos = 75 * MICROSECOND;

// Counted on the simulated CPU, running the field firmware's own image.

/// The least time between two of its posted writes: 122 clocks.
pub(crate) const PROVEN_POSTING_GAP: Nanos = 1_067;
/// Leaving the interrupt routine, entering it again and finding the cause.
pub(crate) const INTERRUPT_ENTRY: Nanos = 1_820;
/// From releasing an F0 request's status stage until its setup packet has been read.
pub(crate) const F0_LATCH: Nanos = 700;
/// From then until its payload has been read and its TLP is sent.
pub(crate) const F0_LOAD: Nanos = 2_200;
/// A byte that E4 copies.
pub(crate) const LOOP_TURN: Nanos = 516;
/// One of F0 IN's polls of the TLP engine.
pub(crate) const POLL_TURN: Nanos = 368;
/// A non-posted request and its completion: what gives that image its published [`STREAM_READ`].
pub(crate) const TLP_ROUND_TRIP: Nanos = 1_300;

pub(crate) fn nanos(duration: Duration) -> Nanos {
    // Well short of `NEVER`, so that even endless waits leave room to add to the clock.
    duration.min(Duration::from_secs(24 * 3600)).as_nanos() as Nanos
}
