//! Firmware images, Intel HEX and backups.

#![no_main]

use usbpci::flash::{FirmwareFile, Image};

const CONFIG_SIZE: usize = 0x100;
const SMALLEST_BACKUP: usize = 128 << 10;

fn inspect(bytes: &[u8]) {
    let Ok(file) = FirmwareFile::parse(bytes) else { return };
    if let FirmwareFile::Backup(backup) = &file {
        assert_eq!(backup.bytes(), bytes);
        backup.config().identity();
    }
    if let Ok(image) = file.image() {
        assert!(image.body().len() < image.bytes().len());
        image.version();
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    inspect(bytes);
    // Neither a CRC nor the size of a flash would be found by chance.
    let (config, body) = bytes.split_at(bytes.len().min(CONFIG_SIZE));
    let Ok(image) = Image::pack(body) else { return };
    assert_eq!(Image::parse(image.bytes()).unwrap().body(), body);
    inspect(image.bytes());
    for start in [bytes, &[config, image.bytes()].concat()] {
        let mut flash = vec![0xff; SMALLEST_BACKUP.max(start.len())];
        flash[..start.len()].copy_from_slice(start);
        inspect(&flash);
    }
});
