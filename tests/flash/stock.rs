//! Driving a card through stock firmware, and the bulk-only transport beneath.

use usbpci::ErrorKind;
use usbpci::asm24::{Bank, Bridge};
use usbpci::usb::{Completion, Fault};

use crate::rig::{Cable, Fired, config, flash_with};
use crate::support::{CARDS, Dock, SPEEDS, Tool};

#[test]
fn every_card_comes_up_as_it_does_on_the_field_firmware() {
    for card in CARDS {
        let expected = Dock::new(&format!("{card},fw=field")).bridge().up().unwrap();
        for speed in SPEEDS {
            let dock = Dock::new(&format!("{card},fw=stock,speed={speed}"));
            assert_eq!(dock.bridge().up().unwrap(), expected, "{card} {speed}");
        }
    }
}

#[test]
fn unchanged_register_bytes_are_skipped() {
    let dock = Dock::new("rx7900xtx,fw=stock");
    let device = dock.device();
    let read = |offset| dock.transfers(|| device.read_config(offset, &mut [0; 4]).unwrap());
    read(0);
    // Three pokes of two transfers and two reads of three; then one poke for one address byte.
    assert_eq!((read(0), read(8)), (12, 14));
}

#[test]
fn the_tool_says_what_needs_other_firmware() {
    let tool = Tool::new();
    assert!(tool.ok("-d sim:rtx3090,fw=stock lspci").contains("02:00.0"));
    assert!(tool.ok("-d sim:rtx3090,fw=stock status").contains("up, Gen3"));
    tool.ok("-d sim:rtx3090,fw=stock bar read 1 0 64");
    for line in ["sim:rtx3090,fw=stock power off", "sim:rtx3090,fw=rom up"] {
        assert!(tool.fails(1, &format!("-d {line}")).contains("firmware flash"), "{line}");
    }
    tool.write("f", flash_with(&config(1), &[]));
    assert!(tool.fails(1, "-d sim:rtx3090,flash=f,speed=high up").contains("boot ROM"));
}

#[test]
fn the_storage_driver_is_detached_only_with_consent() {
    let tool = Tool::new();
    let dock = "-d sim:rtx3090,fw=stock,driver=bound";
    let stderr = tool.fails(1, &format!("{dock} up"));
    assert!(stderr.contains("Take it over?") && stderr.contains("--detach"), "{stderr}");
    tool.ok(&format!("{dock} up --detach"));
    tool.fails(1, &format!("{dock} status"));
    tool.ok(&format!("{dock} status --detach"));
    tool.fails(1, &format!("{dock} firmware backup"));
    tool.ok(&format!("{dock} firmware backup --yes"));
}

#[test]
fn an_asm236x_under_its_makers_name_is_recognised() {
    let dock = Dock::new("empty,fw=stock");
    let mut cable = Cable::new(&dock.sim, |_, _, _| {});
    cable.rewrite = |cdb| cdb[2] ^= if cdb[0] == 0xe4 { 0x50 } else { 0 };
    let error = Bridge::open(cable, dock.options()).unwrap_err();
    assert!(error.message().contains("is an ASM236x"), "{error}");
}

#[test]
fn a_refusal_comes_with_its_sense_data() {
    let dock = Dock::new("empty,fw=stock");
    let mut cable = Cable::new(&dock.sim, |_, _, _| {});
    cable.rewrite = |cdb| cdb[2] ^= if cdb[..5] == [0xe4, 1, 0x50, 0x12, 0x34] { 7 } else { 0 };
    let bridge = Bridge::open(cable, dock.options()).unwrap();
    let error = bridge.read_xdata(Bank::Main, 0x1234, &mut [0]).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(error.message().contains("sense key 05, code 24/00"), "{error}");
    bridge.read_xdata(Bank::Main, 0x1235, &mut [0]).unwrap();
}

#[test]
fn a_command_that_meets_a_unit_attention_is_sent_again() {
    let dock = Dock::new("empty,fw=stock");
    let ((sending, sent), (fault, fired)) = (Fired::new(), Fired::new());
    let cable = Cable::new(&dock.sim, move |_, cdb, completion| match completion.buffer.len() {
        13 if cdb[..5] == [0xe4, 3, 0x50, 0x07, 0xf0] => {
            completion.buffer[12] = (sending.count() == 0).into();
            sending.fire();
        }
        18 if cdb[0] == 0x03 && sending.count() == 1 => {
            completion.buffer[2] = 0x06;
            fault.fire();
        }
        _ => {}
    });
    let (bridge, mut version) = (Bridge::open(cable, dock.options()).unwrap(), [0; 3]);
    bridge.read_xdata(Bank::Main, 0x07f0, &mut version).unwrap();
    assert_eq!((version, fired.count(), sent.count()), ([0x24, 0x04, 0x17], 1, 2));
}

#[test]
fn a_broken_exchange_fails_and_the_next_one_works() {
    type Spoil = fn(&mut Completion);
    let spoilers: [(&[u8], Spoil, &str); 5] = [
        (b"USBS", |status| status.buffer[4] ^= 1, "no valid status"),
        (b"USBS", |status| status.buffer[12] = 2, "phase error"),
        (b"USBS", |status| status.buffer.resize(5), "no valid status"),
        (b"USBC", |command| command.status = Err(Fault::Stall), "stalled"),
        (b"\0\0", |data| data.status = Err(Fault::Io), "I/O error"),
    ];
    for (stage, spoil, reason) in spoilers {
        let dock = Dock::new("empty,fw=stock");
        dock.bridge().write_xdata(Bank::Main, 0x1234, &[0; 2]).unwrap();
        let cable = Cable::new(&dock.sim, move |_, cdb, completion| {
            if cdb[3..5] == [0x12, 0x34] && completion.buffer.starts_with(stage) {
                spoil(completion);
            }
        });
        let bridge = Bridge::open(cable, dock.options()).unwrap();
        let error = bridge.read_xdata(Bank::Main, 0x1234, &mut [0; 2]).unwrap_err();
        assert!(error.message().contains(reason), "{error}");
        let mut version = [0; 3];
        bridge.read_xdata(Bank::Main, 0x07f0, &mut version).unwrap();
        assert_eq!(version, [0x24, 0x04, 0x17]);
    }
}
