//! The SCSI commands. How the vendor's code erases is not published, so the model does it in
//! the way that loses most at a power cut: whole units, with the configuration put back after.

use crate::sim::chip::Chip;
use crate::sim::chip::regs::BOOT_MODE;
use crate::sim::flash::{BLOCK, PAGE, SECTOR};
use crate::sim::timing::MILLISECOND;

/// A sense key and its code.
type Sense = (u8, u8);
const NO_MEDIUM: Sense = (0x02, 0x3A);
const ABORTED: Sense = (0x0B, 0x00);
const UNKNOWN_COMMAND: Sense = (0x05, 0x20);
const BAD_FIELD: Sense = (0x05, 0x24);

const CONFIG_BLOCK: usize = 0x80;
const CONFIG: usize = 2 * CONFIG_BLOCK;
const ALL_PROTECTED: u8 = 0x1C;

/// Which of the two programs answers the commands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Rom,
    Stock,
}

pub(super) struct Target {
    pub role: Role,
    /// Enumeration is the first.
    pub port_resets: u32,
    sense: Sense,
}

impl Target {
    pub fn new(role: Role) -> Self {
        Self { role, port_resets: 0, sense: (0, 0) }
    }

    /// On one host the ROM took no data until its port had been reset once more.
    pub fn takes_data(&mut self) -> bool {
        self.sense = ABORTED;
        self.role == Role::Stock || self.port_resets > 1
    }

    /// The data to send back, or `None` for CHECK CONDITION.
    pub fn execute(&mut self, chip: &mut Chip, cdb: &[u8; 16], data: &[u8]) -> Option<Vec<u8>> {
        let outcome = self.dispatch(chip, cdb, data);
        self.sense = outcome.as_ref().err().copied().unwrap_or_default();
        chip.check_power();
        outcome.ok()
    }

    fn dispatch(&self, chip: &mut Chip, cdb: &[u8; 16], data: &[u8]) -> Result<Vec<u8>, Sense> {
        let &[opcode, first, second, third, fourth, fifth, ..] = cdb;
        let length = u32::from_be_bytes([second, third, fourth, fifth]) as usize;
        let address = u16::from_be_bytes([third, fourth]);
        let cut = |bytes: &[u8]| Ok(bytes[..bytes.len().min(fourth.into())].to_vec());
        match (opcode, first, second) {
            (0x00 | 0x25 | 0x28 | 0x2A, ..) => return Err(NO_MEDIUM),
            (0x03, ..) => {
                let (key, code) = self.sense;
                return cut(&[0x70, 0, key, 0, 0, 0, 0, 10, 0, 0, 0, 0, code, 0, 0, 0, 0, 0]);
            }
            (0x12, 0, _) => return cut(b"\0\x80\x02\x02\x1f\0\0\0ASMT    2464 NVMe       0   "),
            // Nobody has seen the ROM answer these.
            (0xE0 | 0xE2 | 0xE4 | 0xE5, ..) if self.role == Role::Rom => {
                return Err(UNKNOWN_COMMAND);
            }
            (0xE0, 0x50, block @ (0 | 1)) => {
                let start = usize::from(block) * CONFIG_BLOCK;
                return Ok(chip.flash.cells()[start..start + CONFIG_BLOCK].to_vec());
            }
            (0xE1, 0x50, block @ (0 | 1)) if data.len() == CONFIG_BLOCK => {
                let mut config = chip.flash.cells()[..CONFIG].to_vec();
                config[usize::from(block) * CONFIG_BLOCK..][..CONFIG_BLOCK].copy_from_slice(data);
                rewrite(chip, 0, SECTOR, &config);
            }
            (0xE2, 0x50, _) if length <= BLOCK - CONFIG => {
                return Ok(chip.flash.cells()[CONFIG..][..length].to_vec());
            }
            (0xE2, 0xD0, _) if length <= BLOCK => {
                return Ok(chip.flash.cells()[BLOCK..][..length].to_vec());
            }
            (0xE3, 0x50 | 0xD0, _) if length == 0 => {}
            (0xE3, 0x50, _) if length == data.len() && length <= BLOCK - CONFIG => {
                rewrite(chip, 0, BLOCK, &[&chip.flash.cells()[..CONFIG], data].concat());
            }
            (0xE3, 0xD0, _) if length == data.len() && length <= BLOCK => {
                rewrite(chip, BLOCK, BLOCK, data);
            }
            (0xE4, count, 0x50 | 0x51) => {
                let addresses = (0..count.into()).map(|offset| address.wrapping_add(offset));
                return Ok(addresses.map(|at| chip.read_banked(second & 1, at)).collect());
            }
            (0xE5, value, 0x50 | 0x51) => chip.write_banked(second & 1, address, value),
            (0xE8, 0x51, _) => chip.flash.set_status(ALL_PROTECTED),
            (0xE8, 0x50, _) => {
                chip.modify(BOOT_MODE, 0xFE, 0x00);
                chip.restart_requested = true;
            }
            (0x12 | 0xE0..=0xE5, ..) => return Err(BAD_FIELD),
            _ => return Err(UNKNOWN_COMMAND),
        }
        Ok(Vec::new())
    }
}

/// Erases `size` bytes at `start`, and programs `data` there.
fn rewrite(chip: &mut Chip, start: usize, size: usize, data: &[u8]) {
    chip.flash.set_status(0);
    chip.flash.erase(start, size);
    for (page, address) in data.chunks(PAGE).zip((start..).step_by(PAGE)) {
        if page.iter().any(|&byte| byte != 0xFF) {
            chip.flash.program(address, page);
        }
    }
    chip.spend((size / SECTOR + data.len() / PAGE) as u64 * MILLISECOND);
}
