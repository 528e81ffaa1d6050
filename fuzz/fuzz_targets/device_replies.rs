//! The driver and the flasher, on a device whose every reply is the fuzzer's.

#![no_main]

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use arbitrary::Unstructured;
use usbpci::usb::{
    Buffer, Completion, DeviceInfo, Fault, Operation, Pipe, Request, Speed, Transport,
};
use usbpci::{Clock, Error, ErrorKind, Layer, Result};
use usbpci_fuzz::{FAULTS, ModelledTime, drive};

/// The product string, interface class and UAS setting of each firmware.
const IDENTITIES: [(&str, u8, Option<bool>); 5] = [
    ("custom v0.1", 0xff, Some(false)),
    ("custom usbpci 0", 0xff, Some(false)),
    ("ASM246X series", 0x08, Some(true)),
    ("AS2462", 0x08, Some(false)),
    ("Enclosure", 0x08, None),
];

struct Device {
    info: DeviceInfo,
    clock: Clock,
    script: VecDeque<u8>,
    flights: [VecDeque<(Request, Buffer)>; 3],
    /// Replies are built on this, since they must often echo a tag or a serial number.
    last_sent: Vec<u8>,
}

impl Device {
    fn next(&mut self) -> u8 {
        self.script.pop_front().unwrap_or(0)
    }

    fn reply(&mut self, shape: u8, most: usize) -> Vec<u8> {
        let len = if shape & 1 == 0 { most } else { most.min(self.next().into()) };
        let mut bytes = if shape & 2 == 0 { Vec::new() } else { self.last_sent.clone() };
        bytes.resize(len, if shape & 4 == 0 { 0 } else { 0xff });
        if shape & 8 != 0 && len == 13 {
            // A good status for a SCSI command.
            bytes[..4].copy_from_slice(b"USBS");
            bytes[8..].fill(0);
        }
        for _ in 0..shape >> 4 {
            let (at, value) = (usize::from(self.next()), self.next());
            bytes.get_mut(at % len.max(1)).into_iter().for_each(|byte| *byte = value);
        }
        bytes
    }
}

impl Transport for Device {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn clock(&self) -> Clock {
        self.clock.clone()
    }

    fn perform(&mut self, _: Operation) -> Result<()> {
        match self.next() {
            0xfe => Err(Error::new(Layer::Usb, ErrorKind::Io, "it failed")),
            0xff => Err(Error::new(Layer::Usb, ErrorKind::Disconnected, "it is gone")),
            _ => Ok(()),
        }
    }

    fn submit(&mut self, request: Request, buffer: Buffer) {
        if request == Request::BulkOut {
            self.last_sent = buffer.iter().copied().take(64).collect();
        }
        self.flights[request.pipe() as usize].push_back((request, buffer));
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        let shape = self.next();
        if shape == 0xff || self.flights[pipe as usize].is_empty() {
            self.clock.sleep(timeout);
            return None;
        }
        self.clock.sleep(Duration::from_millis(1));
        let (request, mut buffer) = self.flights[pipe as usize].pop_front()?;
        let status = match FAULTS.get(usize::from(0xfe - shape)) {
            Some(&fault) => Err(fault),
            None if self.script.is_empty() => Err(Fault::Disconnected),
            None => Ok(()),
        };
        let wanted = match request {
            Request::Control { setup, .. } => setup.is_in().then_some(setup.length.into()),
            Request::BulkIn { length } => Some(length),
            Request::BulkOut => None,
        };
        if let Some(most) = wanted {
            buffer.clear();
            buffer.extend_from_slice(&self.reply(shape, most));
        }
        let is_cut = wanted.is_none() && status.is_err();
        let transferred = if is_cut { buffer.len().min(self.next().into()) } else { buffer.len() };
        Some(Completion { buffer, transferred, status })
    }

    fn cancel(&mut self, _: Pipe) {}
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let input = &mut Unstructured::new(bytes);
    let &(product, class, has_uas) = input.choose(&IDENTITIES).unwrap();
    let mut info = DeviceInfo::default();
    (info.product, info.interface_class, info.has_uas) = (product.into(), class, has_uas);
    (info.vendor_id, info.product_id, info.device_version) = (0x3801, 1, 0x100);
    info.speed = *input.choose(&[Speed::High, Speed::SuperPlus]).unwrap();
    assert!(usbpci::asm24::identify(&info).is_some(), "{product} is no firmware");
    let calls = drive::calls(input);
    let device = Device {
        info,
        clock: Clock::modelled(Arc::new(ModelledTime::default())),
        script: input.bytes(input.len()).unwrap().to_vec().into(),
        flights: Default::default(),
        last_sent: Vec::new(),
    };
    let _ = drive::transport(Box::new(device), calls);
});
