//! Command lists on behalf of a program that speaks the field requests.

use super::pipeline::Lists;
use crate::Result;
use crate::asm24::protocol::field::Field;
use crate::asm24::protocol::relayed::Relayed;
use crate::asm24::wire::list::Op;
use crate::asm24::wire::tlp::Tlp;

/// Protocol 1.1, as `bcdDevice` gives it.
const FIRST_WITH_WATCH: u16 = 0x0101;

impl Relayed for Lists {
    fn field(&mut self) -> Result<&mut Field> {
        Lists::field(self)
    }

    fn confirm(&mut self) -> Result<()> {
        if self.backlog.is_empty() { Ok(()) } else { self.run_lists() }
    }

    /// The lists stay open, so the writes that start the card's copy run exactly once.
    fn arm_download_in_order(&mut self, len: usize) -> Option<Result<()>> {
        self.backlog.push(Op::ArmDownload { len }, &[]);
        self.field.engine.note_armed_download();
        self.posts_beside_download = true;
        Some(self.hand_over_lists())
    }

    fn before_download(&mut self) -> Result<()> {
        self.hand_over_lists()
    }

    fn after_download(&mut self) {
        self.field.after_download();
        self.posts_beside_download = false;
    }

    fn watch(&mut self, address: u64, old: u32) {
        let version = self.field.endpoints.port.info().device_version;
        if version >= FIRST_WITH_WATCH && !self.is_downloading() {
            self.backlog.push(Op::Watch { tlp: Tlp::memory_read(address, 4), old }, &[]);
        }
    }
}
