//! Docks to hook, and the readings of the chip under which that must work.

use std::sync::LazyLock;

use usbpci::Result;
use usbpci::flash::{self, FirmwareFile, FirmwareState, Image, Job, Payload};
use usbpci::usb::DeviceInfo;

use crate::rig::*;
use crate::support::{Dock, released};

/// Field-compatible firmware that is not the built-in one, and like tinygrad's has no warm start:
/// our first release's, under another name. `USBPCI_TEST_DOCK` names another image in its place.
pub static OWN: LazyLock<Image> = LazyLock::new(|| match std::env::var_os("USBPCI_TEST_DOCK") {
    Some(path) => FirmwareFile::load(path).unwrap().image().unwrap(),
    None => {
        let mut code = std::fs::read(released("firmware.bin")).unwrap();
        code[8..30].copy_from_slice(b"custom 0a1b2c3d-CLEAN\0");
        Image::pack(&code).unwrap()
    }
});

/// Every reading of the three disputed facts, as keys.
pub fn readings() -> impl Iterator<Item = String> {
    (0..12).map(|index| {
        let checks = ROM_CHECKS[index % 3];
        let restart = ["keeps", "reloads"][index / 3 % 2];
        let loads = ["xdata", "code"][index / 6];
        format!("rom-checks={checks},restart={restart},code-loads={loads}")
    })
}

pub const ROM_CHECKS: [&str; 3] = ["all", "marker", "sums"];

/// A few bytes that stand for the simulator's model of the field firmware, which is quick to run.
pub fn small_field_image() -> Image {
    Image::pack(b"\x02\x00\x03\xa5usbpci-sim:field\0custom ed4e39b7-CLEAN\0").unwrap()
}

/// The flash of a dock with `image`, once that is hooked.
pub fn hooked_flash(image: &Image) -> Vec<u8> {
    let bench = Bench::new();
    let dock = bench.plug("dock", &flash_with(&config(1), image.bytes()), "");
    write(dock.sim.connect(), Job::Hook, &bench.careful_options()).unwrap();
    dock.sim.flash()
}

pub static SMALL_HOOKED: LazyLock<Vec<u8>> = LazyLock::new(|| hooked_flash(&small_field_image()));

pub fn builtin_name() -> String {
    Image::builtin().name().unwrap()
}

pub fn payload(image: &Image) -> Result<Payload> {
    Payload::new(&FirmwareFile::Image(image.clone()))
}

pub fn load(dock: &Dock, payload: &Payload) -> Result<DeviceInfo> {
    flash::load(&|| dock.connect(), payload, &dock.options(), &mut unobserved)
}

pub fn unload(dock: &Dock) -> Result<Option<DeviceInfo>> {
    flash::unload(&|| dock.connect(), &dock.options(), &mut unobserved)
}

pub fn state(dock: &Dock) -> FirmwareState {
    FirmwareState::read(dock.sim.connect()).unwrap().unwrap()
}
