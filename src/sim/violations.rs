//! The record of forbidden and unknown uses of the hardware.

use std::fmt;
use std::sync::{Arc, Mutex};

use crate::sync::lock;

/// Later violations are only counted, so that a broken driver cannot exhaust memory.
const KEPT: usize = 100;

/// One use of the bridge or card that is forbidden, or whose effect on hardware is unknown.
///
/// These are the rules. `strict=off` drops those marked with †.
///
/// # USB requests
///
/// | Rule | Cause |
/// |---|---|
/// | `queued-behind-f0` | a control request before the same connection has collected its F0 OUT |
/// | `stream-cut` | F0 OUT before a TLP stream's bulk transfer has been collected |
/// | `bulk-before-request` | a bulk transfer before its F2 has been collected |
/// | `stream-setup` | mode 3, or partial byte enables in a TLP stream |
/// | `stream-length` | more data than announced, or part of a dword |
/// | `empty-packet` | a packet under 4 bytes in a TLP stream |
/// | `no-completion-to-fetch` | F0 IN after a posted write or during a TLP stream |
/// | `xdata-read-too-long`, `control-data-too-long` | over 64 bytes at USB 2, or 512 at USB 3 |
/// | `unknown-request`, `unknown-bank` | a vendor write that is ignored; a bank above 1 |
/// | `bulk-only` | an invalid mass-storage command wrapper |
/// | `strap-dropped` | the boot strap released before the ROM has enumerated |
///
/// # The SRAM and DMA
///
/// | Rule | Cause |
/// |---|---|
/// | `early-rearm`† | arming a busy engine, but for an upload whose first sector the card polls |
/// | `data-before-arming` | arming for data that is already waiting, with `early-data=unknown` |
/// | `stream-and-sram` | one endpoint armed for both |
/// | `sram-range`, `sram-setup` | sectors outside the slots; inconsistent registers |
/// | `sram-length` | a transfer of another length than was armed |
/// | `download-slot` | a download from another slot than 0 |
/// | `stale-read` | a DMA buffer is read from the host's copy, and the card has written since |
/// | `wiped-write` | the padding of a write to a DMA buffer replaces bytes of the card's |
/// | `dma-outside-windows` | the card's access lies in no window of the chip |
/// | `dma-in-engine-page` | it lies in the part that the SRAM engine owns |
/// | `dma-not-routed` | bus mastering is off above the card, or a window or BAR is in the way |
/// | `stray-dma` | a qtest peer writes outside the chip's memory |
/// | `copy-engine` | a malformed command for a simulated GPU's copy engine |
///
/// # PCIe
///
/// | Rule | Cause |
/// |---|---|
/// | `impossible-probe`† | an alias of the chip's port, or a device or function that cannot exist |
/// | `unrouted-bus`† | a configuration request for a bus that no bridge leads to |
/// | `long-header`†, `short-header` | a 4DW header below 4 GiB; a 3DW header above |
/// | `bar-while-decoding`† | sizing, moving or resizing a BAR that is enabled |
/// | `overlap` | two functions take one address† or bus number |
/// | `request-type` | type 1 for bus 0, type 0 for another, or neither memory nor configuration |
/// | `byte-enables` | enables that are empty or have gaps |
/// | `unaligned-address`, `reserved-address-bits` | address bits that must be 0 |
/// | `unclaimed-address`, `rom-write` | a memory request that no BAR takes; a write to the ROM |
/// | `bar-size`, `unsupported-reset` | a size or function-level reset that is not offered |
/// | `short-reset` | a bus reset under 1 ms |
/// | `too-soon-after-reset` | a request during a function or bus reset, or within 100 ms after |
/// | `peer-failed`, `simulator-limit` | the qtest peer broke off; a BAR holds 4 GiB of data |
///
/// # The flash
///
/// | Rule | Cause |
/// |---|---|
/// | `spi-not-set-up`, `spi-settings` | a transaction without the set-up, or with unknown settings |
/// | `spi-busy` | a transaction during another |
/// | `spi-staged-too-much` | a program of over 128 bytes, or over 64 staged by bulk at USB 2 |
/// | `spi-buffer-race` | a store to 7000 within 5 µs before an SPI read |
/// | `flash-protected` | a write under block protection |
/// | `flash-write-refused`, `flash-busy` | a write without write enable, or to a busy flash |
/// | `flash-page-wrap`, `flash-command` | a program across a page; an unknown command |
///
/// # Firmware
///
/// | Rule | Cause |
/// |---|---|
/// | `tlp-length`, `tlp-engine-busy` | a length other than 1; a completion is outstanding |
/// | `posted-too-fast` | two posted writes within 122 clocks, faster than the field firmware |
/// | `more-than-a-packet`, `packet-overwritten` | bulk IN has too much, or is refilled too soon |
/// | `link-event-ignored` | an event stays in 91D1, 9300 to 9302, 9096 or 90E2 for 30 s |
/// | `usb-before-phy` | after a restart, USB is rejoined before its PHY has been tuned |
/// | `pcie-before-usb` | PCIe is then set up before the USB link has trained |
/// | `slot-not-rested` | the slot is then powered after less than 1 s without power |
/// | `timer-rate`† | rate 2, 3 or 5: unmeasured, and assumed to tick at 5 µs, 50 µs and 5 ms |
/// | `i2c-hang`, `not-modelled` | a write to C87A; a register command whose effect is unknown |
/// | `illegal-opcode`, `wild-jump` | opcode A5, or running outside the image; the CPU halts |
/// | `stack-overflow` | SP wraps from FF to 00 |
/// | `unknown-sfr`, `paged-movx` | a second DPTR, ports, the 8051's timers, idle mode; MOVX @Ri |
/// | `interrupt-while-banked` | XBANK or CODE_WRITE is set while INT0 could be taken |
/// | `cpu-runaway` | 12 million instructions with no idle loop and no USB, TLP or SPI command |
///
/// A bus reset raises every kind of link event, and vendor reads fail until bit 5 of 9302 is
/// acknowledged. `build=april` does not raise that bit, since older builds ran without serving it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    /// A stable name for the rule that was broken, such as `early-rearm`.
    pub rule: &'static str,
    /// What was done, and at which address.
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.rule, self.detail)
    }
}

/// The log that all parts of one simulator share.
#[derive(Clone, Debug, Default)]
pub(crate) struct Violations(Arc<Mutex<(u64, Vec<Violation>)>>);

impl Violations {
    pub fn record(&self, rule: &'static str, detail: impl fmt::Display) {
        let (count, kept) = &mut *lock(&self.0);
        *count += 1;
        if kept.len() < KEPT {
            let violation = Violation { rule, detail: detail.to_string() };
            tracing::debug!("violation: {violation}");
            kept.push(violation);
        }
    }

    pub fn count(&self) -> u64 {
        lock(&self.0).0
    }

    /// The first violations, oldest first.
    pub fn first(&self) -> Vec<Violation> {
        lock(&self.0).1.clone()
    }
}
