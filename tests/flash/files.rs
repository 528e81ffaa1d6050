//! Telling files apart, packing them, and refusing bad ones before any write.

use proptest::prelude::*;
use usbpci::flash::{FirmwareFile, Image};

use crate::rig::{config, flash_with, image};
use crate::support::{Tool, noise};

/// `123456789` has the CRC-32 cbf43926, the standard check value.
const PACKED_DIGITS: &[u8] = b"\x09\0\0\x00123456789\xa5\xdd\x26\x39\xf4\xcb";
const HEX: &str = ":03000000020006F5\n:0200060080FE7A\n:00000001FF\n";

fn asm236x_image(marker: u8) -> Vec<u8> {
    let mut body = noise(1, 0x301);
    body[0x200..0x206].copy_from_slice(&[0x23, 0x09, 0x27, 0x91, 0x00, 0x00]);
    let sum = body.iter().fold(0, |sum, byte| byte.wrapping_add(sum));
    [&[0x01, 0x03][..], &body, &[marker, sum], &[0; 11]].concat()
}

#[test]
fn info_tells_the_kinds_apart() {
    let tool = Tool::new();
    let info = |bytes: &[u8]| {
        tool.write("file", bytes);
        tool.json("firmware info file")
    };
    let packed = info(PACKED_DIGITS);
    assert_eq!((&packed["kind"], &packed["chip"]), (&"image".into(), &"ASM2464".into()));
    assert_eq!(packed["image"]["crc32"], "cbf43926");
    assert!(packed["image"]["known_as"].is_null());

    assert_eq!(info(&asm236x_image(0x5a))["chip"], "ASM2362");
    assert_eq!(info(&asm236x_image(0x4b))["image"]["version"], "230927_91_00_00");
    let old_backup = info(&[&config(1)[..0x80], &asm236x_image(0x4b)].concat());
    assert_eq!((&old_backup["kind"], &old_backup["chip"]), (&"backup".into(), &"ASM2364".into()));

    let backup = info(&flash_with(&config(7), PACKED_DIGITS));
    assert_eq!(backup["config"]["usb"]["serial"], "DOCK7");
    assert_eq!(backup["image"]["code_size"], 9);
    assert_eq!(info(&flash_with(&[], &[]))["config"]["blocks"][0], "blank");

    assert_eq!(info(HEX.as_bytes())["kind"], "intel-hex");
    // This jump reads as a length of 0x102.
    assert_eq!(info(&[2, 1, 0, 0, 0x32, 0, 0, 0])["kind"], "binary");
}

#[test]
fn info_shows_the_name_of_a_build() {
    let tool = Tool::new();
    for (strings, name, firmware) in [
        ("tiny\0custom 0a1b2c3d-CLEAN\0", "custom 0a1b2c3d-CLEAN", "field"),
        ("\"custom v0.1\0", "custom v0.1", "field"),
        ("\"a86b682f-DIRTY\0", "a86b682f-DIRTY", "field"),
        ("custom usbpci 0123abcd\0", "custom usbpci 0123abcd", "usbpci"),
    ] {
        let code = [&[2, 0, 3, 0x80, 0xfe], strings.as_bytes()].concat();
        tool.write("build", Image::pack(&code).unwrap().bytes());
        assert!(tool.ok("firmware info build").contains(&format!("Version   {name}\n")));
        assert_eq!(tool.json("firmware info build")["image"]["firmware"], firmware);
    }
}

#[test]
fn an_archive_is_to_be_unpacked() {
    let tool = Tool::new();
    tool.write("download.zip", [b"PK\x03\x04", &noise(1, 300)[..]].concat());
    let stderr = tool.fails(1, "firmware info download.zip");
    assert!(stderr.contains("unpack it, and use the .bin file inside"), "{stderr}");
}

#[test]
fn pack_wraps_binaries_and_hex_as_people_save_them() {
    let tool = Tool::new();
    tool.write("code", "123456789");
    tool.ok("firmware pack code -o digits");
    assert_eq!(tool.read("digits"), PACKED_DIGITS);
    assert!(tool.fails(1, "firmware pack digits -o twice").contains("an image already"));

    tool.write("code", format!("\u{feff}\r\n{}", HEX.to_lowercase().replace('\n', " \r\n")));
    tool.ok("firmware pack code -o image");
    let packed = Image::parse(&tool.read("image")).unwrap();
    assert_eq!(packed.body(), [2, 0, 6, 0xff, 0xff, 0xff, 0x80, 0xfe]);

    tool.write("backup", flash_with(&config(1), PACKED_DIGITS));
    assert!(tool.fails(1, "firmware pack code -o backup").contains("never overwritten"));
}

