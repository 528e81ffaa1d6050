//! Reads and writes, in pieces between which they can stop.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::{Session, at_most};
use crate::device::check_range;
use crate::remote::frame::{Command, Request};
use crate::remote::server::memory::Allocation;
use crate::remote::server::shared::MAX_TRANSFER;
use crate::remote::server::wire::Answer;
use crate::remote::stream::{Deadline, PIECE};
use crate::sync::lock;
use crate::{Error, ErrorKind, Layer, Region, Result};

/// The checked start of a read or write.
pub(super) enum Place {
    Bar(Region, u64),
    Buffer(Arc<Allocation>, usize),
}

impl Session {
    pub(super) fn locate(&self, request: &Request) -> Result<Place> {
        let [offset, len, _] = request.args;
        at_most(len, MAX_TRANSFER)?;
        if matches!(request.command, Command::SYSMEM_READ | Command::SYSMEM_WRITE) {
            let (allocation, offset) = lock(&self.buffers).find(request.bar, offset, len)?;
            return Ok(Place::Buffer(allocation, offset));
        }
        let region = lock(&self.regions).get(&(request.device, request.bar)).cloned();
        let region = region.ok_or_else(|| {
            Error::invalid(Layer::Remote, "that is not a mapped memory BAR")
                .advise("send MAP_BAR first")
        })?;
        check_range(Layer::Remote, &region, offset, len, region.len())?;
        Ok(Place::Bar(region, offset))
    }

    /// A client that has closed its side may have left, or may still be listening. Only sending
    /// shows which, so from then on each piece is an answer of its own.
    pub(super) fn read(&self, request: &Request, progress: &Deadline) -> Result<Answer> {
        let (place, [start, len, _]) = (self.locate(request)?, request.args);
        if let Place::Buffer(allocation, _) = &place {
            allocation.check_readable()?;
        }
        let share = self.reserve(len)?;
        let (mut data, mut rest) = (Vec::with_capacity(len as usize), None);
        for done in (0..len as usize).step_by(PIECE) {
            if done > 0 && self.stream.has_ended() {
                let args = [start + done as u64, len - done as u64, 0];
                rest = Some(Request { args, ..*request });
                break;
            }
            self.check_running()?;
            data.resize((done + PIECE).min(len as usize), 0);
            let piece = &mut data[done..];
            match &place {
                Place::Bar(region, offset) => region.read(offset + done as u64, piece)?,
                Place::Buffer(allocation, offset) => allocation.read(offset + done, piece)?,
            }
            progress.renew();
        }
        Ok(Answer { values: [len, 0], data, _share: share, rest })
    }

    /// Writes are posted, so one goes on after its client has left.
    pub(super) fn write(&self, request: &Request, data: &[u8], progress: &Deadline) -> Result<()> {
        let place = self.locate(request)?;
        for (done, piece) in (0..).step_by(PIECE).zip(data.chunks(PIECE)) {
            self.check_running()?;
            match &place {
                Place::Bar(region, offset) => region.write(offset + done as u64, piece)?,
                Place::Buffer(allocation, offset) => allocation.write(offset + done, piece)?,
            }
            progress.renew();
        }
        Ok(())
    }

    fn check_running(&self) -> Result<()> {
        if !self.shared.stopping.load(SeqCst) {
            return Ok(());
        }
        Err(Error::new(Layer::Remote, ErrorKind::Interrupted, "the server is stopping"))
    }
}
