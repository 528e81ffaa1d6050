//! The driver and the flasher, on a simulated dock some of whose replies the fuzzer damages.
//!
//! This reaches what lies behind a successful bring-up, which invented replies rarely do.

#![no_main]

use std::collections::VecDeque;
use std::time::Duration;

use arbitrary::Unstructured;
use usbpci::sim::Simulator;
use usbpci::usb::{Buffer, Completion, DeviceInfo, Operation, Pipe, Request, Transport};
use usbpci::{Clock, Result};
use usbpci_fuzz::{FAULTS, drive};

const DOCKS: [&str; 5] =
    ["rtx5060ti", "pm174x,speed=high", "rtx5060ti,fw=usbpci", "pm174x,fw=stock", "pm174x,fw=rom"];

/// Replies left alone first, the kind of damage, where it goes, and its value.
type Damage = (u8, u8, u8, u8);

struct Cable {
    dock: Box<dyn Transport>,
    /// The next is the last.
    damage: Vec<Damage>,
    is_in: [VecDeque<bool>; 3],
}

impl Transport for Cable {
    fn info(&self) -> &DeviceInfo {
        self.dock.info()
    }

    fn clock(&self) -> Clock {
        self.dock.clock()
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        self.dock.perform(operation)
    }

    fn submit(&mut self, request: Request, buffer: Buffer) {
        self.is_in[request.pipe() as usize].push_back(match request {
            Request::Control { setup, .. } => setup.is_in(),
            bulk => bulk != Request::BulkOut,
        });
        self.dock.submit(request, buffer);
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        let mut done = self.dock.reap(pipe, timeout)?;
        let is_in = self.is_in[pipe as usize].pop_front().unwrap();
        while let Some((_, kind, at, value)) = self.damage.pop_if(|next| next.0 == 0) {
            let at = usize::from(at) % done.transferred.max(1);
            match kind % 8 {
                0 => done.status = Err(FAULTS[usize::from(value) % FAULTS.len()]),
                _ if !is_in || done.buffer.is_empty() => {}
                1 => {
                    done.buffer.resize(at);
                    done.transferred = at;
                }
                2 => done.buffer[at..].fill(value),
                3..6 => done.buffer[at] = value,
                _ => {}
            }
        }
        self.damage.last_mut().into_iter().for_each(|next| next.0 -= 1);
        Some(done)
    }

    fn cancel(&mut self, pipe: Pipe) {
        self.dock.cancel(pipe);
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = &mut Unstructured::new(bytes);
    let dock = Simulator::new(input.choose(&DOCKS).unwrap()).unwrap().connect();
    let calls = drive::calls(input);
    let mut damage: Vec<_> = (0..input.len() / 4).map(|_| input.arbitrary().unwrap()).collect();
    damage.reverse();
    let _ = drive::transport(Box::new(Cable { dock, damage, is_in: Default::default() }), calls);
});
