//! Command lists, encoded by hand from firmware/PROTOCOL.md.

use crate::host::{Host, control};

pub const REPLY: u8 = 0x01;
pub const FORGET: u8 = 0x04;
pub const SPARE_STAGING: u8 = 0x20;

pub fn tlp_op(code: u8, format_type: u8, dwords: u8, address: u64, operands: &[u32]) -> Vec<u8> {
    let operands = operands.iter().flat_map(|operand| operand.to_le_bytes());
    [code, format_type, 0x0f, dwords]
        .into_iter()
        .chain(address.to_le_bytes())
        .chain(operands)
        .collect()
}

pub fn write(address: u64, data: &[u32]) -> Vec<u8> {
    tlp_op(1, 0x40, data.len() as u8, address, data)
}

pub fn read(address: u64, dwords: u8) -> Vec<u8> {
    tlp_op(3, 0x00, dwords, address, &[])
}

pub fn poll(address: u64, value: u32, milliseconds: u32) -> Vec<u8> {
    tlp_op(5, 0x00, 1, address, &[u32::MAX, value, milliseconds])
}

pub fn list(flags: u8, sequence: u16, ops: &[Vec<u8>]) -> Vec<u8> {
    [&[b'L', flags], &sequence.to_le_bytes()[..], &ops.concat()].concat()
}

pub fn dwords(bytes: &[u8]) -> Vec<u32> {
    bytes.as_chunks().0.iter().map(|&dword| u32::from_le_bytes(dword)).collect()
}

impl Host {
    /// A drive that is set up, with the lists open.
    pub fn with_lists(keys: &str) -> Self {
        let mut host = Self::with_drive(&format!("fw=usbpci,{keys}"));
        host.command(0xd1, 0, 0);
        host
    }

    /// Sends a list and takes its reply.
    pub fn ask(&mut self, flags: u8, sequence: u16, ops: &[Vec<u8>]) -> Vec<u8> {
        self.bulk_out(&list(REPLY | flags, sequence, ops)).unwrap();
        self.bulk_in(1024).unwrap()
    }

    pub fn status(&mut self) -> Vec<u8> {
        self.transfer(control(0xc0, 0xd0, 0, 0, 63), &[]).unwrap()
    }

    pub fn next_sequence(&mut self) -> u16 {
        let status = self.status();
        u16::from_le_bytes([status[6], status[7]])
    }
}
