//! What the program has announced so far, and so what its next request means.
//!
//! A bulk transfer says nothing about itself. It belongs to the TLP stream or to the arming of the
//! SRAM engine that came before it. The relay follows one of each:
//!
//! ```text
//!          arm an upload                   its data, whole
//!   Idle ----------------> UploadArmed ---------------------------------------> Idle
//!          arm a download                  its transfer              it ends
//!   Idle ----------------> DownloadArmed --------------> Downloading ---------> Idle
//!                                ^------ nothing came in time ---'
//!
//!   any mode -- what fits none of this --> Passing -- the engine is idle, or is reset --> Idle
//! ```
//!
//! A TLP stream goes beside any mode but `Passing`. The bridge hears of it only with its data.

use crate::asm24::wire::field_request::{Arming, FieldRequest, Stream};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::tlp::Tlp;
use crate::pci::Address;

/// A request of the program's.
#[derive(Clone, Copy)]
pub(super) enum Event {
    /// A control transfer, with `None` if it is not one of the field requests.
    Control(Option<FieldRequest>),
    Bulk {
        is_out: bool,
        len: usize,
    },
}

/// What to do about it.
#[derive(Clone, Copy)]
pub(super) enum Step {
    /// Nothing, since it only announces a stream.
    Accept,
    /// Answer with the completion of the last TLP.
    Completion,
    Memory(Tlp),
    Config(Tlp, Address, u16),
    /// Move this part of the announced stream.
    Stream(Stream),
    ReadXdata {
        address: u16,
        len: usize,
    },
    WriteXdata {
        address: u16,
        byte: u8,
    },
    Power {
        on: bool,
    },
    Arm(Arming),
    Upload(Arming),
    Download,
    /// Give it to the bridge unchanged. If the program has announced a stream that the bridge has
    /// not heard of, its rest is announced first.
    Pass(Option<Stream>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Mode {
    #[default]
    Idle,
    UploadArmed(Arming),
    DownloadArmed(Arming),
    Downloading(Arming),
    /// The relay has lost track, so everything passes through and nothing is repaired. If the
    /// bridge may have been given a stream, only a reset of the endpoints ends that.
    Passing {
        has_stream: bool,
    },
}

#[derive(Default)]
pub(super) struct State {
    pub mode: Mode,
    /// What is left of the announced stream.
    stream: Option<Stream>,
}

impl State {
    /// Moves on by `event`. `packet` is the size of a bulk packet.
    pub fn step(&mut self, event: Event, packet: usize) -> Step {
        match (self.mode, event) {
            (Mode::Passing { .. }, Event::Control(Some(request))) => {
                self.pass(matches!(request, FieldRequest::Stream(_) | FieldRequest::OtherTlp))
            }
            (Mode::Passing { .. }, _) | (_, Event::Control(None)) => Step::Pass(None),
            (_, Event::Control(Some(request))) => self.control(request),
            (_, Event::Bulk { is_out, len }) => self.bulk(is_out, len, packet),
        }
    }

    /// Whether `event` starts something new, so that passing may end if nothing is under way.
    pub fn may_end_passing(&self, event: Event) -> bool {
        let Event::Control(Some(request)) = event else { return false };
        let starts_anew = request.ends_stream() || matches!(request, FieldRequest::Arm(_));
        starts_anew && self.mode == Mode::Passing { has_stream: false }
    }

    /// Notes that the endpoints were cleared, which ends a stream but leaves the engine armed.
    pub fn end_stream(&mut self) {
        self.stream = None;
        if let Mode::Passing { has_stream } = &mut self.mode {
            *has_stream = false;
        }
    }

    fn control(&mut self, request: FieldRequest) -> Step {
        if request.ends_stream() {
            self.stream = None;
        }
        match (request, self.mode) {
            (FieldRequest::Stream(stream), _) => {
                self.stream = Some(stream);
                Step::Accept
            }
            (FieldRequest::Completion, _) => Step::Completion,
            (FieldRequest::Memory(tlp), _) => Step::Memory(tlp),
            (FieldRequest::Config { tlp, function, offset }, _) => {
                Step::Config(tlp, function, offset)
            }
            (FieldRequest::ReadXdata { bank: Bank::Main, address, len }, _) => {
                Step::ReadXdata { address, len }
            }
            (FieldRequest::WriteXdata { bank: Bank::Main, address, byte }, _) => {
                Step::WriteXdata { address, byte }
            }
            (FieldRequest::ReadXdata { .. } | FieldRequest::WriteXdata { .. }, _) => {
                Step::Pass(None)
            }
            (FieldRequest::Power { on }, _) => Step::Power { on },
            (FieldRequest::Arm(arming), Mode::Idle) => {
                let armed = if arming.is_upload { Mode::UploadArmed } else { Mode::DownloadArmed };
                self.mode = armed(arming);
                Step::Arm(arming)
            }
            (FieldRequest::Arm(_) | FieldRequest::OtherArming, _) => self.pass(false),
            (FieldRequest::OtherTlp, _) => self.pass(true),
        }
    }

    fn bulk(&mut self, is_out: bool, len: usize, packet: usize) -> Step {
        if let Some(stream) = self.stream.filter(|stream| stream.is_write == is_out) {
            let Some(moved) = share(stream, len as u64, packet as u64) else {
                return self.pass(true);
            };
            let rest =
                Stream { address: stream.address + moved, len: stream.len - moved, ..stream };
            self.stream = (rest.len > 0).then_some(rest);
            return Step::Stream(Stream { len: moved, ..stream });
        }
        match self.mode {
            Mode::UploadArmed(arming) if is_out && len == arming.len => {
                self.mode = Mode::Idle;
                Step::Upload(arming)
            }
            Mode::DownloadArmed(arming) if !is_out && len == arming.len => {
                self.mode = Mode::Downloading(arming);
                Step::Download
            }
            _ => self.pass(false),
        }
    }

    fn pass(&mut self, starts_stream: bool) -> Step {
        let had_stream = self.stream.is_some() || self.mode == Mode::Passing { has_stream: true };
        self.mode = Mode::Passing { has_stream: starts_stream || had_stream };
        Step::Pass(self.stream.take())
    }
}

/// How many bytes a bulk transfer of `len` takes from `stream`, if it fits that stream.
fn share(stream: Stream, len: u64, packet: u64) -> Option<u64> {
    let moved = stream.len.min(len);
    let fits = match stream.is_write {
        true => moved == len && len.is_multiple_of(4),
        // A read that ends inside a packet would overflow. One that asks for more than is left ends
        // only at a short packet.
        false if moved == len => stream.len == len || len.is_multiple_of(packet),
        false => !moved.is_multiple_of(packet),
    };
    fits.then_some(moved)
}
