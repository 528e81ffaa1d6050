//! The ROM's reading of the flash, and what a dock's flash holds when it leaves the factory.

use crate::Result;
use crate::sim::cpu;
use crate::sim::spec::{Build, FirmwareChoice, RomChecks};

const CAPACITY: usize = 256 << 10;
const IMAGE: usize = 0x100;
/// An image whose code begins with one of these stands for that firmware model.
const FIELD_TAG: &[u8] = b"usbpci-sim:field";
const STOCK_TAG: &[u8] = b"usbpci-sim:stock";
/// The field firmware's stand-in starts as that firmware does, with a jump, so that it can be
/// hooked and loaded. A CPU that comes to the illegal opcode and the tag hands over to the model.
const FIELD_START: &[u8] = b"\x02\x00\x03\xA5usbpci-sim:field";
pub const STOCK_VERSION: [u8; 6] = [0x24, 0x04, 0x17, 0x85, 0x00, 0x00];

/// What the ROM has put in code RAM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Program {
    /// Nothing: the ROM serves USB itself.
    Rom,
    Stock,
    Field,
    Code(Vec<u8>),
}

/// The USB identity in configuration block 0.
pub struct Label {
    pub ids: [u16; 3],
    pub serial: String,
    pub manufacturer: String,
    pub product: String,
}

/// What boots from `flash`.
pub fn program(flash: &[u8], checks: RomChecks) -> Program {
    let checked = match checks {
        RomChecks::All => 0..6,
        RomChecks::Marker => 0..1,
        RomChecks::Sums => 1..6,
    };
    let checked_body = || {
        let (length, rest) = flash[IMAGE..].split_first_chunk()?;
        let (body, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        let is_sound = rest.get(checked.clone())? == &trailer(body)[checked.clone()];
        (!body.is_empty() && is_sound).then_some(body)
    };
    match checked_body() {
        None => Program::Rom,
        Some(body) if body.starts_with(FIELD_TAG) || body.starts_with(FIELD_START) => {
            Program::Field
        }
        Some(body) if body.starts_with(STOCK_TAG) => Program::Stock,
        Some(body) => Program::Code(body.into()),
    }
}

/// Whether `code`, at which a CPU has stopped, stands for the field firmware.
pub fn is_field_model(code: &[u8]) -> bool {
    code.starts_with(&FIELD_START[3..])
}

pub fn label(flash: &[u8]) -> Option<Label> {
    let text = |start: usize, len| {
        let bytes = flash[start..start + len].iter().take_while(|&&byte| byte != 0xFF);
        bytes.map(|&byte| char::from(byte)).collect()
    };
    (flash[0x7E] == 0x5A && flash[0x7F] == sum(&flash[4..0x7F])).then(|| Label {
        ids: [0x74, 0x76, 0x78].map(|at| u16::from_le_bytes([flash[at], flash[at + 1]])),
        serial: text(0x04, 20),
        manufacturer: text(0x18, 36),
        product: text(0x44, 32),
    })
}

/// A flash that boots `firmware`. For the ROM it is blank.
pub fn factory(firmware: &FirmwareChoice, build: Build) -> Result<Vec<u8>> {
    let mut flash = vec![0xFF; CAPACITY];
    let body = match firmware {
        FirmwareChoice::Rom => return Ok(flash),
        FirmwareChoice::Field => {
            stand_in(&[FIELD_START, b"\0", build.product().as_bytes(), b"\0"].concat(), 9_000)
        }
        FirmwareChoice::Stock => {
            let mut body = stand_in(STOCK_TAG, 98_006);
            body[0x200..0x206].copy_from_slice(&STOCK_VERSION);
            body
        }
        FirmwareChoice::Image(path) => cpu::image::load(path)?,
        FirmwareChoice::Usbpci => include_bytes!("../../../firmware/usbpci.bin").into(),
    };
    let config = match firmware {
        FirmwareChoice::Stock => config([0x174C, 0x2464, 0x0100], "ASMedia", "ASM246X series"),
        _ => config([0xADD1, 0x0001, 0x0100], "tiny", "USB 3.2 PCIe TinyEnclosure"),
    };
    let used = [&config, &(body.len() as u32).to_le_bytes()[..], &body, &trailer(&body)].concat();
    flash[..used.len()].copy_from_slice(&used);
    Ok(flash)
}

/// As long as the real firmware, so that flashing it is the same work.
fn stand_in(tag: &[u8], len: usize) -> Vec<u8> {
    let mut body = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut body);
    body[..tag.len()].copy_from_slice(tag);
    body
}

fn config(ids: [u16; 3], manufacturer: &str, product: &str) -> Vec<u8> {
    let mut bytes = vec![0xFF; IMAGE];
    for (at, field) in [
        (0x04, b"SIMULATED0001".as_slice()),
        (0x18, manufacturer.as_bytes()),
        (0x3C, b"ASMT"),
        (0x44, product.as_bytes()),
        (0x64, b"2464 NVMe"),
        (0x74, ids.map(u16::to_le_bytes).as_flattened()),
        (0x7A, &[0xCF, 0xFF, 0x02, 0xFF, 0x5A]),
        (0x84, b"usbpci"),
        (0xAC, b"Simulated dock"),
        (0xFE, &[0xA5]),
    ] {
        bytes[at..at + field.len()].copy_from_slice(field);
    }
    for block in bytes.chunks_mut(0x80) {
        block[0x7F] = sum(&block[4..0x7F]);
    }
    bytes
}

fn trailer(body: &[u8]) -> [u8; 6] {
    let [a, b, c, d] = crc32fast::hash(body).to_le_bytes();
    [0xA5, sum(body), a, b, c, d]
}

fn sum(bytes: &[u8]) -> u8 {
    bytes.iter().map(|&byte| u64::from(byte)).sum::<u64>() as u8
}
