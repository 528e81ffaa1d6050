//! Restarting the bridge's CPU, and finding the dock again.

use std::time::Duration;

use super::mailbox::{self, peek, poke};
use crate::asm24::protocol::{Protocol, repeat};
use crate::usb::Transport;
use crate::{Clock, ErrorKind, Result};

/// Its bit 0 appears to choose whether a restart keeps the code in RAM, or goes through the ROM.
const BOOT_MODE: u16 = 0xca06;
const FROM_CODE_RAM: u8 = 0x01;
/// A restart takes longer than this. Until then the system may still list the dock as it was.
const LEAVING: Duration = Duration::from_millis(300);
/// Well above a restart, the slowest boot and a second attempt to attach.
const COMING_BACK: Duration = Duration::from_secs(12);
/// How long the slot stays off. tinygrad's firmware has used as long on real docks.
const SLOT_REST: Duration = Duration::from_secs(1);

/// Makes a new connection to one dock, whatever it runs by then.
/// See [`Target::follow`](crate::Target::follow).
pub type Connect<'a> = &'a dyn Fn() -> Result<Box<dyn Transport>>;

/// Keeps the slot off until its card has lost its state. Firmware that was written for a cold
/// boot switches the slot off and at once on again, which may leave a running card half reset.
pub fn rest_slot(bridge: &mut dyn Protocol) -> Result<()> {
    match repeat(bridge, |bridge| bridge.set_power(false)) {
        // Loaded firmware need not know the request.
        Err(stall) if stall.kind() == ErrorKind::Device => {
            tracing::warn!("the card may not be reset cleanly: {stall}");
        }
        outcome => outcome.map(|()| bridge.port().clock().sleep(SLOT_REST))?,
    }
    Ok(())
}

/// Asks for a restart through the boot ROM, which should load the flash again. Reports disagree on
/// whether it does.
pub fn through_rom(bridge: &mut dyn Protocol) -> Result<()> {
    // The hook leaves a receipt at each start. Without the old one, any receipt shows a new start.
    mailbox::clear_receipt(bridge)?;
    let mut mode = [0];
    peek(bridge, BOOT_MODE, &mut mode)?;
    poke(bridge, BOOT_MODE, &[mode[0] & !FROM_CODE_RAM])?;
    bridge.restart()
}

/// Connects until `look` gives an answer, or gives `None` once the dock has had its time.
pub fn await_return<T>(
    connect: Connect,
    clock: &Clock,
    mut look: impl FnMut(Box<dyn Transport>) -> Option<T>,
) -> Result<Option<T>> {
    clock.sleep(LEAVING);
    // A device that has just appeared may be refused until udev has applied its rules, so a denial
    // counts only if it lasts.
    let mut denial = None;
    let found = clock.poll(COMING_BACK, || {
        let connection = connect();
        let failure = connection.as_ref().err();
        denial = failure.filter(|error| error.kind() == ErrorKind::PermissionDenied).cloned();
        Ok(connection.ok().and_then(&mut look))
    })?;
    denial.map_or(Ok(found), Err)
}
