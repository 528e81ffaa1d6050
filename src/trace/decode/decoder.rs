//! From a capture's records to its dock's events.

use std::collections::BTreeSet;
use std::io::Read;

use super::bars::BarFinder;
use super::capture::Records;
use super::dock::{Dock, is_for_dock};
use super::event::{Event, What, cut_requests};
use crate::{Error, ErrorKind, Layer, Result};

const MOST_OTHER_DOCKS: usize = 16;

/// Settings for a [`Decoder`]. Start from `DecodeOptions::default()`.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DecodeOptions {
    /// The dock's USB bus and address. By default it is the first that is sent a dock's request.
    pub device: Option<(u16, u8)>,
    /// The index and bus address of each BAR, for a capture that does not show them.
    pub bars: Vec<(u8, u64)>,
}

/// The [`Event`]s in a USB capture of a dock: tinygrad's or ours, on any firmware.
///
/// It reads pcap and pcapng files from Linux, Windows and macOS, and the text of Linux's usbmon.
/// Each may be gzipped. A file of any length is read piece by piece, and one record may have up to
/// 32 MiB. If the file is damaged, or has cut requests short, an error follows the last event.
pub struct Decoder<R: Read> {
    /// `None` once it has been read.
    records: Option<Records<R>>,
    /// What has ended the reading, to be told after the last event.
    failure: Option<Error>,
    device: Option<(u16, u8)>,
    other_docks: BTreeSet<(u16, u8)>,
    dock: Dock,
    bars: BarFinder,
}

impl<R: Read> Decoder<R> {
    /// Reads the file's header.
    pub fn new(capture: R, options: DecodeOptions) -> Result<Self> {
        Ok(Self {
            records: Some(Records::new(capture)?),
            failure: None,
            device: options.device,
            other_docks: BTreeSet::new(),
            dock: Dock::default(),
            bars: BarFinder::new(options.bars),
        })
    }

    /// The bus and address of each further dock that has been passed over so far. A dock that has
    /// restarted counts as another.
    pub fn other_docks(&self) -> impl Iterator<Item = (u16, u8)> {
        self.other_docks.iter().copied()
    }

    fn read_on(&mut self) -> Option<()> {
        match self.records.as_mut()?.next_record() {
            Ok(Some(record)) if Some(record.device) == self.device => self.dock.take_in(&record),
            Ok(Some(record)) if !is_for_dock(&record) => {}
            Ok(Some(record)) if self.device.is_none() => {
                self.device = Some(record.device);
                self.dock.take_in(&record);
            }
            Ok(Some(record)) => {
                if self.other_docks.len() < MOST_OTHER_DOCKS {
                    self.other_docks.insert(record.device);
                }
            }
            ended => {
                self.dock.release(true);
                let is_cut = self.records.take()?.has_cut_headers() || self.dock.has_gaps;
                let failure = ended.err().or_else(|| is_cut.then(cut_requests));
                self.failure = failure.or_else(|| (!self.dock.has_traffic()).then(no_dock));
            }
        }
        Some(())
    }
}

fn no_dock() -> Error {
    Error::new(Layer::Input, ErrorKind::NotFound, "the capture has no request to a dock")
        .advise("record the USB bus that the dock is on, while a program uses it")
}

impl<R: Read> Iterator for Decoder<R> {
    type Item = Result<Event>;

    fn next(&mut self) -> Option<Result<Event>> {
        while self.dock.events.is_empty() && self.read_on().is_some() {}
        let Some(mut event) = self.dock.events.pop_front() else {
            return self.failure.take().map(Err);
        };
        if let What::Access(access) = &mut event.what {
            self.bars.place(access);
        }
        Some(Ok(event))
    }
}
