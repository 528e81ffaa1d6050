//! A peer's hold on the simulated bridge, from one enumeration to the next.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use nusb::descriptors::ConfigurationDescriptor;

use crate::sim::Simulator;
use crate::usb::redir::{Endpoint, Link, Packet};
use crate::usb::{
    Buffer, DeviceInfo, Fault, MAX_TRANSFER, Operation, Pipe, Request, Setup, Speed, Transport,
};
use crate::{Error, ErrorKind, Layer, Result};

const PIPES: [Pipe; 3] = [Pipe::Control, Pipe::BulkOut, Pipe::BulkIn];
/// In modelled time, and as long as Linux allows.
const STANDARD_TIMEOUT: Duration = Duration::from_secs(5);

struct Flight {
    id: u64,
    request: Request,
    length: usize,
}

pub(super) struct Attachment {
    transport: Box<dyn Transport>,
    /// The device's stay on the bus that this belongs to.
    pub enumeration: u64,
    flights: [VecDeque<Flight>; 3],
    bytes_in_flight: usize,
    /// The configuration descriptor and all that follows it, once announced.
    descriptors: Vec<u8>,
    configuration: u8,
    setting: u8,
}

impl Attachment {
    pub fn new(dock: &Simulator) -> Result<Self> {
        let Some(enumeration) = dock.attachment() else {
            return Err(Error::new(Layer::Usb, ErrorKind::NotFound, "the bridge is off the bus")
                .advise("wait if it is restarting, or plug it in with `usbpci sim replug`"));
        };
        Ok(Self {
            transport: dock.connect(),
            enumeration,
            flights: Default::default(),
            bytes_in_flight: 0,
            descriptors: Vec::new(),
            configuration: 0,
            setting: 0,
        })
    }

    pub fn info(&self) -> &DeviceInfo {
        self.transport.info()
    }

    /// The transfers and the bytes in flight.
    pub fn load(&self) -> (usize, usize) {
        (self.flights.iter().map(VecDeque::len).sum(), self.bytes_in_flight)
    }

    pub fn submit(
        &mut self,
        id: u64,
        request: Request,
        length: usize,
        data: Vec<u8>,
    ) -> io::Result<()> {
        if data.len() != if request.is_in() { 0 } else { length } {
            return Err(io::Error::other("a transfer's data does not fit its direction"));
        }
        self.bytes_in_flight += length;
        self.flights[request.pipe() as usize].push_back(Flight { id, request, length });
        self.transport.submit(request, data.into());
        Ok(())
    }

    pub fn submit_bulk(
        &mut self,
        id: u64,
        endpoint: u8,
        length: usize,
        data: Vec<u8>,
        link: &mut Link,
    ) -> io::Result<()> {
        let requests = [Request::BulkOut, Request::BulkIn { length }];
        match requests.into_iter().find(|request| request.pipe().endpoint() == endpoint) {
            Some(request) if length <= MAX_TRANSFER => self.submit(id, request, length, data),
            _ => {
                let (status, data) = (Err(Fault::Io), Vec::new());
                link.send(id, &Packet::Bulk { status, endpoint, length: 0, data });
                Ok(())
            }
        }
    }

    /// Cancels the whole pipe, as a host controller does when it stops an endpoint.
    pub fn cancel(&mut self, id: u64) {
        for pipe in PIPES {
            if self.flights[pipe as usize].iter().any(|flight| flight.id == id) {
                self.transport.cancel(pipe);
            }
        }
    }

    pub fn send_completions(&mut self, link: &mut Link) {
        for pipe in PIPES {
            while self.send_completion(pipe, Duration::ZERO, link).is_some() {}
        }
    }

    fn send_completion(&mut self, pipe: Pipe, timeout: Duration, link: &mut Link) -> Option<()> {
        self.flights[pipe as usize].front()?;
        let done = self.transport.reap(pipe, timeout)?;
        let Flight { id, request, length } = self.flights[pipe as usize].pop_front()?;
        self.bytes_in_flight -= length;
        let data =
            if request.is_in() { &done.buffer[..done.buffer.len().min(length)] } else { &[] };
        let length = if request.is_in() { data.len() } else { done.transferred.min(length) };
        let (status, data) = (done.status, data.to_vec());
        let reply = match request {
            // The `Disconnect` that follows says it better.
            _ if status == Err(Fault::Disconnected) => return Some(()),
            Request::Control { setup, .. } => {
                Packet::Control { status, setup: Setup { length: length as u16, ..setup }, data }
            }
            _ => Packet::Bulk { status, endpoint: pipe.endpoint(), length, data },
        };
        link.send(id, &reply);
        Some(())
    }

    fn end_transfers(&mut self, link: &mut Link) {
        for pipe in PIPES {
            self.transport.cancel(pipe);
            while self.send_completion(pipe, STANDARD_TIMEOUT, link).is_some() {}
        }
    }

