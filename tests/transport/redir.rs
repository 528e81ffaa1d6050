//! The usbredir client against the server, and each against a peer that misbehaves.

use std::io::{Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::mpsc::{self, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use tempfile::TempDir;
use usbpci::sim::{Server, Simulator};
use usbpci::usb::{Buffer, Fault, Operation, Pipe, Request, Transport};
use usbpci::usb::{connect_redir, set_redir_plugged};
use usbpci::{Caching, Clock, ErrorKind};

use crate::suite::{self, LONG, SRAM, finish, read_xdata, transfer, vendor, write_xdata};

/// A dock that is served until this is dropped.
pub struct Served {
    pub dock: Simulator,
    pub socket: PathBuf,
    running: Option<(Sender<()>, JoinHandle<()>)>,
    _folder: TempDir,
}

impl Served {
    fn new() -> Self {
        Self::with(suite::CARD)
    }

    pub fn with(spec: &str) -> Self {
        let (dock, folder) = (Simulator::new(spec).unwrap(), tempfile::tempdir().unwrap());
        let socket = folder.path().join("bridge");
        let mut server = Server::bind(dock.clone(), &socket).unwrap();
        let (running, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            while stopped.try_recv() == Err(TryRecvError::Empty) {
                server.step().unwrap();
            }
        });
        Self { dock, socket, running: Some((running, thread)), _folder: folder }
    }

    pub fn connect(&self) -> Box<dyn Transport> {
        connect_redir(&self.socket).unwrap()
    }

    /// An owner with a read in flight that will never complete.
    fn waiting_owner(&self) -> Box<dyn Transport> {
        let mut usb = suite::claimed(&|| self.connect());
        usb.submit(Request::BulkIn { length: 512 }, Buffer::default());
        usb
    }

    fn stop(&mut self) {
        let (running, thread) = self.running.take().unwrap();
        drop(running);
        thread.join().unwrap();
    }
}

#[test]
fn conforms() {
    let served = Served::new();
    suite::run(&|| served.connect());
    assert_eq!(served.dock.violations(), []);
}

#[test]
fn the_dock_runs_in_real_time() {
    let served = Served::new();
    let usb = &mut *served.connect();
    let start = Instant::now();
    transfer(usb, vendor(0x40, 0xf3, 1, 0, 0), &[]);
    assert!(start.elapsed().as_millis() >= 300, "powering the slot takes 0.4 s");
    assert!(!usb.clock().is_modelled());
}

#[test]
fn unplugging_ends_every_transfer_and_replugging_keeps_the_state() {
    let served = Served::new();
    let usb = &mut *served.waiting_owner();
    transfer(usb, write_xdata(SRAM, 0x42), &[]);
    set_redir_plugged(&served.socket, false).unwrap();
    assert_eq!(finish(usb, Pipe::BulkIn).status, Err(Fault::Disconnected));
    assert_eq!(connect_redir(&served.socket).err().unwrap().kind(), ErrorKind::NotFound);

    set_redir_plugged(&served.socket, true).unwrap();
    assert_eq!(usb.perform(Operation::Claim).unwrap_err().kind(), ErrorKind::Disconnected);
    let usb = &mut *suite::claimed(&|| served.connect());
    assert_eq!(transfer(usb, read_xdata(SRAM, 1), &[]), [0x42]);
}

#[test]
fn unplugging_in_the_middle_of_a_stream_is_no_violation() {
    let served = Served::new();
    let bridge = || suite::bridge(served.connect());
    let card = bridge().device(None).unwrap();
    let memory = card.map_bar(0, Caching::Uncached).unwrap();
    let before = served.dock.stats().tlps;
    thread::scope(|scope| {
        let reader = scope.spawn(|| memory.read(0, &mut vec![0; 64 << 20]));
        let streaming = || Ok((served.dock.stats().tlps > before + 1000).then_some(()));
        Clock::default().poll(LONG, streaming).unwrap();
        set_redir_plugged(&served.socket, false).unwrap();
        assert_eq!(reader.join().unwrap().unwrap_err().kind(), ErrorKind::Disconnected);
    });
    set_redir_plugged(&served.socket, true).unwrap();
    bridge().up().unwrap();
    assert_eq!(served.dock.violations(), []);
}

#[test]
fn a_restarting_bridge_leaves_the_bus_and_comes_back() {
    let served = Served::with(&format!("{},warm-usb=fine", suite::CARD));
    let usb = &mut *served.waiting_owner();
    usb.submit(write_xdata(0xcc31, 1), Buffer::default());
    assert_eq!(finish(usb, Pipe::BulkIn).status, Err(Fault::Disconnected));
    let back = Clock::default().poll(LONG, || Ok(connect_redir(&served.socket).ok()));
    back.unwrap().expect("the bridge returns").perform(Operation::Claim).unwrap();
}

#[test]
fn a_stopped_server_disconnects_its_clients_and_removes_its_socket() {
    let mut served = Served::new();
    let usb = &mut *served.waiting_owner();
    served.stop();
    assert_eq!(finish(usb, Pipe::BulkIn).status, Err(Fault::Disconnected));
    assert!(!served.socket.exists());
    let error = connect_redir(&served.socket).err().unwrap();
    assert!(error.advice().unwrap().contains("sim::Server"), "{error}");
}

#[test]
fn only_a_dead_servers_socket_is_replaced() {
    let served = Served::new();
    let bind = |path: &PathBuf| Server::bind(served.dock.clone(), path).map(drop);
    assert_eq!(bind(&served.socket).unwrap_err().kind(), ErrorKind::Busy);
    served.connect();

    let (file, stale) = (served.socket.with_extension("txt"), served.socket.with_extension("old"));
    std::fs::write(&file, "precious").unwrap();
    assert_eq!(bind(&file).unwrap_err().kind(), ErrorKind::Busy);
    assert_eq!(std::fs::read(&file).unwrap(), b"precious");
    drop(UnixListener::bind(&stale).unwrap());
    // A child that another test is just starting holds the listener for a moment.
    assert!(Clock::default().poll(LONG, || Ok(bind(&stale).ok())).unwrap().is_some());
}

fn packet(kind: u32, body: &[u8]) -> Vec<u8> {
    let id = vec![0; if kind == 0 { 4 } else { 8 }];
    [&kind.to_le_bytes(), &(body.len() as u32).to_le_bytes(), &id[..], body].concat()
}

fn hello_from_qemu() -> Vec<u8> {
    packet(0, &[&[b'q'; 64][..], &0xffu32.to_le_bytes()].concat())
}

#[test]
fn a_peer_that_breaks_the_protocol_or_a_limit_is_dropped_with_its_claim() {
    let served = Served::new();
    let megabyte_read = packet(101, &[0x81, 0, 0, 0, 0, 0, 0, 0, 0x10, 0]);
    for bad in [vec![0xff; 64], packet(100, &[0]), hello_from_qemu(), megabyte_read.repeat(65)] {
        let mut peer = UnixStream::connect(&served.socket).unwrap();
        peer.set_read_timeout(Some(LONG)).unwrap();
        peer.write_all(&hello_from_qemu()).unwrap();
        // The server's hello, and the start of its offer of the device.
        peer.read_exact(&mut [0; 81]).unwrap();
        assert_eq!(served.connect().perform(Operation::Claim).unwrap_err().kind(), ErrorKind::Busy);
        peer.write_all(&bad).unwrap();
        peer.read_to_end(&mut Vec::new()).unwrap();
        served.connect().perform(Operation::Claim).unwrap();
    }
}

#[test]
fn something_else_on_the_socket_is_a_clear_error() {
    for greeting in [b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec(), hello_from_qemu()] {
        let folder = tempfile::tempdir().unwrap();
        let socket = folder.path().join("other");
        let listener = UnixListener::bind(&socket).unwrap();
        let server = thread::spawn(move || {
            let (mut client, _) = listener.accept().unwrap();
            client.write_all(&greeting).unwrap();
            client
        });
        assert_eq!(connect_redir(&socket).err().unwrap().kind(), ErrorKind::Protocol);
        server.join().unwrap();
    }
}
