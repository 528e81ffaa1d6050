//! What can be seen of a card that is not behind a bridge of this machine.

use crate::health::finding::Finding;
use crate::health::survey::sleep_state;
use crate::pci::names;
use crate::pci::registers::{COMMAND, COMMAND_MEMORY};
use crate::{ErrorKind, PciDevice, PciDeviceExt, Result, Target};

const ON_THE_SERVER: &str =
    "On the server's machine, `usbpci status` shows the dock's link and supply beside the server.";

pub fn examine(target: &Target) -> Vec<Finding> {
    if let Some((address, _)) = target.native() {
        let summary = format!("{address} is in this machine, not in a dock");
        return vec![
            Finding::broken("device", "not-a-dock", summary)
                .then("`usbpci lspci` shows its link, and `usbpci bind` gets it ready."),
        ];
    }
    let card = match target.device() {
        Ok(card) => card,
        // The server's own reports carry their advice in their message.
        Err(error) if error.kind() == ErrorKind::Disconnected && error.advice().is_none() => {
            return vec![
                Finding::broken("device", "not-attached", error.message()).then(ON_THE_SERVER),
            ];
        }
        Err(error) => {
            let code = if error.kind() == ErrorKind::Busy { "held-by-client" } else { "no-server" };
            let advice = error.advice().unwrap_or("Check that `usbpci serve` runs there.");
            let finding = Finding::broken("server", code, error.message());
            return vec![finding.then(advice).then(ON_THE_SERVER)];
        }
    };
    let identity = card.identity();
    let (address, vendor, device) = (identity.address, identity.vendor, identity.device);
    let silent = |why: &str| {
        Finding::broken("card", "silent-card", format!("{address} does not answer: {why}"))
            .then(ON_THE_SERVER)
            .then("For more, stop the server and run `usbpci doctor` there.")
    };
    let answer = match card.read_config_u32(0) {
        Ok(u32::MAX) => silent("it reads all ones"),
        Ok(_) => match deafness(&*card) {
            Ok(Some(finding)) => finding,
            Ok(None) => {
                let name = names::device(vendor, device);
                Finding::ok("card", format!("{address} [{vendor:04x}:{device:04x}] {name} answers"))
            }
            Err(error) => silent(error.message()),
        },
        Err(error) => silent(error.message()),
    };
    vec![Finding::ok("server", format!("{} answers", identity.location)), answer]
}

/// Why the BARs of a card that answers configuration reads do not answer, if so.
fn deafness(card: &dyn PciDevice) -> Result<Option<Finding>> {
    let address = card.identity().address;
    if let Some(state) = sleep_state(|offset| card.read_config_u32(offset))? {
        let summary = format!("{address} is asleep in {state}, where its BARs do not answer");
        let finding = Finding::warning("card", "asleep", summary);
        return Ok(Some(finding.then("`usbpci config write CAP_PM+4.w=0:3` wakes it.")));
    }
    Ok((card.read_config_u16(COMMAND)? & COMMAND_MEMORY == 0).then(|| {
        let summary = format!("{address} has its memory decoding off, so its BARs do not answer");
        Finding::warning("card", "decoding-off", summary)
            .then("`usbpci config write COMMAND=2:2` switches it on.")
    }))
}
