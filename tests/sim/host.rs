//! A minimal host for the field firmware, sharing nothing with the driver.

use std::time::Duration;

use usbpci::sim::Simulator;
use usbpci::usb::{Fault, Operation, Pipe, Request, Setup, Transport};

pub const TIMEOUT: Duration = Duration::from_secs(3);
pub const GAP: Duration = Duration::from_micros(50);
/// Where [`Host::with_drive`] puts BAR 0.
pub const BAR: u64 = 0x1000_0000;

pub struct Host {
    pub dock: Simulator,
    pub usb: Box<dyn Transport>,
    pub gap: Duration,
}

pub fn control(request_type: u8, request: u8, value: u16, index: u16, length: u16) -> Request {
    let setup = Setup { request_type, request, value, index, length };
    Request::Control { setup, timeout: TIMEOUT }
}

pub fn f0_payload(address: u64, value: u32) -> Vec<u8> {
    [&address.to_le_bytes()[..], &value.to_le_bytes()].concat()
}

pub fn pattern(len: usize, seed: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

impl Host {
    pub fn new(spec: &str) -> Self {
        Self::on(Simulator::new(spec).unwrap())
    }

    pub fn on(dock: Simulator) -> Self {
        let mut usb = dock.connect();
        usb.perform(Operation::Claim).unwrap();
        Self { dock, usb, gap: GAP }
    }

    /// A drive on bus 2 with its BAR at [`BAR`], allowed to master the bus.
    pub fn with_drive(keys: &str) -> Self {
        Self::with_card(&format!("pm174x,{keys}"))
    }

    /// The same for any card with one function and a BAR 0 of up to 1 MiB.
    pub fn with_card(spec: &str) -> Self {
        let mut host = Self::new(spec);
        for bus in [0, 1] {
            host.write_config(bus, 0x18, 0x02_0000 | (bus + 1) << 8 | bus);
            host.write_config(bus, 0x20, 0x1000_1000);
            host.write_config(bus, 0x24, 0x0000_FFF0);
            host.write_config(bus, 0x04, 0x6);
        }
        host.write_config(2, 0x10, BAR as u32);
        host.write_config(2, 0x04, 0x6);
        host
    }

    pub fn submit(&mut self, request: Request, data: &[u8]) {
        self.usb.submit(request, data.into());
    }

    pub fn reap(&mut self, pipe: Pipe) -> Result<Vec<u8>, Fault> {
        let done = self.usb.reap(pipe, TIMEOUT).unwrap_or_else(|| {
            self.usb.cancel(pipe);
            self.usb.reap(pipe, TIMEOUT).unwrap()
        });
        done.status.map(|()| done.buffer.to_vec())
    }

    pub fn transfer(&mut self, request: Request, data: &[u8]) -> Result<Vec<u8>, Fault> {
        self.submit(request, data);
        self.reap(request.pipe())
    }

    pub fn bulk_out(&mut self, data: &[u8]) -> Result<(), Fault> {
        self.transfer(Request::BulkOut, data).map(drop)
    }

    pub fn bulk_in(&mut self, length: usize) -> Result<Vec<u8>, Fault> {
        self.transfer(Request::BulkIn { length }, &[])
    }

    pub fn command(&mut self, request: u8, value: u16, index: u16) {
        self.transfer(control(0x40, request, value, index, 0), &[]).unwrap();
    }

    pub fn read(&mut self, address: u16, length: u16) -> Vec<u8> {
        self.transfer(control(0xC0, 0xE4, address, 0, length), &[]).unwrap()
    }

    pub fn byte(&mut self, address: u16) -> u8 {
        self.read(address, 1)[0]
    }

    pub fn write(&mut self, address: u16, value: u8) {
        self.command(0xE5, address, value.into());
    }

    pub fn f0(&mut self, format_type: u16, mode: u16, address: u64, value: u32) {
        let request = control(0x40, 0xF0, 0x0F00 | format_type, mode, 12);
        self.transfer(request, &f0_payload(address, value)).unwrap();
        self.sleep(self.gap);
    }

    pub fn completion(&mut self) -> Vec<u8> {
        self.transfer(control(0xC0, 0xF0, 0, 0, 8), &[]).unwrap()
    }

    fn write_config(&mut self, bus: u32, register: u32, value: u32) {
        self.f0(0x44 | u16::from(bus > 0), 0, (bus << 24 | register).into(), value);
        assert_eq!(self.completion()[4..], [0, 4, 0, 0]);
    }

    pub fn write_stream(&mut self, address: u64, data: &[u8]) {
        self.f0(0x40, 1, address, data.len() as u32 / 4);
        self.bulk_out(data).unwrap();
        self.sleep(self.gap);
    }

    pub fn read_stream(&mut self, address: u64, length: usize) -> Vec<u8> {
        self.f0(0x00, 2, address, length as u32 / 4);
        self.bulk_in(length).unwrap()
    }

    pub fn sleep(&self, duration: Duration) {
        self.usb.clock().sleep(duration);
    }

    /// The modelled time that `work` takes.
    pub fn time(&mut self, work: impl FnOnce(&mut Self)) -> Duration {
        let start = self.usb.clock().now();
        work(self);
        self.usb.clock().now() - start
    }

    /// Checks that exactly these rules were broken, in this order.
    #[track_caller]
    pub fn broke(&self, rules: &[&str]) {
        let violations = self.dock.violations();
        let mut broken: Vec<_> = violations.iter().map(|violation| violation.rule).collect();
        broken.dedup();
        assert_eq!(broken, rules, "{violations:#?}");
    }
}
