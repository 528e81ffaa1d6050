//! A server's packets, sent to the client of `redir:`.

#![no_main]

use std::time::Duration;

use arbitrary::Unstructured;
use usbpci::usb::{self, Operation, Request, Setup};
use usbpci_fuzz::{frames, peer};

/// Each may cost a pause in real time.
const MOST_TURNS: usize = 10;
const TIMEOUT: Duration = Duration::from_secs(1);

fn control(request_type: u8, length: u16) -> Request {
    let setup = Setup { request_type, request: 0xf0, value: 0, index: 0, length };
    Request::Control { setup, timeout: TIMEOUT }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut turns = frames::all(&mut Unstructured::new(bytes), frames::redir_packet);
    turns.insert(0, frames::redir_hello("usbpci 0"));
    turns.truncate(MOST_TURNS);
    peer::with_server(&turns, |socket| {
        let Ok(mut bridge) = usb::connect_redir(socket) else { return };
        let transfers = [
            (control(0xc0, 8), 8),
            (control(0x40, 12), 12),
            (Request::BulkOut, 16),
            (Request::BulkIn { length: 32 }, 32),
        ];
        for (request, length) in transfers {
            bridge.submit(request, vec![0; length].into());
        }
        for (request, length) in transfers {
            let Some(done) = bridge.reap(request.pipe(), TIMEOUT) else { return };
            assert!(done.transferred <= length && done.buffer.len() <= length);
        }
        let _ = bridge.perform(Operation::Reset);
    });
});
