//! A client's packets, sent to `usbpci sim serve`, and on to each model of a firmware.

#![no_main]

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use arbitrary::Unstructured;
use usbpci::sim::{Server, Simulator};
use usbpci_fuzz::{frames, scratch};

const DOCKS: [&str; 4] = ["pm174x", "pm174x,speed=high", "pm174x,fw=stock", "pm174x,fw=rom"];

static SOCKET: LazyLock<PathBuf> = LazyLock::new(|| scratch("dock.sock"));

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = &mut Unstructured::new(bytes);
    let dock = Simulator::new(input.choose(&DOCKS).unwrap()).unwrap();
    let hello = frames::redir_hello(input.choose(&["qemu", "usbpci 0"]).unwrap());
    let mut server = Server::bind(dock.clone(), &*SOCKET).unwrap();
    let mut socket = UnixStream::connect(&*SOCKET).unwrap();
    socket.set_nonblocking(true).unwrap();
    for packet in [hello].into_iter().chain(frames::all(input, frames::redir_packet)) {
        if socket.write_all(&packet).is_err() {
            return;
        }
        if !packet.is_empty() {
            server.step().unwrap();
        }
        dock.advance_to(dock.clock().now() + Duration::from_millis(1));
        // This ends where the socket would block.
        let _ = io::copy(&mut socket, &mut io::sink());
    }
});
