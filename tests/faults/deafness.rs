//! A card that stops answering must never give invented data, though a stream reports no errors.

use std::time::Duration;

use usbpci::asm24::{Bridge, RecoveryStep};
use usbpci::sim::Mishap;
use usbpci::usb::{Completion, Pipe, Request, Transport};
use usbpci::{Caching, ErrorKind, PciDeviceExt};

use crate::card::LOOKS;
use crate::support::tap::Tap;
use crate::support::{Dock, noise};
use crate::{FIRMWARES, Rig, kind};

const CHANGES: [Mishap; 7] = [
    Mishap::CardAsleep,
    Mishap::DecodingOff,
    Mishap::ForwardingOff,
    Mishap::CardReset,
    Mishap::AllOnes,
    Mishap::LinkLoss(Duration::ZERO),
    // The card is pulled, and put back a minute later.
    Mishap::LinkLoss(ABSENCE),
];
const ABSENCE: Duration = Duration::from_secs(60);
const SPAN: usize = 3000;
/// The offset of the power control register in the simulated cards.
const POWER_CONTROL: u16 = 0x54;

/// Noise with runs of equal dwords, which look like what a failed stream leaves.
fn contents(random: &mut fastrand::Rng) -> Vec<u8> {
    let run = |random: &mut fastrand::Rng| match random.u8(..4) {
        0 => noise(random.u64(..), 100),
        choice => vec![[0, 0x5a, 0xff][usize::from(choice - 1)]; 100],
    };
    (0..SPAN / 100).flat_map(|_| run(random)).collect()
}

/// Changes the card behind the driver's back between random accesses, in every way in turn.
fn reads_are_true_or_fail(dock: &Dock, bridge: &Bridge, seed: u64, rounds: usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    let device = bridge.device(None).unwrap();
    let base = device.memory_bar(0).unwrap().address.unwrap();
    for (round, change) in CHANGES.into_iter().cycle().take(rounds).enumerate() {
        let regions = [Caching::Uncached, Caching::WriteCombining];
        let regions = regions.map(|caching| device.map_bar(0, caching).unwrap());
        let mut memory = contents(&mut random);
        dock.sim.poke(base, &memory).unwrap();
        let (healthy, mishaps) = (random.usize(1..5), dock.sim.stats().mishaps);
        for access in 0..healthy + 2 {
            if access == healthy {
                regions[0].flush().unwrap();
                dock.sim.inject(change);
            }
            let longest = [4, 16, 16, 1100][random.usize(..4)];
            let len = if random.u8(..4) == 0 { 8 } else { random.usize(1..=longest) };
            let at = random.usize(..SPAN - len) & if random.bool() { !7 } else { !0 };
            let region = &regions[random.usize(..2)];
            let case = format!("seed {seed}, round {round}, {change:?}, {len} bytes at {at}");
            if access < healthy && random.bool() {
                memory[at..at + len].fill(random.u8(..2));
                region.write(at as u64, &memory[at..at + len]).expect(&case);
                continue;
            }
            let mut data = vec![0x33; len];
            let outcome = region.read(at as u64, &mut data);
            if access < healthy {
                outcome.expect(&case);
                assert!(data == memory[at..at + len], "{case}");
            } else {
                assert!(outcome.is_err(), "{case}: read {data:02x?}");
            }
        }
        assert_eq!(dock.sim.stats().mishaps, mishaps + 1);
        device.clock().sleep(ABSENCE + Duration::from_secs(1));
        if change == Mishap::AllOnes {
            device.reset(usbpci::device::Reset::Bus).unwrap();
        }
        bridge.up().unwrap();
    }
}

#[test]
fn no_read_invents_data_whatever_happens_behind_the_drivers_back() {
    for (seed, (spec, rounds)) in [
        ("rx7900xtx", 140),
        ("pm174x,fw=field,speed=high,absent=lost,hazards=on", 140),
        ("pm174x,fw=usbpci", 28),
        ("pm174x,fw=stock", 7),
    ]
    .into_iter()
    .enumerate()
    {
        let dock = Dock::new(spec);
        reads_are_true_or_fail(&dock, &dock.bridge(), seed as u64, rounds);
    }
}

/// A firmware that clears the TLP engine's flags after a read stream, as a later build might.
struct Forgetful {
    has_streamed: bool,
}

