//! Command lists on behalf of a program that speaks the field requests.

use super::pipeline::Lists;
use crate::Result;
use crate::asm24::protocol::field::Field;
use crate::asm24::protocol::relayed::Relayed;
use crate::asm24::wire::field_request::Arming;
use crate::asm24::wire::list::Op;
use crate::asm24::wire::tlp::Tlp;

/// The first `bcdDevice` whose firmware has the watch operation: protocol 1.1.
const FIRST_WITH_WATCH: u16 = 0x0101;
/// How many dwords the firmware writes in the time of a blocking USB transfer.
const DWORDS_PER_ROUND_TRIP: usize = 90;

impl Relayed for Lists {
    fn field(&mut self) -> Result<&mut Field> {
        Lists::field(self)
    }

    fn confirm(&mut self, ends_in_write: bool) -> Result<()> {
        if self.backlog.is_empty() || !ends_in_write { Ok(()) } else { self.run_lists() }
    }

    fn await_sent(&mut self) -> Result<()> {
        self.hand_over_lists()
    }

    fn has_open_lists(&self) -> bool {
        self.is_open && !self.is_engine_armed()
    }

    fn post_xdata(&mut self, address: u16, data: &[u8]) -> Result<()> {
        if self.is_engine_armed() || !self.is_open && data.len() == 1 {
            return self.field()?.post_xdata(address, data);
        }
        self.backlog.push_xdata_writes(address, data);
        self.post_if_long()
    }

    /// The firmware answers between two operations. If that is too early for the program, its next
    /// read goes behind the writes.
    fn read_fence_early(&mut self, address: u16, data: &mut [u8]) -> Result<bool> {
        if !self.has_open_lists() || self.backlog.written_dwords() < Some(DWORDS_PER_ROUND_TRIP) {
            return Ok(false);
        }
        self.read_beside_lists(address, data).map(|()| true)
    }

    /// The list that closes the lists arms the engine too, which saves a round trip.
    fn arm_upload_in_order(&mut self, arming: Arming) -> Option<Result<()>> {
        let outcome = (!self.is_closed()).then(|| self.arm_for_upload(arming.slot, arming.len))?;
        Some(outcome.map(|()| self.field.note_arming(arming)))
    }

    /// The lists stay open, so the writes that start the card's copy run exactly once.
    fn arm_download_in_order(&mut self, arming: Arming, _: bool) -> Result<()> {
        self.backlog.push(Op::ArmDownload { len: arming.len }, &[]);
        self.field.note_arming(arming);
        self.posts_beside_download = true;
        self.post_lists()
    }

    fn before_download(&mut self) -> Result<()> {
        Ok(())
    }

    fn after_download(&mut self) {
        self.field.after_download();
        self.posts_beside_download = false;
    }

    fn watch(&mut self, address: u64, old: u32) {
        let version = self.field.endpoints.port.info().device_version;
        if version >= FIRST_WITH_WATCH && !self.is_engine_armed() {
            self.backlog.push(Op::Watch { tlp: Tlp::memory_read(address, 4), old }, &[]);
        }
    }
}
