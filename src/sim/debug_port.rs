//! The FT230X on the dock's debug connector, as far as its two pins go.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::shared::Shared;
use crate::usb::Transport;
use crate::usb::{Buffer, Completion, DeviceInfo, Fault, Operation, Pipe, Request, Setup, Speed};
use crate::{Clock, Error, Layer, Result};

/// The EEPROM's words 0D and 0E: CBUS0 is an LED, CBUS1 and 2 are GPIO, CBUS3 floats.
const PIN_WORDS: [[u8; 2]; 2] = [[0x01, 0x08], [0x08, 0x00]];

pub(super) struct Ftdi {
    shared: Arc<Shared>,
    info: DeviceInfo,
    finished: [VecDeque<Completion>; 3],
}

impl Ftdi {
    pub fn new(shared: Arc<Shared>) -> Self {
        let info = DeviceInfo {
            location: "sim:debug-port".into(),
            vendor_id: 0x0403,
            product_id: 0x6015,
            device_version: 0x1000,
            manufacturer: "FTDI".into(),
            product: "FT230X Basic UART".into(),
            speed: Speed::Full,
            interface_class: 0xFF,
            ..DeviceInfo::default()
        };
        Self { shared, info, finished: Default::default() }
    }

    fn answer(&self, setup: Setup) -> Option<&'static [u8]> {
        match (setup.request_type, setup.request, setup.value.to_be_bytes(), setup.index) {
            (0xC0, 0x90, _, word @ 0x0D..=0x0E) => Some(&PIN_WORDS[usize::from(word - 0x0D)]),
            // The upper four bits make pins outputs, and the lower four are their levels.
            (0x40, 0x0B, [0x20, pins], 0 | 1) => {
                let high = pins & pins >> 4;
                self.shared.world().drive_pins(high & 0x04 != 0, high & 0x02 != 0);
                Some(&[])
            }
            _ => None,
        }
    }
}

impl Transport for Ftdi {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn clock(&self) -> Clock {
        Clock::modelled(self.shared.clone())
    }

    fn perform(&mut self, _: Operation) -> Result<()> {
        Err(Error::unsupported(Layer::Sim, "the debug port's UART is not modelled"))
    }

    fn submit(&mut self, request: Request, _: Buffer) {
        let answer = match request {
            Request::Control { setup, .. } => self.answer(setup),
            _ => None,
        };
        let (data, status) = answer.map_or((&[][..], Err(Fault::Stall)), |data| (data, Ok(())));
        let completion = Completion { buffer: data.into(), transferred: data.len(), status };
        self.finished[request.pipe() as usize].push_back(completion);
    }

    fn reap(&mut self, pipe: Pipe, _: Duration) -> Option<Completion> {
        self.finished[pipe as usize].pop_front()
    }

    fn cancel(&mut self, _: Pipe) {}
}