impl Tap for Forgetful {
    fn before_submit(&mut self, request: Request) {
        self.has_streamed = match request {
            Request::Control { setup, .. }
                if (setup.request_type, setup.request) == (0xc0, 0xf0) =>
            {
                self.has_streamed
            }
            other => matches!(other, Request::BulkIn { .. }),
        };
    }

    fn reap(
        &mut self,
        usb: &mut dyn Transport,
        pipe: Pipe,
        timeout: Duration,
    ) -> Option<Completion> {
        let mut completion = usb.reap(pipe, timeout)?;
        if self.has_streamed && pipe == Pipe::Control && completion.buffer.len() == 8 {
            completion.buffer.copy_from_slice(&[0, 0, 0, 0, 0, 0, 0, 0xff]);
        }
        Some(completion)
    }
}

#[test]
fn a_firmware_that_forgets_how_a_stream_ended_is_checked_another_way() {
    let dock = Dock::new("pm174x,fw=field");
    let usb = Forgetful { has_streamed: false }.on(dock.sim.connect());
    let bridge = Bridge::open(usb, dock.options()).unwrap();
    reads_are_true_or_fail(&dock, &bridge, 9, 70);
    let memory = bridge.device(None).unwrap().map_bar(0, Caching::Uncached).unwrap();
    assert!(dock.transfers(|| assert_eq!(memory.read_u64(0x2000).unwrap(), 0)) > 3);
}

#[test]
fn zeros_are_never_taken_on_trust_and_cost_one_more_transfer() {
    let rig = Rig::new("field");
    assert_eq!(rig.dock.transfers(|| assert_eq!(rig.memory.read_u64(0).unwrap(), 0)), 3);
    rig.registers.write_u64(8, 1).unwrap();
    assert_eq!(rig.dock.transfers(|| assert_eq!(rig.memory.read_u64(8).unwrap(), 1)), 2);
    rig.dock.sim.inject(Mishap::CardReset);
    assert_eq!(kind(rig.memory.read_u64(0)), ErrorKind::Stale);
}

#[test]
fn a_card_that_falls_asleep_is_named_and_woken_by_any_read_or_flush() {
    for firmware in FIRMWARES {
        let mut rig = Rig::new(firmware);
        for (index, look) in LOOKS.iter().enumerate() {
            rig.dock.sim.inject(Mishap::CardAsleep);
            let error = look(&rig).unwrap_err();
            assert!(error.message().contains("04:00.0 was asleep, in D3hot"), "{index}: {error}");
            assert_eq!(rig.bridge.recoveries().by_step[&RecoveryStep::Woken], index as u64 + 1);
            rig.remap();
            rig.assert_works();
        }
    }
}

#[test]
fn a_card_that_its_own_driver_put_to_sleep_is_refused_and_left_so() {
    for firmware in FIRMWARES {
        let rig = Rig::new(firmware);
        rig.registers.write_u64(0, 7).unwrap();
        rig.device.write_config(POWER_CONTROL, &[3, 0]).unwrap();
        for look in LOOKS {
            assert!(look(&rig).unwrap_err().message().contains("04:00.0 in D3hot"));
        }
        assert_eq!(rig.device.read_config_u16(POWER_CONTROL).unwrap() & 3, 3);
        rig.device.write_config(POWER_CONTROL, &[0, 0]).unwrap();
        assert_eq!(rig.registers.read_u64(0).unwrap(), 7);

        let audio = rig.bridge.device(Some("04:00.1".parse().unwrap())).unwrap();
        audio.write_config(POWER_CONTROL, &[3, 0]).unwrap();
        assert_eq!(rig.registers.read_u64(0).unwrap(), 7);
    }
}

#[test]
fn bringing_up_names_and_wakes_a_card_that_was_left_asleep() {
    for is_remembered in [true, false] {
        let dock = Dock::new("rx7900xtx");
        dock.device().write_config(POWER_CONTROL, &[3, 0]).unwrap();
        let mut options = dock.options();
        options.layout_cache = options.layout_cache.filter(|_| is_remembered);
        let bridge = Bridge::open(dock.sim.connect(), options).unwrap();
        assert_eq!(bridge.running_layout().unwrap(), None);
        let writes = dock.sim.stats().config_writes;
        bridge.up().unwrap();
        assert_eq!(dock.sim.stats().config_writes == writes + 1, is_remembered);
        let cause = bridge.recoveries().cause_of(RecoveryStep::Woken).cloned().unwrap();
        assert_eq!(cause.message(), "04:00.0 was asleep, in D3hot");
        crate::assert_works(&*bridge.device(None).unwrap());
    }
}
