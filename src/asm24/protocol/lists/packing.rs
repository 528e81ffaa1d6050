//! Cutting memory accesses of any length into operations that fit a command list.

use super::backlog::Backlog;
use crate::asm24::wire::list::{MOST_DWORDS, Op, TLP_HEADER, XDATA_HEADER};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::tlp::{FOUR_GIB, Tlp};

impl Backlog {
    pub fn push_write(&mut self, tlp: Tlp) {
        self.push(Op::Write { first: tlp, dwords: 1 }, &tlp.data.to_le_bytes());
    }

    pub fn push_writes(&mut self, mut address: u64, mut data: &[u8]) {
        while let Some(dword) = data.first_chunk::<4>() {
            let first = Tlp::memory_write(address, dword);
            let run = &data[..run_len(address, data.len())];
            let mut len = run.len().min(self.room_for_data(TLP_HEADER));
            if run.len() > 4 && run.as_chunks().0.iter().all(|other| other == dword) {
                len = run.len();
                self.push(Op::Fill { first, dwords: len / 4 }, &[]);
            } else {
                self.push(Op::Write { first, dwords: len / 4 }, &run[..len]);
            }
            (address, data) = (address + len as u64, &data[len..]);
        }
    }

    pub fn push_xdata_writes(&mut self, address: u16, data: &[u8]) {
        let mut done = 0;
        while done < data.len() {
            let len = (data.len() - done).min(self.room_for_data(XDATA_HEADER));
            let op = Op::WriteXdata { bank: Bank::Main, address: address + done as u16, len };
            self.push(op, &data[done..done + len]);
            done += len;
        }
    }

    pub fn push_reads(&mut self, mut address: u64, mut left: usize) {
        while left > 0 {
            let len = run_len(address, left).min(self.room_for_results());
            let first = Tlp::memory_read(address, 4);
            self.push(Op::Read { first, dwords: len / 4 }, &[]);
            (address, left) = (address + len as u64, left - len);
        }
    }
}

/// How much of `len` bytes one operation may carry. Its header size changes at the 4 GiB line.
fn run_len(address: u64, len: usize) -> usize {
    let to_line = if address < FOUR_GIB { FOUR_GIB - address } else { u64::MAX };
    to_line.min(len.min(4 * MOST_DWORDS) as u64) as usize
}
