//! The way back from an image that hangs, and from any other.

use usbpci::flash::{DebugPort, Image, Job, Route};

use crate::rig::*;
use crate::support::{Dock, Tool};

#[test]
fn the_debug_port_and_restore_undo_a_hanging_image() {
    for (firmware, restore) in [("field", "saved"), ("stock", "")] {
        let tool = Tool::new();
        let usbpci = |command: &str| format!("-d sim:rtx3090,fw={firmware},flash=f {command}");
        tool.write("hang", hanging_image().bytes());
        tool.ok(&usbpci("firmware backup -o saved"));
        let before = tool.read("f");
        tool.ok(&usbpci("firmware flash hang --yes --ftdi"));
        assert!(tool.fails(1, &usbpci("up")).contains("recover --ftdi"));
        tool.fails(1, &usbpci("firmware restore saved --yes"));

        tool.ok(&usbpci("firmware recover --ftdi"));
        tool.ok(&usbpci(&format!("firmware restore {restore} --yes")));
        assert!(tool.read("f") == before);
        tool.ok(&usbpci("up"));
        tool.ok(&usbpci("firmware verify saved"));
        assert!(tool.fails(1, &usbpci("firmware verify hang")).contains("at 0x100"));
    }
}

#[test]
fn a_reset_without_the_strap_boots_the_flash_again() {
    let dock = Dock::new("empty,fw=field");
    let mut port = DebugPort::open(dock.sim.debug_port()).unwrap();
    port.enter_rom().unwrap();
    assert_eq!(dock.sim.connect().info().interface_class, 0x08);
    port.reset().unwrap();
    assert_eq!(dock.sim.connect().info().interface_class, 0xff);
    assert!(DebugPort::open(dock.sim.connect()).is_err(), "the bridge is no FT230X");
}

#[test]
fn restore_brings_back_every_byte_by_each_readable_route() {
    for model in ["field", "stock"] {
        let tool = Tool::new();
        let mut before = flash_with(&config(1), image(model, 1, 300).bytes());
        before[0x1_8000] = 0x42;
        tool.write("saved", &before);
        let mut changed = flash_with(&config(1), image(model, 2, 5000).bytes());
        changed[0x1_f000] = 0x17;
        tool.write("f", changed);
        tool.ok("-d sim:empty,flash=f firmware restore saved --yes");
        assert!(tool.read("f") == before, "{model}");
    }
}

#[test]
fn an_image_that_crashes_the_cpu_does_not_fail_its_own_recovery() {
    let tool = Tool::new();
    let illegal_opcode = Image::pack(&[0xa5]).unwrap();
    tool.write("f", flash_with(&config(1), illegal_opcode.bytes()));
    tool.write("new", image("field", 1, 300).bytes());
    let flash = "-d sim:empty,flash=f firmware flash new --yes --accept-brick-risk";
    assert!(tool.fails(1, flash).contains("a complete image that hangs"));
    tool.ok("-d sim:empty,flash=f firmware recover --ftdi");
    tool.ok(&format!("{flash} --without-config"));
}

#[test]
fn a_rom_that_chokes_on_the_probe_at_usb_2_can_still_be_flashed() {
    let (bench, new) = (Bench::new(), image("field", 1, 300));
    let dock = bench.plug("dock", &flash_with(&config(1), &[]), "speed=high");
    let (fault, fired) = Fired::new();
    let garbling = |spoilt: &'static [u8]| {
        let fault = fault.clone();
        Cable::new(&dock.sim, move |_, cdb, completion| {
            if spoilt.contains(&cdb[0]) && completion.buffer.starts_with(b"USBS") {
                completion.buffer[4] ^= 1;
                fault.fire();
            }
        })
    };
    let flash = |cable| write(cable, Job::Flash(&new), &bench.options_for(Route::Rom));
    flash(garbling(&[0xe4, 0x12])).unwrap_err();
    assert_eq!(dock.sim.stats().flash_changes, 0, "a bad cable is not taken for a ROM");
    let earlier = fired.count();
    flash(garbling(&[0xe4])).unwrap();
    assert!(fired.count() > earlier);
    assert!(dock.sim.flash() == flash_with(&config(1), new.bytes()));
}
