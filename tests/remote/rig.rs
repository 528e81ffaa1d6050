//! A served card whose events are recorded, and a client that shares no code with ours.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use usbpci::remote::{Dialect, Listener, RemoteDevice, Server, ServerOptions};
use usbpci::{Clock, PciDevice, Result};

use crate::memory_card::{Event, MemoryCard};

pub const PROBE: u8 = 0;
pub const MAP_BAR: u8 = 1;
pub const MAP_SYSMEM_FD: u8 = 2;
pub const CFG_READ: u8 = 3;
pub const CFG_WRITE: u8 = 4;
pub const RESET: u8 = 5;
pub const MMIO_READ: u8 = 6;
pub const MMIO_WRITE: u8 = 7;
pub const MAP_SYSMEM: u8 = 8;
pub const SYSMEM_READ: u8 = 9;
pub const SYSMEM_WRITE: u8 = 10;
pub const RESIZE_BAR: u8 = 11;
pub const PING: u8 = 12;
pub const LOAD_PROG: u8 = 13;
pub const EXEC_PROG: u8 = 14;
pub const UNMAP_SYSMEM: u8 = 15;

pub const PATIENT: Duration = Duration::from_secs(30);

pub struct Rig {
    pub server: Server,
    events: Arc<Mutex<Vec<Event>>>,
}

impl Rig {
    pub fn new(dialect: Dialect) -> Self {
        Self::with(|options| options.dialect = dialect, |_| Ok(()))
    }

    /// Serves a card whose events pass through `observer`, and then an ordinary one.
    pub fn with(
        configure: impl FnOnce(&mut ServerOptions),
        observer: impl Fn(Event) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let events = Arc::new(Mutex::new(Vec::new()));
        let log = events.clone();
        let first = MemoryCard::new(move |event| {
            log.lock().unwrap().push(event);
            observer(event)
        });
        let server = serve(vec![Box::new(first), Box::new(MemoryCard::new(|_| Ok(())))], configure);
        Self { server, events }
    }

    pub fn client(&self) -> RemoteDevice {
        connect(&self.server.selector(0)).unwrap()
    }

    pub fn raw(&self) -> Raw {
        Raw::connect(&self.server.selector(0))
    }

    pub fn take_events(&self) -> Vec<Event> {
        std::mem::take(&mut self.events.lock().unwrap())
    }

    pub fn await_event(&self, event: Event) {
        eventually(|| self.events.lock().unwrap().contains(&event));
    }
}

pub fn serve(
    devices: Vec<Box<dyn PciDevice>>,
    configure: impl FnOnce(&mut ServerOptions),
) -> Server {
    let mut options = ServerOptions::default();
    configure(&mut options);
    Server::start(devices, Listener::loopback("127.0.0.1:0").unwrap(), options).unwrap()
}

pub fn connect(selector: &str) -> Result<RemoteDevice> {
    RemoteDevice::connect(&selector.parse()?)
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let met = Clock::default().poll(PATIENT, || Ok(condition().then_some(())));
    assert!(met.unwrap().is_some(), "it never happened");
}

#[track_caller]
pub fn assert_mentions(text: impl ToString, parts: &[&str]) {
    let text = text.to_string();
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}

/// The `HOST:PORT` of a `tcp:` selector.
pub fn socket_address(selector: &str) -> &str {
    selector.strip_prefix("tcp:").unwrap().split('/').next().unwrap()
}

pub fn frame(command: u8, device: u32, bar: u32, args: [u64; 3]) -> Vec<u8> {
    let args = args.map(u64::to_le_bytes);
    [&[command][..], &device.to_le_bytes(), &bar.to_le_bytes(), args.as_flattened()].concat()
}

pub struct Raw {
    pub socket: TcpStream,
    pub device: u32,
}

impl Raw {
    pub fn connect(selector: &str) -> Self {
        let socket = TcpStream::connect(socket_address(selector)).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(PATIENT)).unwrap();
        Self { socket, device: 0 }
    }

    pub fn send(&mut self, command: u8, bar: u32, args: [u64; 3], payload: &[u8]) {
        let frame = frame(command, self.device, bar, args);
        self.socket.write_all(&[&frame, payload].concat()).unwrap();
    }

    pub fn reply(&mut self) -> Result<[u64; 2], String> {
        let (status, values) = (self.bytes(1)[0], [self.word(), self.word()]);
        match status {
            0 => Ok(values),
            _ => Err(String::from_utf8(self.bytes(values[0] as usize)).unwrap()),
        }
    }

    pub fn call(&mut self, command: u8, bar: u32, args: [u64; 3]) -> Result<[u64; 2], String> {
        self.send(command, bar, args, &[]);
        self.reply()
    }

    pub fn read(&mut self, command: u8, bar: u32, at: u64, len: u64) -> Result<Vec<u8>, String> {
        self.call(command, bar, [at, len, 0]).map(|_| self.bytes(len as usize))
    }

    /// The handle and the words that follow the reply.
    pub fn allocate(&mut self, len: u64, wanted: u64) -> Result<(u32, Vec<u64>), String> {
        let [data_len, handle] = self.call(MAP_SYSMEM, 0, [len, 0, wanted])?;
        Ok((handle as u32, (0..data_len / 8).map(|_| self.word()).collect()))
    }

    pub fn bytes(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.socket.read_exact(&mut bytes).unwrap();
        bytes
    }

    pub fn word(&mut self) -> u64 {
        u64::from_le_bytes(self.bytes(8).try_into().unwrap())
    }

    #[track_caller]
    pub fn assert_usable(&mut self) {
        assert_eq!(self.call(PING, 0, [0; 3]), Ok([0, 0]));
    }

    #[track_caller]
    pub fn assert_closed(&mut self) {
        assert_eq!(self.socket.read(&mut [0]).unwrap(), 0);
    }
}
