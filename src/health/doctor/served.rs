//! What can be seen of a card that is not behind a bridge of this machine.

use crate::health::finding::Finding;
use crate::pci::names;
use crate::{ErrorKind, PciDeviceExt, Target};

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
        Ok(_) => {
            let name = names::device(vendor, device);
            Finding::ok("card", format!("{address} [{vendor:04x}:{device:04x}] {name} answers"))
        }
        Err(error) => silent(error.message()),
    };
    vec![Finding::ok("server", format!("{} answers", identity.location)), answer]
}
