//! A client of the field requests that does as tinygrad does, on any transport.

use std::time::Duration;

use usbpci::asm24::Relay;
use usbpci::sim::Simulator;
use usbpci::usb::{Fault, Operation, Pipe, Request, Setup, Transport};

use crate::support::Dock;

pub const FIRMWARES: [&str; 2] = ["field", "usbpci"];
/// Where [`Program::bring_up`] puts the BARs of `rx7900xtx`.
pub const MEMORY: u64 = 0x8_0000_0000;
pub const DOORBELLS: u64 = 0x8_1000_0000;
pub const REGISTERS: u64 = 0x1000_0000;
pub const SRAM: u64 = 0x20_0000;
/// XDATA A800, as the card sees it.
pub const FENCE: u64 = 0x82_0800;
const TIMEOUT: Duration = Duration::from_secs(10);

pub type Outcome<T = Vec<u8>> = Result<T, Fault>;

pub struct Program<T: ?Sized = dyn Transport> {
    pub usb: Box<T>,
}

/// A program on a relay, with the card up.
pub fn relayed(dock: &Dock) -> Program<Relay> {
    Program::bring_up(Box::new(Relay::new(dock.sim.connect(), dock.options())))
}

/// Does what a GPU does at the end of a copy to the SRAM.
pub fn deliver(sim: &Simulator, data: &[u8]) {
    assert!(sim.card_write(SRAM, data) && sim.card_write(0x82_200c, &[0; 4]));
}

/// The first `len` bytes of the fence.
pub fn fence(sim: &Simulator, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    assert!(sim.card_read(FENCE, &mut bytes));
    bytes
}

pub fn control(request_type: u8, request: u8, value: u16, index: u16, length: u16) -> Request {
    Request::Control {
        setup: Setup { request_type, request, value, index, length },
        timeout: TIMEOUT,
    }
}

pub fn arming(direction: u16, slot: u16, len: usize) -> Request {
    let slots = len.div_ceil(16 << 10) as u16;
    control(0x40, 0xf2, direction | (len / 512) as u16, slots << 8 | slot, 0)
}

impl<T: Transport + ?Sized> Program<T> {
    pub fn claim(mut usb: Box<T>) -> Self {
        for operation in [Operation::Configure, Operation::Claim, Operation::SelectSetting] {
            usb.perform(operation).unwrap();
        }
        Self { usb }
    }

    pub fn open(usb: Box<T>) -> Self {
        let mut program = Self::claim(usb);
        if program.read_xdata(0xb450, 1).unwrap() != [0x78] {
            program.transfer(control(0x40, 0xf3, 1, 0, 0), &[]).unwrap();
        }
        program
    }

    pub fn bring_up(usb: Box<T>) -> Self {
        let mut program = Self::open(usb);
        for bus in 0..4 {
            let numbers = 4 << 16 | (u32::from(bus) + 1) << 8;
            for (offset, value) in [
                (0x18, numbers),
                (0x20, 0xffff_1000),
                (0x24, 0xffff_0000),
                (0x28, 8),
                (0x2c, !0),
                (4, 6),
            ] {
                program.config(bus, offset, Some(value)).unwrap();
            }
        }
        for (offset, address) in
            [(0x10, 0), (0x14, 8), (0x18, 0x1000_0000), (0x1c, 8), (0x24, 0x1000_0000)]
        {
            for value in [Some(!0), None, Some(address)] {
                program.config(4, offset, value).unwrap();
            }
        }
        program.config(4, 4, Some(6)).unwrap();
        program
    }

    pub fn start(&mut self, request: Request, data: &[u8]) {
        self.usb.submit(request, data.into());
    }

    pub fn wait(&mut self, pipe: Pipe) -> Outcome {
        let done = self.usb.reap(pipe, TIMEOUT).unwrap_or_else(|| {
            self.usb.cancel(pipe);
            self.usb.reap(pipe, TIMEOUT).expect("a cancelled transfer comes back")
        });
        done.status.map(|()| done.buffer.to_vec())
    }

    pub fn transfer(&mut self, request: Request, data: &[u8]) -> Outcome {
        self.start(request, data);
        self.wait(request.pipe())
    }

    pub fn issue(
        &mut self,
        kind: u8,
        enables: u8,
        mode: u16,
        address: u64,
        operand: u32,
    ) -> Outcome {
        let payload = [&address.to_le_bytes()[..], &operand.to_le_bytes()].concat();
        self.transfer(control(0x40, 0xf0, u16::from_le_bytes([kind, enables]), mode, 12), &payload)
    }

    pub fn completion(&mut self) -> Outcome {
        self.transfer(control(0xc0, 0xf0, 0, 0, 8), &[])
    }

    pub fn config(&mut self, bus: u8, offset: u16, value: Option<u32>) -> Outcome {
        let kind = if value.is_some() { 0x44 } else { 0x04 } | u8::from(bus > 0);
        self.issue(kind, 0x0f, 0, u64::from(bus) << 24 | u64::from(offset), value.unwrap_or(0))?;
        self.completion()
    }

    pub fn write(&mut self, address: u64, data: &[u8]) -> Outcome<()> {
        self.issue(0x60, 0x0f, 1, address, data.len() as u32 / 4)?;
        self.transfer(Request::BulkOut, data).map(drop)
    }

    pub fn read(&mut self, address: u64, length: usize) -> Outcome {
        self.issue(0x20, 0x0f, 2, address, length as u32 / 4)?;
        self.transfer(Request::BulkIn { length }, &[])
    }

    pub fn read_xdata(&mut self, address: u16, len: u16) -> Outcome {
        self.transfer(control(0xc0, 0xe4, address, 0, len), &[])
    }

    pub fn write_xdata(&mut self, address: u16, byte: u8) -> Outcome {
        self.transfer(control(0x40, 0xe5, address, byte.into(), 0), &[])
    }

    pub fn upload(&mut self, slot: u16, data: &[u8]) -> Outcome<()> {
        self.transfer(arming(0, slot, data.len()), &[])?;
        self.transfer(Request::BulkOut, data).map(drop)
    }

    /// Arms a download and starts the card's copy as compiled tinygrad does, and fetches `data`.
    pub fn download(&mut self, sim: &Simulator, data: &[u8]) -> Outcome {
        self.issue(0x60, 0x0f, 1, MEMORY + 0x1000, 16)?;
        self.transfer(arming(0x8000, 0, data.len()), &[])?;
        self.transfer(Request::BulkOut, &data[..64])?;
        self.write(DOORBELLS, &data[..8])?;
        self.fetch(sim, data)
    }

    /// Asks for the armed download, and plays the card, which starts once all before has reached it.
    pub fn fetch(&mut self, sim: &Simulator, data: &[u8]) -> Outcome {
        self.start(Request::BulkIn { length: data.len() }, &[]);
        sim.clock().sleep(Duration::from_millis(1));
        deliver(sim, data);
        self.wait(Pipe::BulkIn)
    }
}