    pub fn perform(
        &mut self,
        operation: Operation,
        dock: &Simulator,
        link: &mut Link,
    ) -> Result<()> {
        self.end_transfers(link);
        self.transport.perform(operation)?;
        // Our client follows a device through its own reset. A guest has to see it go and come.
        if link.peer_is_usbpci() == Some(true) && operation == Operation::Reset {
            self.enumeration = dock.attachment().unwrap_or(self.enumeration);
        }
        Ok(())
    }

    fn command(
        &mut self,
        request_type: u8,
        request: u8,
        value: u8,
        index: u8,
    ) -> Result<(), Fault> {
        let setup =
            Setup { request_type, request, value: value.into(), index: index.into(), length: 0 };
        self.control(setup).map(drop)
    }

    /// A standard request on an idle control pipe.
    fn control(&mut self, setup: Setup) -> Result<Buffer, Fault> {
        let request = Request::Control { setup, timeout: STANDARD_TIMEOUT };
        self.transport.submit(request, Buffer::default());
        let done = self.transport.reap(Pipe::Control, 2 * STANDARD_TIMEOUT).ok_or(Fault::Io)?;
        done.status.map(|()| done.buffer)
    }

    /// Plugs the device into a guest.
    pub fn announce(&mut self, link: &mut Link) -> Result<(), Fault> {
        let mut descriptor = |kind: u16, length| {
            self.control(Setup {
                request_type: 0x80,
                request: 6,
                value: kind << 8,
                index: 0,
                length,
            })
        };
        let device = descriptor(1, 18)?;
        let &[_, _, low, high, ..] = &descriptor(2, 9)?[..] else { return Err(Fault::Io) };
        self.descriptors = descriptor(2, u16::from_le_bytes([low, high]))?.to_vec();
        self.send_tables(link);
        let speed = match self.info().speed {
            Speed::Full => 1,
            Speed::High => 2,
            // usbredir has nothing faster.
            Speed::Super | Speed::SuperPlus => 3,
        };
        let class = [4, 5, 6].map(|at| device.get(at).copied().unwrap_or(0));
        let ids = [self.info().vendor_id, self.info().product_id, self.info().device_version];
        link.send(0, &Packet::Connect { speed, class, ids });
        Ok(())
    }

    /// Tells QEMU the interfaces and endpoints of the present setting.
    fn send_tables(&self, link: &mut Link) {
        let packet_size = if self.info().speed.is_super() { 512 } else { 64 };
        let control = |address| Endpoint { address, transfer_type: 0, interface: 0, packet_size };
        let (mut interfaces, mut endpoints) = (Vec::new(), vec![control(0x00), control(0x80)]);
        let configuration = ConfigurationDescriptor::new(&self.descriptors);
        let settings = configuration.iter().flat_map(|all| all.interface_alt_settings());
        for setting in settings.filter(|setting| setting.alternate_setting() == self.setting) {
            let interface = setting.interface_number();
            interfaces.push([interface, setting.class(), setting.subclass(), setting.protocol()]);
            endpoints.extend(setting.endpoints().map(|endpoint| Endpoint {
                address: endpoint.address(),
                transfer_type: endpoint.attributes() & 3,
                interface,
                packet_size: endpoint.max_packet_size() as u16,
            }));
        }
        link.send(0, &Packet::Interfaces(interfaces));
        link.send(0, &Packet::Endpoints(endpoints));
    }

    /// The requests that usbredir sends as packets of their own.
    pub fn standard_request(
        &mut self,
        id: u64,
        packet: &Packet,
        dock: &Simulator,
        link: &mut Link,
    ) {
        let mut status = Ok(());
        match *packet {
            Packet::Reset => {
                (self.configuration, self.setting) = (0, 0);
                // If the device does not come back, the guest hears a `Disconnect`.
                let _ = self.perform(Operation::Reset, dock, link);
            }
            Packet::SetConfiguration(value) => {
                self.end_transfers(link);
                status = self.command(0x00, 9, value, 0);
                if status.is_ok() {
                    (self.configuration, self.setting) = (value, 0);
                }
                self.send_tables(link);
            }
            Packet::SetSetting { interface, setting } => {
                self.end_transfers(link);
                status = self.command(0x01, 11, setting, interface);
                if status.is_ok() {
                    self.setting = setting;
                }
                self.send_tables(link);
            }
            _ => {}
        }
        let reply = match *packet {
            Packet::SetConfiguration(_) | Packet::GetConfiguration => {
                Packet::Configuration { status, value: self.configuration }
            }
            Packet::SetSetting { interface, .. } | Packet::GetSetting { interface } => {
                Packet::Setting { status, interface, setting: self.setting }
            }
            _ => return,
        };
        link.send(id, &reply);
    }
}