#[test]
fn a_download_that_went_wrong_is_not_packed() {
    let tool = Tool::new();
    let utf16 = format!("\u{feff}{HEX}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (bytes, reason) in [
        ("\r\n<!DOCTYPE html>\r\n<title>firmware.bin · Files</title>".into(), "web page"),
        ("404: Not Found".into(), "text"),
        (format!("; built today\n{HEX}").into(), "text"),
        (utf16, "UTF-16"),
        ([b"PK\x03\x04", &noise(1, 300)[..]].concat(), "ZIP archive"),
        ([b"\x1f\x8b\x08\0", &noise(1, 300)[..]].concat(), "gzip archive"),
    ] {
        tool.write("download", bytes);
        let stderr = tool.fails(1, "firmware pack download -o image");
        assert!(stderr.contains(reason), "{reason}: {stderr}");
    }
}

#[test]
fn faulty_hex_is_refused_with_its_line() {
    for (text, reason) in [
        (HEX.replace("7A", "7B"), "line 2"),
        (HEX.replace(":00000001FF", ""), "no end record"),
        (format!(":0100000003FC\n{HEX}"), "already has another value"),
        (format!(":020000040001F9\n{HEX}"), "outside the 64 KiB"),
        (HEX.replace(":03000000020006F5", ""), "no code at address 0"),
        (HEX.replace("80", "é"), "not a record"),
    ] {
        let error = FirmwareFile::parse(text.as_bytes()).unwrap_err();
        assert!(error.message().contains(reason), "{error}");
    }
}

#[test]
fn bad_images_are_refused_with_the_reason_before_any_write() {
    let good = image("field", 1, 700).bytes().to_vec();
    let flipped = |at: usize| {
        let mut bytes = good.clone();
        bytes[at] ^= 0x10;
        bytes
    };
    let tool = Tool::new();
    let before = flash_with(&config(1), image("field", 2, 100).bytes());
    tool.write("flash", &before);
    for (bytes, reason) in [
        (good[..400].to_vec(), "truncated: 400 of its 710 bytes"),
        (good[..709].to_vec(), "truncated"),
        (flipped(300), "its checksum is"),
        (flipped(704), "its end marker is"),
        (flipped(709), "its CRC-32 is"),
        (flipped(3), "length field"),
        ([&good[..], b"more"].concat(), "4 bytes of something else"),
        (asm236x_image(0x4b), "wrong chip, an ASM2364"),
        (good[4..704].to_vec(), "firmware pack"),
        (HEX.into(), "firmware pack"),
        (before[..70_000].to_vec(), "backup is truncated"),
        (flash_with(&config(1), &flipped(300)), "in the backup"),
        (Vec::new(), "empty"),
    ] {
        tool.write("bad", bytes);
        let line = "-d sim:empty,flash=flash firmware flash bad --yes --accept-brick-risk";
        let stderr = tool.fails(1, line);
        assert!(stderr.contains(reason), "{reason}: {stderr}");
        assert!(tool.read("flash") == before);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: prop::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_damage_to_an_image_goes_unnoticed(
        body in prop::collection::vec(any::<u8>(), 1..600),
        at: prop::sample::Index,
        change in 1..=255u8,
    ) {
        let packed = Image::pack(&body).unwrap();
        let mut bytes = packed.bytes().to_vec();
        prop_assert_eq!(FirmwareFile::parse(&bytes).unwrap(), FirmwareFile::Image(packed));
        let is_flashable = |bytes: &[u8]| {
            let image = FirmwareFile::parse(bytes).and_then(|file| file.image());
            image.is_ok_and(|image| usbpci::flash::Job::Flash(&image).image().is_ok())
        };
        let at = at.index(bytes.len());
        prop_assert!(!is_flashable(&bytes[..at]));
        bytes[at] ^= change;
        prop_assert!(!is_flashable(&bytes));
    }
}
