//! NVMe submission queue entries.

use std::fmt;
use std::time::Duration;

pub(super) const COMMAND_SIZE: usize = 64;

const GET_LOG_PAGE: u8 = 0x02;
const IDENTIFY: u8 = 0x06;
const GET_FEATURES: u8 = 0x0a;
const CREATE_COMPLETION_QUEUE: u8 = 0x05;
const CREATE_SUBMISSION_QUEUE: u8 = 0x01;
const SET_FEATURES: u8 = 0x09;
const FLUSH: u8 = 0x00;
const WRITE: u8 = 0x01;
const READ: u8 = 0x02;
const PHYSICALLY_CONTIGUOUS: u32 = 1;
const INTERRUPTS_ENABLED: u32 = 1 << 1;
const NUMBER_OF_QUEUES: u32 = 0x07;
const HEALTH_LOG: u32 = 0x02;
const ALL_NAMESPACES: u32 = u32::MAX;
/// An opcode's low two bits give the direction of its data.
const DIRECTION: u8 = 0b11;
const TO_DRIVE: u8 = 0b01;
const FROM_DRIVE: u8 = 0b10;
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);

/// A command for [`Drive::admin`](super::Drive::admin), in the terms of the NVMe specification.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct AdminCommand {
    /// What to do.
    pub opcode: u8,
    /// The namespace's ID, or 0 for none.
    pub namespace: u32,
    /// Command dwords 10 to 15.
    pub dwords: [u32; 6],
    /// How long it may take, up to a day. The controller is reset after that.
    pub timeout: Duration,
}

impl AdminCommand {
    /// A command whose other fields are zero, and which may take 30 s.
    pub fn new(opcode: u8) -> Self {
        Self { opcode, namespace: 0, dwords: [0; 6], timeout: USUAL_TIMEOUT }
    }

    /// Whether it only asks: Identify, Get Log Page or Get Features.
    pub fn is_query(&self) -> bool {
        matches!(self.opcode, IDENTIFY | GET_LOG_PAGE | GET_FEATURES)
    }

    /// Whether any data that it has goes to the drive.
    pub fn sends_data(&self) -> bool {
        self.opcode & DIRECTION == TO_DRIVE
    }

    /// Whether any data that it has comes from the drive.
    pub fn returns_data(&self) -> bool {
        self.opcode & DIRECTION == FROM_DRIVE
    }

    /// The fewest bytes that it moves, for the commands whose fields say so.
    pub(super) fn least_data(&self) -> u64 {
        let [dword10, dword11, ..] = self.dwords.map(u64::from);
        match self.opcode {
            IDENTIFY => 4096,
            GET_LOG_PAGE => 4 * (((dword11 & 0xffff) << 16 | dword10 >> 16) + 1),
            _ => 0,
        }
    }
}

/// Which structure an Identify command returns.
#[derive(Clone, Copy)]
pub(super) enum Structure {
    Namespace,
    Controller,
    ActiveNamespaces,
}

#[derive(Clone, Copy)]
pub(super) struct Command {
    name: &'static str,
    /// An I/O command has the same fields.
    fields: AdminCommand,
    /// The first data page, and the second or the list of the rest.
    pages: [u64; 2],
}

impl Command {
    /// `operands` are the command's dwords from 10 on.
    fn new(name: &'static str, opcode: u8, namespace: u32, operands: &[u32]) -> Self {
        let mut fields = AdminCommand { namespace, ..AdminCommand::new(opcode) };
        fields.dwords[..operands.len()].copy_from_slice(operands);
        Self { name, fields, pages: [0; 2] }
    }

    pub fn raw(fields: AdminCommand) -> Self {
        Self { name: "admin", fields, pages: [0; 2] }
    }

    pub fn with_pages(self, pages: [u64; 2]) -> Self {
        Self { pages, ..self }
    }

    pub fn identify(structure: Structure, namespace: u32) -> Self {
        Self::new("identify", IDENTIFY, namespace, &[structure as u32])
    }

    pub fn health_log(len: usize) -> Self {
        let last_dword = len as u32 / 4 - 1;
        Self::new("health log", GET_LOG_PAGE, ALL_NAMESPACES, &[last_dword << 16 | HEALTH_LOG])
    }

    /// Asks for one pair of I/O queues. A drive may refuse to create any before this.
    pub fn request_queues() -> Self {
        Self::new("set number of queues", SET_FEATURES, 0, &[NUMBER_OF_QUEUES])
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
        let create = |opcode, page, flags| {
            let operands = [u32::from(entries - 1) << 16 | u32::from(id), flags];
            Self::new("create queue", opcode, 0, &operands).with_pages([page, 0])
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

    pub fn read(namespace: u32, lba: u64, blocks: u32) -> Self {
        Self::new("read", READ, namespace, &[lba as u32, (lba >> 32) as u32, blocks - 1])
    }

    pub fn write(namespace: u32, lba: u64, blocks: u32) -> Self {
        Self::new("write", WRITE, namespace, &Self::read(namespace, lba, blocks).fields.dwords)
    }

    pub fn flush(namespace: u32) -> Self {
        Self::new("flush", FLUSH, namespace, &[])
    }

    pub fn sends_data(&self) -> bool {
        self.fields.sends_data()
    }

    pub fn timeout(&self) -> Duration {
        self.fields.timeout
    }

    pub fn encode(&self, id: u16) -> [u8; COMMAND_SIZE] {
        let mut entry = [0; COMMAND_SIZE];
        entry[0] = self.fields.opcode;
        entry[2..4].copy_from_slice(&id.to_le_bytes());
        entry[4..8].copy_from_slice(&self.fields.namespace.to_le_bytes());
        entry[24..40].copy_from_slice(self.pages.map(u64::to_le_bytes).as_flattened());
        entry[40..].copy_from_slice(self.fields.dwords.map(u32::to_le_bytes).as_flattened());
        entry
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} command", self.name)?;
        let [low, high, further_blocks, ..] = self.fields.dwords.map(u64::from);
        let lba = high << 32 | low;
        match (self.name, further_blocks) {
            ("read" | "write", 0) => write!(f, " at block {lba}"),
            ("read" | "write", _) => write!(f, " for blocks {lba} to {}", lba + further_blocks),
            ("admin", _) => write!(f, " {:#04x}", self.fields.opcode),
            _ => Ok(()),
        }
    }
}
