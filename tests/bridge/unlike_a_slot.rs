//! Where DMA memory behind the bridge is not plain memory, a driver gets its data or is told why not.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use usbpci::DmaUse::{Bidirectional, Completion, FromCard, Polled, ToCard};
use usbpci::device::InterruptKind::{Intx, Msi, MsiX};
use usbpci::device::Reset;
use usbpci::sim::{Mishap, Simulator};
use usbpci::{Caching, DmaBuffer, DmaRequest, DmaUse, ErrorKind, PciDevice, PciDeviceExt};

use crate::meddler::Meddler;
use crate::support::Dock;

const SECOND: Duration = Duration::from_secs(1);

struct Rig {
    meddler: Meddler,
    dock: Simulator,
    card: Box<dyn PciDevice>,
    done: DmaBuffer,
}

fn on_both_firmwares(case: fn(&Rig)) {
    for firmware in ["field", "usbpci"] {
        println!("fw={firmware}");
        let meddler = Meddler::new(&format!("pm174x,fw={firmware}"));
        let (dock, card) = (meddler.dock.clone(), meddler.device());
        card.set_bus_master(true).unwrap();
        let done = card.alloc_dma(DmaRequest::new(16, Completion)).unwrap();
        case(&Rig { meddler, dock, card, done });
    }
}

impl Rig {
    fn alloc(&self, len: usize, usage: DmaUse) -> DmaBuffer {
        self.card.alloc_dma(DmaRequest::new(len, usage)).unwrap()
    }

    /// Has the card write `data`, and then the completion buffer.
    fn deliver(&self, buffer: &DmaBuffer, data: &[u8]) {
        assert!(self.dock.card_write(buffer.bus_address(), data));
        assert!(self.dock.card_write(self.done.bus_address() + 12, &[0; 4]));
    }

    #[track_caller]
    fn assert_rules_broken(&self, rules: &[&str]) {
        let violations = self.dock.violations();
        assert_eq!(Vec::from_iter(violations.iter().map(|it| it.rule)), rules, "{violations:?}");
    }
}

fn start_of<const N: usize>(buffer: &DmaBuffer) -> [u8; N] {
    let mut bytes = [0; N];
    buffer.read(0, &mut bytes).map(|()| bytes).unwrap()
}

/// The warnings that the library logs during `call`.
fn warnings_of(call: impl FnOnce()) -> String {
    let log = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_max_level(tracing::Level::WARN);
    tracing::subscriber::with_default(logger.with_writer(log.reopen().unwrap()).finish(), call);
    std::fs::read_to_string(log).unwrap()
}

#[test]
fn a_completion_buffer_starts_zeroed_or_the_driver_is_warned() {
    for firmware in ["field", "usbpci"] {
        let meddler = Meddler::new(&format!("pm174x,fw={firmware}"));
        let card = meddler.device();
        card.set_bus_master(true).unwrap();
        let alloc = || card.alloc_dma(DmaRequest::new(16, Completion)).unwrap();
        let address = alloc().bus_address();
        let leave_old_entry = move |dock: &Simulator| assert!(dock.card_write(address, &[1; 4]));

        leave_old_entry(&meddler.dock);
        assert_eq!(warnings_of(|| assert_eq!(start_of(&alloc()), [0; 4])), "");

        // As on a chip whose completion page ignores the host's writes.
        meddler.before_each_transfer(move |dock| _ = dock.card_write(address, &[1; 4]));
        let warnings = warnings_of(|| assert_eq!(start_of(&alloc()), [1; 4]));
        assert!(warnings.contains("0x822000 could not be zeroed"), "{firmware}: {warnings}");
    }
}

#[test]
fn data_that_came_unasked_is_fetched_by_its_interrupt() {
    on_both_firmwares(|rig| {
        let (incoming, interrupts) =
            (rig.alloc(64, FromCard), rig.card.interrupts(MsiX, 2).unwrap());
        let refusal = interrupts.fetch(1, &incoming, SECOND).unwrap_err();
        assert!(refusal.advice().unwrap().contains("`reserve`"), "{refusal}");
        interrupts.reserve(1).unwrap();
        assert!(interrupts.wait(1, SECOND).unwrap_err().advice().unwrap().contains("`fetch`"));
        rig.done.write(12, b"mine").unwrap();
        for frame in [b"first", b"other"] {
            assert!(interrupts.fetch(1, &incoming, SECOND).unwrap().is_none());
            rig.dock.card_write(incoming.bus_address(), frame);
            assert!(rig.dock.card_interrupt(1) && rig.dock.card_interrupt(0));
            let arrived = interrupts.fetch(1, &incoming, Duration::ZERO).unwrap().unwrap();
            assert_eq!(&start_of(&arrived), frame);
            assert_eq!(interrupts.wait(0, Duration::ZERO).unwrap(), 1);
            let refusal = incoming.read(0, &mut [0]).unwrap_err();
            assert!(refusal.advice().unwrap().contains("fetch"), "{refusal}");
            rig.card.reset(Reset::Bus).unwrap();
        }
        assert!(start_of::<16>(&rig.done).ends_with(b"mine"));
        rig.assert_rules_broken(&[]);
    });
}

