//! Diagnoses of the dock, from its firmware down to the card.

use std::path::PathBuf;
use std::time::Duration;

use crate::asm24::protocol::Shortcut;
use crate::asm24::wire::identity::is_nameless_dock;
use crate::asm24::{Firmware, LinkState, Recoveries, RecoveryStep};
use crate::flash::FirmwareState;
use crate::health::doctor::slot::Slot;
use crate::health::finding::Finding;
use crate::health::survey::{SLOT_BUS, Silence, Survey};
use crate::health::vitals::DETECT_TIME;
use crate::pci::names;
use crate::remedy::Setting;
use crate::usb::DeviceInfo;

const FLASH: &str = "Write a dock firmware with `usbpci firmware flash FILE`.";
const RESEAT: &str = "Switch everything off, reseat the card and check its power cables.";
const RESTART: &str = "Run `usbpci power off`, then `usbpci up`.";
/// A cold GPU has been seen to train for 9 s.
const LONGEST_TRAINING: Duration = Duration::from_secs(10);
/// The chip offers Gen4, but no dock is known to have trained at it.
const BEST_GENERATION: u8 = 3;

pub fn device(device: &DeviceInfo) -> Finding {
    let DeviceInfo { location, vendor_id, product_id, product, .. } = device;
    Finding::ok("device", format!("{location} is {vendor_id:04x}:{product_id:04x} \"{product}\""))
}

pub fn firmware(device: &DeviceInfo, firmware: Option<Firmware>) -> Finding {
    let broken = |code, summary: &str| Finding::broken("firmware", code, summary);
    let disk = |code, summary: &str| {
        Finding::warning("firmware", code, summary)
            .then("Stock firmware reaches the card's registers only slowly, and has no DMA.")
            .then(FLASH)
            .then("On Linux, that may need `usbpci udev install --enclosures` first.")
    };
    match firmware {
        None if is_nameless_dock(device) => {
            broken("no-name", "the IDs are a dock's, but its name cannot be read")
                .then("Only the name tells which firmware runs. Plug the USB cable in again.")
                .then(
                    "On Windows, first bind the WinUSB driver to the dock, for example with Zadig.",
                )
                .then(
                    "If the name stays blank, reach the ROM with `usbpci firmware recover --ftdi`.",
                )
                .then(FLASH)
        }
        None => broken("not-a-bridge", "this device is no ASM24xx bridge")
            .then("`usbpci list` shows the bridges."),
        Some(Firmware::Rom) => {
            broken("rom", "the boot ROM runs, so the flash holds no valid firmware").then(FLASH)
        }
        Some(Firmware::Bootstub) => {
            broken("bootstub", "the bootstub runs and is waiting for an image")
                .then("Finish the update with the tool that began it, or remove the dock's power.")
        }
        Some(Firmware::Stock) => disk("stock", "stock firmware runs, which makes the dock a disk"),
        Some(Firmware::RomOrStock) => {
            disk("rom-or-stock", "the dock is a disk: its boot ROM or stock firmware runs")
        }
        Some(Firmware::Outdated) => {
            broken("too-old", "the firmware is from before April 2026 and speaks another protocol")
                .then("Update it with the flasher that came with it.")
        }
        Some(Firmware::Asm236x) => broken("asm236x", "this is an ASM236x, which is not supported")
            .then("Use a dock with an ASM2464PD."),
        Some(_) if device.product == "custom v0.1" => {
            Finding::warning("firmware", "old-firmware", "field firmware from before August 2026")
                .then("It may not train the link on later chips, or recover from an aborted DMA.")
                .then(FLASH)
        }
        Some(firmware) => Finding::ok("firmware", firmware.to_string()),
    }
}

pub fn flash(state: &FirmwareState, running: Firmware) -> Finding {
    let finding = Finding::ok("flash", state.to_string());
    if state.is_from_ram {
        finding.then("Until then, openpilot would take the dock for outdated and reflash it.")
    } else if state.is_hooked && running == Firmware::Field {
        finding.then("`usbpci firmware load` runs the faster usbpci firmware from RAM.")
    } else {
        finding
    }
}

/// `timeout` is the time that the link was given.
pub fn link(Slot { link, supply, .. }: &Slot, timeout: Duration) -> Finding {
    let needed = if link.state == LinkState::Detect { DETECT_TIME } else { LONGEST_TRAINING };
    match link.state {
        LinkState::Up => Finding::ok("link", link.to_string()),
        _ if timeout < needed => {
            let summary = format!("it is not up yet, and was given only {timeout:?}: {link}");
            Finding::broken("link", "not-waited", summary).then(format!(
                "A healthy card can take 9 s. Raise {}, or leave it out.",
                Setting::LinkTimeout
            ))
        }
        LinkState::Detect => {
            let finding = Finding::broken("link", "empty-slot", "no card is detected in the slot");
            match supply.is_some_and(|supply| supply.millivolts > 0) {
                true => finding.then(RESEAT),
                false => finding.then(RESEAT).then("A dead 12 V supply would look the same."),
            }
        }
        _ => {
            let summary = format!("a card is there, but training does not finish: {link}");
            Finding::broken("link", "stuck-training", summary)
                .then(RESTART)
                .then(format!("If that fails: {RESEAT}"))
        }
    }
}

