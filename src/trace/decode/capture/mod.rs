//! Reading a USB capture as records, whichever system has made it.
//!
//! Linux gives the data of an OUT transfer with its submission, and the decoder relies on that.
//! macOS gives it with the completion, and USBPcap before 1.5 in a record of its own. So a
//! submission that lacks its data waits here, with all that follows it, until the data has come.

mod file;
mod headers;
mod record;
mod text;

use std::collections::VecDeque;
use std::io::Read;

use file::CaptureFile;
pub(super) use record::Record;

use crate::{Error, Result};

/// How many records, and how many bytes of data, may wait behind one submission.
const MOST_WAITING: (usize, usize) = (1024, 64 << 20);

pub(super) struct Records<R: Read> {
    file: CaptureFile<R>,
    waiting: VecDeque<Record>,
    waiting_bytes: usize,
    /// Set at the end of the file, to the error that has ended it, if any.
    ending: Option<Option<Error>>,
}

impl<R: Read> Records<R> {
    pub fn new(file: R) -> Result<Self> {
        let file = CaptureFile::new(file)?;
        Ok(Self { file, waiting: VecDeque::new(), waiting_bytes: 0, ending: None })
    }

    /// Whether a USB packet has been passed over because not even its header was captured.
    pub fn has_cut_headers(&self) -> bool {
        self.file.has_cut_headers
    }

    /// `None` at the end of the file.
    pub fn next_record(&mut self) -> Result<Option<Record>> {
        while self.ending.is_none() && self.must_read_on() {
            match self.file.next_record() {
                Ok(Some(record)) => self.take_in(record),
                ended => self.ending = Some(ended.err()),
            }
        }
        let Some(record) = self.waiting.pop_front() else {
            return self.ending.clone().flatten().map_or(Ok(None), Err);
        };
        self.waiting_bytes -= record.data.len();
        Ok(Some(record))
    }

    fn must_read_on(&self) -> bool {
        let has_room = self.waiting.len() < MOST_WAITING.0 && self.waiting_bytes < MOST_WAITING.1;
        self.waiting.front().is_none_or(|first| first.data_follows && has_room)
    }

    fn take_in(&mut self, mut record: Record) {
        self.waiting_bytes += record.data.len();
        let is_its_start =
            |it: &&mut Record| it.data_follows && (it.id, it.device) == (record.id, record.device);
        if !record.is_submission
            && let Some(start) = self.waiting.iter_mut().find(is_its_start)
        {
            (start.data, start.data_follows) = (std::mem::take(&mut record.data), false);
            if record.has_failed {
                start.len = record.len;
            }
        }
        self.waiting.push_back(record);
    }
}

/// Whether `bytes` are the start of a capture of USB traffic.
pub(in crate::trace) fn is_capture(bytes: &[u8]) -> bool {
    CaptureFile::new(bytes).is_ok()
}