#[test]
fn only_a_vector_that_can_bring_data_is_reserved() {
    on_both_firmwares(|rig| {
        for kind in [Msi, Intx] {
            let error = rig.card.interrupts(kind, 1).unwrap().reserve(0).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
        }
        let interrupts = rig.card.interrupts(MsiX, 1).unwrap();
        assert_eq!(rig.card.interrupts(Intx, 1).err().unwrap().kind(), ErrorKind::Busy);
        rig.dock.card_interrupt(0);
        assert_eq!(interrupts.reserve(0).unwrap_err().kind(), ErrorKind::Indeterminate);
        assert_eq!(interrupts.reserve(1).unwrap_err().kind(), ErrorKind::InvalidInput);
        let error = interrupts.fetch(0, &rig.done, SECOND).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
    });
}

#[test]
fn a_usb_error_in_a_fetch_loses_no_data_without_saying_so() {
    on_both_firmwares(|rig| {
        let (incoming, interrupts) =
            (rig.alloc(64, FromCard), rig.card.interrupts(MsiX, 1).unwrap());
        interrupts.reserve(0).unwrap();
        let mishaps = [Mishap::Failed, Mishap::Unacknowledged, Mishap::Cut];
        rig.dock.card_interrupt(0);
        let before = rig.dock.stats().transfers;
        interrupts.fetch(0, &incoming, SECOND).unwrap().unwrap();
        let (transfers, mut spoilt) = (rig.dock.stats().transfers - before, 0);
        for (mark, (after, mishap)) in
            (1..).zip((0..transfers).flat_map(|n| mishaps.map(|it| (n, it))))
        {
            rig.dock.card_write(incoming.bus_address(), &[mark]);
            rig.dock.card_interrupt(0);
            rig.dock.inject_after(after, mishap);
            let arrived = interrupts.fetch(0, &incoming, SECOND).unwrap_or_else(|error| {
                assert_eq!(
                    error.kind(),
                    ErrorKind::Indeterminate,
                    "{mishap:?} at {after}: {error}"
                );
                spoilt += 1;
                rig.dock.card_interrupt(0);
                interrupts.fetch(0, &incoming, SECOND).unwrap()
            });
            assert_eq!(start_of(&arrived.unwrap()), [mark], "{mishap:?} at {after}");
        }
        assert!(spoilt > 0 && rig.dock.stats().mishaps >= 3 * transfers - 1);
        rig.assert_rules_broken(&[]);
    });
}

#[test]
fn a_cable_that_fails_while_the_vector_is_unmasked_loses_no_interrupt_in_silence() {
    on_both_firmwares(|rig| {
        let (incoming, interrupts) =
            (rig.alloc(64, FromCard), rig.card.interrupts(MsiX, 1).unwrap());
        interrupts.reserve(0).unwrap();
        let mut most_failures = 0;
        for outage in 0..8 {
            rig.dock.card_interrupt(0);
            let mut transfers = 0;
            rig.meddler.before_each_transfer(move |dock| {
                if transfers >= outage {
                    dock.inject(Mishap::Failed);
                }
                transfers += 1;
            });
            let mut failures = u32::from(interrupts.fetch(0, &incoming, SECOND).is_err());
            rig.meddler.before_each_transfer(|_| {});
            rig.dock.card_write(incoming.bus_address(), &[outage]);
            let arrived = loop {
                rig.dock.card_interrupt(0);
                match interrupts.fetch(0, &incoming, SECOND) {
                    Ok(arrived) => break arrived.expect("the interrupt is lost"),
                    Err(error) => assert!(error.kind() == ErrorKind::Indeterminate && failures < 3),
                }
                failures += 1;
            };
            assert_eq!(start_of(&arrived), [outage]);
            most_failures = failures.max(most_failures);
        }
        assert!(most_failures > 1, "the vector was never left unmasked");
    });
}

#[test]
fn a_prepared_read_makes_way_for_writes() {
    on_both_firmwares(|rig| {
        let (incoming, outgoing) = (rig.alloc(64, FromCard), rig.alloc(64, ToCard));
        for (frame, comes_first) in [(b"after", false), (b"ahead", true)] {
            incoming.prepare_read(0, 64).unwrap();
            if comes_first {
                rig.deliver(&incoming, frame);
            }
            outgoing.write(0, frame).unwrap();
            rig.done.write(0, &[1]).unwrap();
            let mut sent = [0; 5];
            rig.dock.card_read(outgoing.bus_address(), &mut sent);
            if !comes_first {
                rig.deliver(&incoming, frame);
            }
            assert_eq!((&sent, &start_of(&incoming)), (frame, frame));
        }
        rig.assert_rules_broken(&[]);
    });
}

