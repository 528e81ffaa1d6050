//! Restarting the bridge's CPU, and finding the dock again.

use std::time::Duration;

use super::mailbox::{self, peek, poke};
use crate::asm24::protocol::Protocol;
use crate::usb::Transport;
use crate::{Clock, ErrorKind, Result};

const BOOT_MODE: u16 = 0xca06;
const FROM_CODE_RAM: u8 = 0x01;
/// A restart takes longer than this. Until then the system may still list the dock as it was.
const LEAVING: Duration = Duration::from_millis(300);
/// Well above a restart, the slowest boot and a second attempt to attach.
const COMING_BACK: Duration = Duration::from_secs(12);

/// Makes a new connection to one dock, whatever it runs by then.
/// See [`Target::follow`](crate::Target::follow).
pub type Connect<'a> = &'a dyn Fn() -> Result<Box<dyn Transport>>;

/// Asks for a restart that loads the flash. Reports disagree on whether it does.
pub fn through_rom(bridge: &mut dyn Protocol) -> Result<()> {
    // A stub that runs again signs again.
    mailbox::clear_sign(bridge)?;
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
    // A new device is out of bounds until the system has applied its rules to it.
    let mut denial = None;
    let found = clock.poll(COMING_BACK, || {
        let connection = connect();
        let failure = connection.as_ref().err();
        denial = failure.filter(|error| error.kind() == ErrorKind::PermissionDenied).cloned();
        Ok(connection.ok().and_then(&mut look))
    })?;
    denial.map_or(Ok(found), Err)
}
