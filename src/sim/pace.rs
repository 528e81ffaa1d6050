//! The rules on when a client of the F0 and F2 requests may submit what.
//!
//! The chip shows a race only when it is lost. These rules flag the risk itself. A client that
//! waits for each transfer needs no pause: tinygrad's compiled code leaves none on real docks
//! (its pull request 18003).
//!
//! A stream's data may be submitted together with its request. In every longer stream a real dock
//! holds the second packet off until the firmware arms the endpoint, and the firmware arms the
//! first with the same register write. The key `early-stream` gives a chip that differs.

use std::collections::VecDeque;

use super::chip::Chip;
use crate::usb::{Pipe, Request, Setup};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    TlpRequest,
    SramRequest,
    StreamData,
    Other,
}

/// What one client has in flight. A transfer counts until the client has collected it.
#[derive(Default)]
pub(super) struct Pace {
    flights: [VecDeque<Role>; 3],
    /// How many flights have each role.
    flying: [usize; 4],
    /// The pipe of the open stream, and its bytes that are yet to be submitted.
    stream: Option<(Pipe, u64)>,
}

impl Pace {
    pub fn is_idle(&self, pipe: Pipe) -> bool {
        self.flights[pipe as usize].is_empty()
    }

    /// Returns whether this is a stream's data, with its request still in flight.
    pub fn submit(&mut self, request: Request, data: &[u8], chip: &Chip) -> bool {
        let role = match request {
            Request::Control { setup, .. } => self.control(setup, data, chip),
            Request::BulkOut => self.bulk(Pipe::BulkOut, data.len(), chip),
            Request::BulkIn { length } => self.bulk(Pipe::BulkIn, length, chip),
        };
        self.flights[request.pipe() as usize].push_back(role);
        self.flying[role as usize] += 1;
        role == Role::StreamData && self.has(Role::TlpRequest)
    }

    /// The client has collected its oldest transfer on `pipe`.
    pub fn collect(&mut self, pipe: Pipe) {
        let Some(role) = self.flights[pipe as usize].pop_front() else { return };
        self.flying[role as usize] -= 1;
    }

    pub fn cancel_stream(&mut self) {
        self.stream = None;
    }

    fn control(&mut self, setup: Setup, data: &[u8], chip: &Chip) -> Role {
        if self.has(Role::TlpRequest) {
            let detail = format_args!("request {:02X} before F0 OUT completed", setup.request);
            chip.violations.record("queued-behind-f0", detail);
        }
        match (setup.request_type, setup.request) {
            (0x40, 0xF0) => {
                if self.has(Role::StreamData) {
                    chip.violations.record("stream-cut", "F0 OUT before a stream's data completed");
                }
                self.stream = match (setup.index & 3, data) {
                    (mode @ (1 | 2), &[_, _, _, _, _, _, _, _, c0, c1, c2, c3]) => {
                        let pipe = if mode == 1 { Pipe::BulkOut } else { Pipe::BulkIn };
                        Some((pipe, 4 * u64::from(u32::from_le_bytes([c0, c1, c2, c3]))))
                    }
                    _ => None,
                };
                Role::TlpRequest
            }
            (0x40, 0xF2) => Role::SramRequest,
            _ => Role::Other,
        }
    }

    fn bulk(&mut self, pipe: Pipe, len: usize, chip: &Chip) -> Role {
        let role = match &mut self.stream {
            Some((stream_pipe, left)) if *stream_pipe == pipe && *left > 0 => {
                *left = left.saturating_sub(len as u64);
                Role::StreamData
            }
            _ => Role::Other,
        };
        if role != Role::StreamData && self.has(Role::SramRequest) {
            let detail = format_args!("{len} bytes on {pipe:?} before their request completed");
            chip.violations.record("bulk-before-request", detail);
        }
        role
    }

    fn has(&self, role: Role) -> bool {
        self.flying[role as usize] > 0
    }
}
