//! A client's frames, sent to `usbpci serve` in both dialects.

#![no_main]

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/conformance/memory_card.rs"]
mod memory_card;

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::thread;

use arbitrary::Unstructured;
use memory_card::{Event, MemoryCard};
use usbpci::remote::{Dialect, Listener, Server, ServerOptions};
use usbpci::{Error, ErrorKind, Layer};
use usbpci_fuzz::{frames, scratch};

/// After so much the client hangs up in the middle of a reply.
const MOST_READ: u64 = 256 << 10;

static SERVERS: LazyLock<[(Server, PathBuf); 2]> =
    LazyLock::new(|| [Dialect::Handles, Dialect::Addresses].map(start));

fn start(dialect: Dialect) -> (Server, PathBuf) {
    // The card's DMA engine trusts its driver, so its BAR plays a failing back end instead.
    let card = MemoryCard::new(|event| match event {
        Event::Write { bar: 0, .. } => Err(Error::new(Layer::Pcie, ErrorKind::Device, "refused")),
        _ => Ok(()),
    });
    let mut options = ServerOptions::default();
    (options.dialect, options.max_dma_bytes) = (dialect, 1 << 20);
    let path = scratch("server.sock");
    (Server::start(vec![Box::new(card)], Listener::unix(&path).unwrap(), options).unwrap(), path)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = &mut Unstructured::new(bytes);
    let (_, path) = input.choose(&*SERVERS).unwrap();
    let requests = frames::all(input, frames::remote_request).concat();
    let socket = UnixStream::connect(path).unwrap();
    // The server may hang up at any time.
    thread::scope(|scope| {
        scope.spawn(|| _ = (&socket).write_all(&requests).and(socket.shutdown(Shutdown::Write)));
        let _ = io::copy(&mut (&socket).take(MOST_READ), &mut io::sink());
        let _ = socket.shutdown(Shutdown::Both);
    });
});
