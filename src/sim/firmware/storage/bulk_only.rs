//! The device's side of USB mass storage's bulk-only transport.

use super::commands::Target;
use crate::sim::chip::Chip;
use crate::sim::firmware::whole::Reply;

/// More than any command takes, so that a host cannot make the model hoard data.
const LONGEST_DATA: usize = 1 << 20;
const PASSED: u8 = 0;
const FAILED: u8 = 1;
const PHASE_ERROR: u8 = 2;

#[derive(Default)]
enum Stage {
    #[default]
    Command,
    DataOut(Wrapper, Vec<u8>),
    /// The data that is left, then the status.
    DataIn(Vec<u8>, Vec<u8>),
    Status(Vec<u8>),
    /// After an invalid command both endpoints stall until a mass-storage reset.
    Wedged,
}

struct Wrapper {
    tag: [u8; 4],
    length: usize,
    is_in: bool,
    cdb: [u8; 16],
}

#[derive(Default)]
pub(super) struct Transport {
    stage: Stage,
    in_halted: bool,
    out_halted: bool,
}

impl Wrapper {
    fn parse(bytes: &[u8]) -> Option<Self> {
        let (header, cdb) = bytes.strip_prefix(b"USBC")?.split_first_chunk()?;
        let &[t0, t1, t2, t3, l0, l1, l2, l3, flags @ (0 | 0x80), 0, 1..=16] = header else {
            return None;
        };
        Some(Self {
            tag: [t0, t1, t2, t3],
            length: u32::from_le_bytes([l0, l1, l2, l3]) as usize,
            is_in: flags != 0,
            cdb: cdb.try_into().ok()?,
        })
    }

    fn status(&self, moved: usize, status: u8) -> Vec<u8> {
        let residue = ((self.length - moved) as u32).to_le_bytes();
        [b"USBS".as_slice(), &self.tag, &residue, &[status]].concat()
    }
}

impl Transport {
    /// The halts stay, as the specification says.
    pub fn reset(&mut self) {
        self.stage = Stage::Command;
    }

    pub fn clear_halt(&mut self, endpoint: u8) {
        self.in_halted &= endpoint != 0x81;
        self.out_halted &= endpoint != 0x02;
    }

    pub fn receive(&mut self, chip: &mut Chip, target: &mut Target, bytes: &[u8]) -> Reply {
        if self.out_halted {
            return Reply::Stall;
        }
        self.stage = match std::mem::take(&mut self.stage) {
            Stage::Command => match Wrapper::parse(bytes) {
                Some(wrapper) => self.begin(chip, target, wrapper),
                None => {
                    let detail = format!("{} bytes that are no command", bytes.len());
                    chip.violations.record("bulk-only", detail);
                    Stage::Wedged
                }
            },
            Stage::DataOut(wrapper, mut data) => {
                data.extend_from_slice(&bytes[..bytes.len().min(wrapper.length - data.len())]);
                if data.len() < wrapper.length {
                    Stage::DataOut(wrapper, data)
                } else {
                    let passed = target.execute(chip, &wrapper.cdb, &data).is_some();
                    Stage::Status(wrapper.status(data.len(), if passed { PASSED } else { FAILED }))
                }
            }
            stage => {
                self.stage = stage;
                return if matches!(self.stage, Stage::Wedged) {
                    Reply::Stall
                } else {
                    Reply::NotYet
                };
            }
        };
        Reply::Done(Vec::new())
    }

    pub fn send(&mut self, length: usize) -> Reply {
        match &mut self.stage {
            _ if self.in_halted => Reply::Stall,
            Stage::Wedged => Reply::Stall,
            Stage::Command | Stage::DataOut(..) => Reply::NotYet,
            Stage::DataIn(data, status) => {
                let piece = data.drain(..length.min(data.len())).collect();
                if data.is_empty() {
                    self.stage = Stage::Status(std::mem::take(status));
                }
                Reply::Done(piece)
            }
            Stage::Status(status) => {
                let status = std::mem::take(status);
                self.stage = Stage::Command;
                Reply::Done(status)
            }
        }
    }

    fn begin(&mut self, chip: &mut Chip, target: &mut Target, wrapper: Wrapper) -> Stage {
        if wrapper.length > 0 && !wrapper.is_in {
            if wrapper.length <= LONGEST_DATA && target.takes_data() {
                return Stage::DataOut(wrapper, Vec::new());
            }
            self.out_halted = true;
            return Stage::Status(wrapper.status(0, FAILED));
        }
        let status = match target.execute(chip, &wrapper.cdb, &[]) {
            Some(data) if data.len() > wrapper.length => PHASE_ERROR,
            Some(data) if !data.is_empty() => {
                let status = wrapper.status(data.len(), PASSED);
                return Stage::DataIn(data, status);
            }
            Some(_) => PASSED,
            None => FAILED,
        };
        self.in_halted |= wrapper.length > 0;
        Stage::Status(wrapper.status(0, status))
    }
}
