//! A server's frames, sent to the client of `tcp:` and `unix:`.

#![no_main]

use arbitrary::Unstructured;
use usbpci_fuzz::{drive, frames, peer};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = &mut Unstructured::new(bytes);
    let (calls, keys) = (drive::calls(input), input.choose(&["", ",dialect=addresses"]).unwrap());
    let replies = frames::all(input, frames::remote_reply).concat();
    peer::with_server(&[replies], |socket| {
        if let Ok(device) = usbpci::open(&format!("unix:{}{keys}", socket.display())) {
            calls.into_iter().for_each(|call| _ = drive::device_call(&*device, call));
        }
    });
});