/// Compares the link with what both of its ends could do.
pub fn link_quality(slot: &Slot, survey: &Survey) -> Vec<Finding> {
    let card = survey.hops.iter().find(|hop| hop.address.bus == SLOT_BUS);
    let Some((generation, width)) = card.and_then(|card| card.capable_of) else { return vec![] };
    // Stock firmware may not tell how the link runs.
    if slot.link.width == 0 {
        return vec![];
    }
    let (generation, width) = (generation.min(BEST_GENERATION), width.min(slot.enabled_lanes));
    let narrow = (slot.link.width < width).then(|| {
        let summary = format!("it runs at x{}, though both ends have x{width}", slot.link.width);
        Finding::warning("link", "narrow-link", summary).then("A lane has no contact.").then(RESEAT)
    });
    let slow = (slot.link.generation < generation).then(|| {
        let now = slot.link.generation;
        let port = survey.hops.iter().find(|hop| hop.address.bus == SLOT_BUS - 1);
        if port.is_some_and(|port| port.target_generation == Some(now)) {
            let summary =
                format!("a program has held it to Gen{now}; both ends have Gen{generation}");
            return Finding::warning("link", "capped-link", summary).then(format!(
                "If that is no longer wanted, run `usbpci link speed {generation}`."
            ));
        }
        let summary = format!("it runs at Gen{now}, though both ends have Gen{generation}");
        Finding::warning("link", "slow-link", summary)
            .then("An idle GPU may do that to save power. If it stays so, remove any riser.")
    });
    narrow.into_iter().chain(slow).collect()
}

/// The driver has put the windows back by the time that the bridge is open.
pub fn dma_windows(recoveries: &Recoveries) -> Option<Finding> {
    let cause = recoveries.cause_of(RecoveryStep::DmaWindowsRestored)?;
    Some(Finding::warning("dma", "windows-moved", cause.message()).then(
        "They are back in place. usbpci does that at each open; other drivers' DMA fails until then.",
    ))
}

/// `file` is where the verdict is remembered.
pub fn shortcut(shortcut: Shortcut, is_supported: bool, file: Option<PathBuf>) -> Finding {
    if is_supported {
        return Finding::ok("shortcut", format!("the dock supports {shortcut}"));
    }
    let code = if shortcut == Shortcut::Pairing { "no-pairing" } else { "no-overlap" };
    let finding = Finding::warning("shortcut", code, format!("the dock mishandles {shortcut}"))
        .then("usbpci takes the slower, safe way on this dock by itself.");
    match file {
        Some(file) => finding.then(format!("To have it tried again, delete {}.", file.display())),
        None => finding,
    }
}

pub fn sleep(survey: &Survey) -> Vec<Finding> {
    let woken = survey.woken.iter().map(|(address, state)| {
        let summary = format!("{address} was asleep in {state}, where its BARs do not answer");
        Finding::warning("card", "woken", summary)
            .then("It has been woken. The driver that used it last had put it to sleep.")
    });
    let asleep = survey.sleepers().map(|(address, state)| {
        let summary = format!("{address} is asleep in {state}, where its BARs do not answer");
        Finding::warning("card", "asleep", summary).then("If you need it, `usbpci up` wakes it.")
    });
    woken.chain(asleep).collect()
}

pub fn card(survey: &Survey) -> Finding {
    let main = survey.main();
    let required = survey.silences.iter().find(|silence| silence.is_required);
    match (required, &survey.bring_up_error, main) {
        (Some(silence), ..) => silent_hop(silence),
        (None, _, None) if !survey.silences.is_empty() && !survey.is_partial => Finding::broken(
            "card",
            "empty-switch",
            "nothing was found behind any of the switch's ports",
        )
        .then("Plug a device into the switch.")
        .then("If one is there, or the switch is part of a GPU, check its power cables."),
        (None, Some(error), _) => Finding::broken("card", "bring-up-failed", error).then(RESTART),
        (None, None, None) => {
            Finding::broken("card", "bring-up-failed", "the bridges do not keep their bus numbers")
                .then(RESTART)
        }
        (None, None, Some(hop)) => {
            let (address, (vendor, device)) = (hop.address, hop.id);
            let name = names::device(vendor, device);
            Finding::ok("card", format!("{address} [{vendor:04x}:{device:04x}] {name} answers"))
        }
    }
}

fn silent_hop(&Silence { address, behind, .. }: &Silence) -> Finding {
    let (what, last_resort) = match address.bus {
        0 => ("the chip's own upstream port", "Remove all the dock's power."),
        1 => ("the chip's own downstream port", "Remove all the dock's power."),
        SLOT_BUS => ("the card", RESEAT),
        _ => ("the device behind the card's switch", RESEAT),
    };
    let route = behind.map(|port| format!(", though {port} above it does")).unwrap_or_default();
    Finding::broken("card", "silent-hop", format!("{what}, {address}, does not answer{route}"))
        .then(RESTART)
        .then(format!("If that fails: {last_resort}"))
}
