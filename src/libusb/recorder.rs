//! A text file of a program's requests, in the format that workloads/README.md describes.

use std::fmt::Display;
use std::fs::File;
use std::io::{LineWriter, Write};
use std::path::Path;

use super::queue::{Caller, Ended};
use crate::usb::{Pipe, Request, Setup};
use crate::{Error, Layer, Result};

#[derive(Default)]
pub(super) struct Recorder(Option<LineWriter<File>>);

impl Recorder {
    /// Each process of a run adds to the file, which the launcher has made.
    pub fn append_to(path: &Path) -> Result<Self> {
        let file = File::options().append(true).open(path).map_err(|cause| {
            Error::io(Layer::Input, format_args!("opening {}", path.display()), cause)
        })?;
        Ok(Self(Some(LineWriter::new(file))))
    }

    pub fn started(&mut self, caller: Caller, request: Request, data: &[u8]) {
        if self.0.is_none() {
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
        if matches!(ended.caller, Caller::Transfer(_)) {
            self.line(match ended.pipe {
                Pipe::Control => "wait control",
                Pipe::BulkOut => "wait out",
                Pipe::BulkIn => "wait in",
            });
        }
    }

    /// A full disk ends the recording, and not the program.
    pub fn line(&mut self, text: impl Display) {
        self.0.take_if(|file| writeln!(file, "{text}").is_err());
    }
}
