//! A text file of a program's requests, in the format that workloads/README.md describes.

use std::fmt::Display;
use std::fs::File;
use std::io::{LineWriter, Write};

use super::queue::{Caller, Ended};
use crate::run::Settings;
use crate::usb::{Pipe, Request, Setup};
use crate::{Error, Layer, Result};

#[derive(Default)]
pub(super) struct Recorder {
    file: Option<LineWriter<File>>,
    /// Why the recording has stopped.
    pub failure: Option<String>,
}

impl Recorder {
    /// Each process of a run adds to the file, which the launcher has made.
    pub fn for_run(settings: &Settings) -> Result<Self> {
        let Some(path) = &settings.record else { return Ok(Self::default()) };
        let file = File::options().append(true).open(path).map_err(|cause| {
            Error::io(Layer::Input, format_args!("opening {}", path.display()), cause)
        })?;
        Ok(Self { file: Some(LineWriter::new(file)), failure: None })
    }

    pub fn started(&mut self, caller: Caller, request: Request, data: &[u8]) {
        if self.file.is_none() {
            return;
        }
        let start = if matches!(caller, Caller::Transfer(_)) { "start " } else { "" };
        match request {
            Request::Control { setup, .. } => {
                let Setup { request_type, request, value, index, length } = setup;
                let setup = format!("{request_type:02x} {request:02x} {value:04x} {index:04x}");
                let line = format!("{start}control {setup} {length} {}", hex::encode(data));
                self.line(line.trim_end());
            }
            Request::BulkOut => self.line(format_args!("{start}out {}", data.len())),
            Request::BulkIn { length } => self.line(format_args!("{start}in {length}")),
        }
    }

    pub fn ended(&mut self, ended: &Ended) {
        if !matches!(ended.caller, Caller::Blocking(_)) {
            self.line(match ended.pipe {
                Pipe::Control => "wait control",
                Pipe::BulkOut => "wait out",
                Pipe::BulkIn => "wait in",
            });
        }
    }

    /// Adds a line. If that fails, as on a full disk, the recording stops and the program goes on.
    pub fn line(&mut self, text: impl Display) {
        if let Some(Err(cause)) = self.file.as_mut().map(|file| writeln!(file, "{text}")) {
            let failure = format!("the recording ends here, because it cannot be written: {cause}");
            (self.file, self.failure) = (None, Some(failure));
        }
    }
}