#[test]
fn a_prepared_read_can_be_cancelled() {
    on_both_firmwares(|rig| {
        let (first, second) = (rig.alloc(64, FromCard), rig.alloc(64, FromCard));
        first.prepare_read(0, 64).unwrap();
        let error = second.prepare_read(0, 64).unwrap_err();
        assert!(error.advice().unwrap().contains("`cancel_read`"), "{error}");
        first.cancel_read();
        second.prepare_read(0, 64).unwrap();
        first.cancel_read();
        rig.deliver(&second, b"frame");
        assert_eq!(&start_of(&second), b"frame");
        assert_eq!(first.read(0, &mut [0]).unwrap_err().kind(), ErrorKind::Unsupported);
        rig.assert_rules_broken(&[]);
    });
}

#[test]
fn reading_old_bytes_again_is_a_violation() {
    on_both_firmwares(|rig| {
        let incoming = rig.alloc(64, FromCard);
        incoming.prepare_read(0, 64).unwrap();
        rig.deliver(&incoming, b"old");
        assert_eq!([start_of(&incoming), start_of(&incoming)], [*b"old"; 2]);
        rig.assert_rules_broken(&[]);
        rig.deliver(&incoming, b"new");
        start_of::<3>(&incoming);
        rig.assert_rules_broken(&["stale-read"]);
        assert!(rig.dock.violations()[0].detail.contains("`prepare_read`"));
    });
}

#[test]
fn wiping_a_byte_of_the_cards_is_a_violation() {
    on_both_firmwares(|rig| {
        // What the card wrote to an earlier buffer is nobody's loss.
        rig.deliver(&rig.alloc(64, Bidirectional), &[7; 64]);
        let shared = rig.alloc(64, Bidirectional);
        shared.write(0, &[1]).unwrap();
        shared.prepare_read(0, 64).unwrap();
        rig.deliver(&shared, &[2; 64]);
        assert_eq!(start_of(&shared), [2; 64]);
        shared.write(12, &[3]).unwrap();
        rig.dock.card_write(shared.bus_address() + 28, &[4]);
        shared.write(28, &[5]).unwrap();
        rig.assert_rules_broken(&[]);

        rig.dock.card_write(shared.bus_address() + 28, &[6]);
        shared.write(12, &[3]).unwrap();
        rig.assert_rules_broken(&["wiped-write"]);
        let place = format!("{:#x}", shared.bus_address() + 28);
        assert!(rig.dock.violations()[0].detail.contains(&place));
    });
}

#[test]
fn closing_a_card_that_had_buffers_stops_its_dma() {
    let is_bus_master = |card: &dyn PciDevice| card.read_config_u16(4).unwrap() & 4 != 0;
    for firmware in ["field", "usbpci"] {
        let dock = Dock::new(&format!("pm174x,fw={firmware}"));
        drop(dock.device());
        let card = dock.device();
        assert!(is_bus_master(&*card), "a card that had no buffers is left as it is");
        drop((card.alloc_dma(DmaRequest::new(64, FromCard)).unwrap(), card));
        let bridge = dock.bridge();
        let look = || is_bus_master(&*bridge.device(None).unwrap());
        assert!(!look());

        // With the bridge still open, the last of the function's handles does it.
        let card = bridge.device(None).unwrap();
        card.set_bus_master(true).unwrap();
        let registers = card.map_bar(0, Caching::Uncached).unwrap();
        let buffer = card.alloc_dma(DmaRequest::new(64, FromCard)).unwrap();
        drop((card, buffer));
        assert!(look());
        drop(registers);
        assert!(!look());
    }
}

#[test]
fn small_polled_buffers_share_a_page_unless_they_insist() {
    on_both_firmwares(|rig| {
        let buffers = [4, 4, 100].map(|len| rig.alloc(len, Polled));
        assert_eq!(
            buffers.each_ref().map(DmaBuffer::bus_address),
            [0x20_0000, 0x82_0800, 0x82_0880]
        );
        let error = rig.card.alloc_dma(DmaRequest::new(4, Polled).aligned(4096)).unwrap_err();
        assert!(error.advice().unwrap().contains("smaller alignment"), "{error}");
    });
}

#[test]
fn an_index_changes_at_once_in_a_buffer_for_the_card() {
    on_both_firmwares(|rig| {
        let values_seen = |usage| {
            let (index, seen) = (rig.alloc(2, usage), Arc::new(Mutex::new(Vec::new())));
            index.write(0, &0x00ff_u16.to_le_bytes()).unwrap();
            let (address, log) = (index.bus_address(), seen.clone());
            let look = move |dock: &Simulator| {
                let mut bytes = [0; 2];
                dock.card_read(address, &mut bytes);
                log.lock().unwrap().push(u16::from_le_bytes(bytes));
            };
            rig.meddler.before_each_transfer(look.clone());
            index.write(0, &0x0100_u16.to_le_bytes()).unwrap();
            look(&rig.dock);
            let mut seen = seen.lock().unwrap().clone();
            seen.dedup();
            seen
        };
        assert_eq!(values_seen(ToCard), [0x00ff, 0x0100]);
        // The usbpci firmware's two stores are too close together for this look.
        if rig.dock.connect().info().product.contains("usbpci") {
            return;
        }
        assert_eq!(values_seen(Polled), [0x00ff, 0x0000, 0x0100]);
    });
}
