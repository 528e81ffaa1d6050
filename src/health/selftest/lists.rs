//! Checks of what the usbpci firmware adds.

use anyhow::Result;

use super::pages::PAGE;
use super::rig::{Rig, compare, skip};
use super::sram::{SLOT, expect_front_page, with_sram};
use crate::asm24::{Firmware, SRAM_SIZE};
use crate::remedy::Setting;

fn require_lists(rig: &Rig) -> Result<()> {
    if rig.bridge.firmware() != Firmware::Usbpci {
        return skip("only the usbpci firmware has command lists");
    }
    if rig.target.options.field_requests {
        skip(format!("{} was given", Setting::FieldRequests))
    } else {
        Ok(())
    }
}

/// Lengths that end a list, or its reply, just before, at and just after the end of a packet.
pub fn packets(rig: &Rig) -> Result<String> {
    require_lists(rig)?;
    let packet = rig.bridge.info().speed.bulk_packet();
    let lengths = Vec::from_iter((packet - 16..=packet).step_by(4).chain([1, PAGE - 1]));
    with_sram(rig, || {
        let errors = rig.bridge.counters().errors;
        for &len in &lengths {
            let (pattern, mut seen) = (rig.pattern(len), vec![0; len]);
            rig.bridge.write_sram(1, &pattern)?;
            rig.bridge.read_sram(1, &mut seen)?;
            compare(format_args!("{len} bytes through lists"), &seen, &pattern)?;
        }
        let errors = rig.bridge.counters().errors - errors;
        anyhow::ensure!(errors == 0, "{errors} transfers failed, and had to be made again");
        Ok(format!("{} lengths around the size of a packet", lengths.len()))
    })
}

/// Only the front page can be read back, so each round ends there with a different length.
pub fn self_rearm(rig: &Rig) -> Result<String> {
    const ROUNDS: usize = 32;
    require_lists(rig)?;
    if !rig.target.options.self_rearm {
        return skip(format!(
            "it uses the chip in a way that nobody has tried; needs {}",
            Setting::SelfRearm
        ));
    }
    with_sram(rig, || {
        let half = rig.pattern(SRAM_SIZE / 2);
        for round in 0..ROUNDS {
            let last = rig.pattern(PAGE + round * (SLOT / 2 + 512) % (SRAM_SIZE / 2 - PAGE));
            let uploads = [(0, &half[..]), (half.len(), &half), (0, &last)];
            rig.bridge.write_sram_queued(&uploads)?;
            expect_front_page(rig, "after three queued uploads", &last)?;
        }
        Ok(format!("{ROUNDS} rounds of three queued uploads"))
    })
}
