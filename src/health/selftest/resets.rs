//! Checks of recovery. They come last, since a failure can leave the dock needing a power cycle.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::pages::PAGE;
use super::rig::{Permission, Rig, skip};
use super::sram::{expect_front_page, upload, with_sram};
use crate::asm24::LinkState;
use crate::pci::Layout;
use crate::{DmaRequest, DmaUse, PciDeviceExt};

/// Long enough for a card to notice.
const OFF_TIME: Duration = Duration::from_millis(500);

pub fn abandoned_download(rig: &Rig) -> Result<String> {
    rig.require(Permission::Reset, "resets the SRAM engine")?;
    if rig.bridge.info().product == "custom v0.1" {
        return skip("on firmware this old the engine may stay armed until power is removed");
    }
    let card = rig.card()?;
    with_sram(rig, || {
        let buffer = card.alloc_dma(DmaRequest::new(PAGE, DmaUse::FromCard))?;
        buffer.prepare_read(0, PAGE)?;
        card.read_config_u32(0).context("a TLP beside the armed download")?;
        drop(buffer);
        expect_front_page(rig, "afterwards", &upload(rig, 0, PAGE)?)?;
        Ok("the next upload arrived".into())
    })
}

pub fn power_cycle(rig: &Rig) -> Result<String> {
    rig.require(Permission::Reset, "switches the slot off and on")?;
    let before = rig.layout()?;
    rig.bridge.power_off()?;
    rig.bridge.clock().sleep(OFF_TIME);
    let off = rig.bridge.link();
    let after = rig.bridge.up()?;
    let off = off?;
    ensure!(off.state == LinkState::Off, "with the slot switched off, the link was {off}");
    let ids = |layout: &Layout| -> Vec<_> {
        layout.functions().iter().map(|f| (f.address, f.vendor, f.device)).collect()
    };
    ensure!(ids(&after) == ids(&before), "the card came back with other functions");
    Ok(format!("the link is {} again", rig.bridge.link()?))
}
