//! What the example's frames cost behind a simulated bridge, for its benchmark and its test.

use std::time::Duration;

use anyhow::{Result, ensure};
use usbpci::Clock;
use usbpci::asm24::{Bridge, Options};
use usbpci::sim::Simulator;

use super::driver::Net;
use super::traffic::{PATIENCE, exchange};
use super::wire::Wire;

/// The USB transfers and the modelled time for `count` frames each way, `burst` at a time.
///
/// QEMU works in real time. Each burst is given the time to come back before the driver looks, so
/// that the figures do not depend on this machine.
pub fn cost(keys: &str, count: u64, burst: u64) -> Result<(u64, Duration)> {
    let wire = Wire::new()?;
    let dock = Simulator::new(&format!("{},{keys}", wire.card()))?;
    let mut options = Options::default();
    (options.interrupts, options.layout_cache) = (true, None);
    let card = Bridge::open(dock.connect(), options)?.device(None)?;
    let (_far_end, mut net) = (wire.answer(count)?, Net::open(&*card)?);
    net.receive(PATIENCE)?;
    let (address, before) = (net.received_count_address(), dock.stats());
    let mut is_late = false;
    exchange(&mut net, count, burst, |sent| {
        let has_come_back = || {
            let mut received = [0; 2];
            dock.card_read(address, &mut received);
            Ok((u16::from_le_bytes(received) == sent as u16).then_some(()))
        };
        is_late =
            is_late || !matches!(Clock::default().poll(PATIENCE, has_come_back), Ok(Some(())));
    })?;
    ensure!(!is_late, "a burst has not come back within {PATIENCE:?}");
    let after = dock.stats();
    ensure!(dock.violations().is_empty(), "{:?}", dock.violations());
    Ok((after.transfers - before.transfers, after.modelled - before.modelled))
}
