//! NVMe submission queue entries.

use std::fmt;

pub(super) const COMMAND_SIZE: usize = 64;

const IDENTIFY: u8 = 0x06;
const CREATE_COMPLETION_QUEUE: u8 = 0x05;
const CREATE_SUBMISSION_QUEUE: u8 = 0x01;
const SET_FEATURES: u8 = 0x09;
const FLUSH: u8 = 0x00;
const WRITE: u8 = 0x01;
const READ: u8 = 0x02;
const PHYSICALLY_CONTIGUOUS: u32 = 1;
const INTERRUPTS_ENABLED: u32 = 1 << 1;
const NUMBER_OF_QUEUES: u32 = 0x07;

/// Which structure an Identify command returns.
#[derive(Clone, Copy)]
pub(super) enum Structure {
    Namespace,
    Controller,
    ActiveNamespaces,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Command {
    name: &'static str,
    opcode: u8,
    namespace: u32,
    /// The first data page, and the second or the list of the rest.
    pages: [u64; 2],
    /// Command dwords 10 to 12.
    operands: [u32; 3],
}

impl Command {
    pub fn identify(structure: Structure, namespace: u32, page: u64) -> Self {
        let operands = [structure as u32, 0, 0];
        Self { name: "identify", opcode: IDENTIFY, namespace, pages: [page, 0], operands }
    }

    /// Asks for one pair of I/O queues. A drive may refuse to create any before this.
    pub fn request_queues() -> Self {
        let operands = [NUMBER_OF_QUEUES, 0, 0];
        Self { name: "set number of queues", opcode: SET_FEATURES, operands, ..Self::default() }
    }

    /// The commands that create queue pair `id`, completion queue first. With `interrupts` it
    /// raises vector 0, as the admin queue does.
    pub fn create_queues(
        id: u16,
        entries: u16,
        [submission, completion]: [u64; 2],
        interrupts: bool,
    ) -> [Self; 2] {
        let signal = if interrupts { INTERRUPTS_ENABLED } else { 0 };
        let create = |opcode, page, flags| Self {
            name: "create queue",
            opcode,
            pages: [page, 0],
            operands: [u32::from(entries - 1) << 16 | u32::from(id), flags, 0],
            ..Self::default()
        };
        [
            create(CREATE_COMPLETION_QUEUE, completion, signal | PHYSICALLY_CONTIGUOUS),
            create(
                CREATE_SUBMISSION_QUEUE,
                submission,
                u32::from(id) << 16 | PHYSICALLY_CONTIGUOUS,
            ),
        ]
    }

    pub fn read(namespace: u32, lba: u64, blocks: u32, pages: [u64; 2]) -> Self {
        let operands = [lba as u32, (lba >> 32) as u32, blocks - 1];
        Self { name: "read", opcode: READ, namespace, pages, operands }
    }

    pub fn write(namespace: u32, lba: u64, blocks: u32, pages: [u64; 2]) -> Self {
        Self { name: "write", opcode: WRITE, ..Self::read(namespace, lba, blocks, pages) }
    }

    pub fn flush(namespace: u32) -> Self {
        Self { name: "flush", opcode: FLUSH, namespace, ..Self::default() }
    }

    pub fn encode(&self, id: u16) -> [u8; COMMAND_SIZE] {
        let mut entry = [0; COMMAND_SIZE];
        entry[0] = self.opcode;
        entry[2..4].copy_from_slice(&id.to_le_bytes());
        entry[4..8].copy_from_slice(&self.namespace.to_le_bytes());
        entry[24..40].copy_from_slice(self.pages.map(u64::to_le_bytes).as_flattened());
        entry[40..52].copy_from_slice(self.operands.map(u32::to_le_bytes).as_flattened());
        entry
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} command", self.name)?;
        if matches!(self.name, "read" | "write") {
            write!(
                f,
                " at block {}",
                u64::from(self.operands[1]) << 32 | u64::from(self.operands[0])
            )?;
        }
        Ok(())
    }
}
