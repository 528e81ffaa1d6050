//! The mask ROM and ASMedia's stock firmware, as far as enumeration sees them.

use super::descriptors::{GET_DESCRIPTOR, Identity, Interface};
use super::whole::{Reply, Responder};
use crate::sim::chip::Chip;
use crate::usb::Request;

pub(super) enum Storage {
    Rom,
    Stock,
}

impl Storage {
    fn identity(&self) -> Identity {
        let (product_id, version, product, interface) = match self {
            Self::Rom => (0x2463, 0x0001, "AS2462", Interface::BulkOnly),
            Self::Stock => (0x2464, 0x0100, "ASM246X series", Interface::BulkOnlyAndUas),
        };
        Identity {
            vendor_id: 0x174C,
            product_id,
            version,
            manufacturer: "ASMedia".into(),
            product: product.into(),
            serial: "AAAABBBB0060".into(),
            interface,
        }
    }
}

impl Responder for Storage {
    fn respond(&mut self, chip: &mut Chip, request: Request, _data: &[u8]) -> Reply {
        let Request::Control { setup, .. } = request else { return Reply::NotYet };
        if (setup.request_type, setup.request) == GET_DESCRIPTOR {
            let speed = chip.usb_speed().unwrap_or_default();
            let Some(mut bytes) = self.identity().descriptor(speed, setup.value) else {
                return Reply::Stall;
            };
            bytes.truncate(setup.length.into());
            return Reply::Done(bytes);
        }
        let is_standard_write = setup.request_type & 0xE0 == 0;
        if is_standard_write { Reply::Done(Vec::new()) } else { Reply::Stall }
    }
}
