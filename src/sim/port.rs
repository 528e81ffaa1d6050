//! The host controller's side of the cable: transfers that wait for the chip, and finished
//! ones that wait for their caller.

use std::collections::VecDeque;

use super::timing::{self, BLOCKING_TRANSFER, HOST_COMPLETE, HOST_SUBMIT, NEVER};
use super::tlp::Nanos;
use crate::usb::{Buffer, Completion, Fault, Pipe, Request, Setup};

pub(crate) const PIPES: [Pipe; 3] = [Pipe::Control, Pipe::BulkOut, Pipe::BulkIn];

/// Who submitted a transfer: one connection, or the operating system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Client(pub u64);

pub(crate) struct Transfer {
    pub client: Client,
    pub request: Request,
    /// All the data of an OUT transfer, or what an IN transfer has received so far.
    pub buffer: Buffer,
    pub moved: usize,
    /// When the host controller first offers it to the device.
    pub ready: Nanos,
    /// Whether the chip takes its first packet without waiting for the firmware.
    pub goes_astray: bool,
    submitted: Nanos,
}

impl Transfer {
    pub fn new(client: Client, request: Request, mut buffer: Buffer, now: Nanos) -> Self {
        if request.is_in() {
            buffer.clear();
        }
        let ready = now + HOST_SUBMIT;
        Self { client, request, buffer, moved: 0, ready, goes_astray: false, submitted: now }
    }

    pub fn setup(&self) -> Option<Setup> {
        match self.request {
            Request::Control { setup, .. } => Some(setup),
            _ => None,
        }
    }

    /// The bytes that have yet to move.
    pub fn remaining(&self) -> usize {
        let length = match self.request {
            Request::Control { setup, .. } if !setup.is_in() => self.buffer.len(),
            request => request.length(&self.buffer),
        };
        length - self.moved
    }

    /// Takes data from the device, as much as was asked for.
    pub fn receive(&mut self, data: &[u8]) -> Result<(), Fault> {
        let fits = data.len().min(self.remaining());
        self.buffer.extend_from_slice(&data[..fits]);
        self.moved += fits;
        if fits == data.len() { Ok(()) } else { Err(Fault::Overflow) }
    }

    /// When the host gives up by itself.
    pub fn expiry(&self) -> Nanos {
        match self.request {
            Request::Control { timeout, .. } => self.submitted + timing::nanos(timeout),
            _ => NEVER,
        }
    }
}

struct Finished {
    client: Client,
    delivery: Nanos,
    completion: Completion,
}

#[derive(Default)]
pub(crate) struct Port {
    waiting: [VecDeque<Transfer>; 3],
    finished: [VecDeque<Finished>; 3],
}

impl Port {
    pub fn push(&mut self, transfer: Transfer) {
        self.waiting[transfer.request.pipe() as usize].push_back(transfer);
    }

    /// The transfer that the device sees on `pipe`.
    pub fn front(&mut self, pipe: Pipe) -> Option<&mut Transfer> {
        self.waiting[pipe as usize].front_mut()
    }

    /// Ends the front transfer, whose last packet passed at `now`.
    pub fn finish(&mut self, pipe: Pipe, now: Nanos, status: Result<(), Fault>) {
        let Some(transfer) = self.waiting[pipe as usize].pop_front() else { return };
        let delivery = match pipe {
            _ if status == Err(Fault::Cancelled) => now,
            Pipe::Control => (now + HOST_COMPLETE).max(transfer.submitted + BLOCKING_TRANSFER),
            _ => now + BLOCKING_TRANSFER - HOST_SUBMIT,
        };
        if let Some(next) = self.front(pipe) {
            // Real docks bear a second process's requests at any moment, so those keep clear.
            let pause = match pipe {
                Pipe::Control if next.client == transfer.client => timing::CONTROL_STAGE,
                Pipe::Control => HOST_SUBMIT,
                _ => 0,
            };
            next.ready = next.ready.max(now + pause);
        }
        self.deliver(transfer, delivery, status);
    }

    /// Ends the waiting transfers of `client`, or of everybody. Says if the front one was hit.
    pub fn fail(&mut self, pipe: Pipe, client: Option<Client>, now: Nanos, fault: Fault) -> bool {
        let is_hit = |transfer: &Transfer| client.is_none_or(|client| transfer.client == client);
        let waiting = std::mem::take(&mut self.waiting[pipe as usize]);
        let front_was_hit = waiting.front().is_some_and(is_hit);
        for transfer in waiting {
            if is_hit(&transfer) {
                self.deliver(transfer, now, Err(fault));
            } else {
                self.push(transfer);
            }
        }
        front_was_hit
    }

    /// Hands `transfer` back to its caller at `delivery`.
    pub fn deliver(&mut self, transfer: Transfer, delivery: Nanos, status: Result<(), Fault>) {
        let Transfer { client, request, buffer, moved, .. } = transfer;
        let completion = Completion { buffer, transferred: moved, status };
        self.finished[request.pipe() as usize].push_back(Finished { client, delivery, completion });
    }

    /// When the oldest transfer of `client` comes back, if that is known yet.
    pub fn delivery(&self, client: Client, pipe: Pipe) -> Nanos {
        let finished = &self.finished[pipe as usize];
        if finished.is_empty() {
            return NEVER;
        }
        finished.iter().find(|done| done.client == client).map_or(NEVER, |done| done.delivery)
    }

    pub fn collect(&mut self, client: Client, pipe: Pipe) -> Option<Completion> {
        let finished = &mut self.finished[pipe as usize];
        let position = finished.iter().position(|done| done.client == client)?;
        finished.remove(position).map(|done| done.completion)
    }
}
