//! The mask ROM and ASMedia's stock firmware: a disk with no medium, and vendor commands.
//!
//! UAS is not modelled. Where the real behaviour is unknown, the ROM refuses every read, and a
//! write ends with all blocks protected.

mod bulk_only;
mod commands;

use self::bulk_only::Transport;
pub(super) use self::commands::Role;
use self::commands::Target;
use super::descriptors::{GET_DESCRIPTOR, Identity, Interface};
use super::whole::{Reply, Responder};
use crate::sim::chip::Chip;
use crate::sim::chip::regs::*;
use crate::sim::flash::contents::{self, STOCK_VERSION};
use crate::sim::timing::MILLISECOND;
use crate::usb::{Request, Setup};

const VERSION: u16 = 0x07F0;

pub(super) struct Storage {
    identity: Identity,
    transport: Transport,
    target: Target,
}

impl Storage {
    /// The identity is read from the flash now, and stays while the flash is rewritten.
    pub fn new(role: Role, chip: &Chip) -> Self {
        let label = contents::label(chip.flash.cells()).unwrap_or_else(|| contents::Label {
            ids: [0x174C, 0x2463, 0x0001],
            serial: String::new(),
            manufacturer: "ASMedia".into(),
            product: if role == Role::Rom { "AS2462" } else { "ASM246X series" }.into(),
        });
        let contents::Label { ids: [vendor_id, product_id, version], .. } = label;
        let identity = Identity {
            vendor_id,
            product_id,
            version,
            manufacturer: label.manufacturer,
            product: label.product,
            serial: label.serial,
            interface: match role {
                Role::Rom => Interface::BulkOnly,
                Role::Stock => Interface::BulkOnlyAndUas,
            },
        };
        Self { identity, transport: Transport::default(), target: Target::new(role) }
    }

    fn control(&mut self, chip: &mut Chip, setup: Setup) -> Option<Vec<u8>> {
        match (setup.request_type, setup.request) {
            GET_DESCRIPTOR => {
                return self.identity.descriptor(chip.usb_speed().unwrap_or_default(), setup.value);
            }
            (0x80..=0x82, 0x00) => return Some(vec![(setup.request_type == 0x80).into(), 0]),
            // The highest logical unit.
            (0xA1, 0xFE) => return Some(vec![0]),
            (0x21, 0xFF) => self.transport.reset(),
            (0x02, 0x01) => self.transport.clear_halt(setup.index as u8),
            // An address follows each port reset.
            (0x00, 0x05) => {
                self.transport = Transport::default();
                self.target.port_resets += 1;
            }
            // UAS is not modelled.
            (0x01, 0x0B) if setup.value != 0 => return None,
            (0x00..=0x02, _) => {}
            _ => return None,
        }
        Some(Vec::new())
    }
}

impl Responder for Storage {
    /// Stock firmware's own bring-up is not published, so this uses the field firmware's.
    fn start(&mut self, chip: &mut Chip) {
        if self.target.role == Role::Rom {
            return;
        }
        chip.store(VERSION, &STOCK_VERSION);
        chip.store(ADMIN_COMPLETION_BASE, &[0x08, 0x08]);
        chip.store(IO_COMPLETION_BASE, &[0x08, 0x28]);
        chip.write_banked(1, BANK1_TLP_ROUTE, 0x80);
        let before = [(TLP_LEN, 0x01), (SLOT_RESET, 0x01), (SPEED_CAP, 0x01), (SLOT_3V3, 0x20)];
        before.into_iter().for_each(|(register, value)| chip.write(register, value));
        chip.spend(100 * MILLISECOND);
        for (register, value) in [
            (CLOCK_CTRL, 0x0E),
            (BOOT_MODE, 0x21),
            (LANE_DISABLE, 0x00),
            (TRAIN_CTRL, 0x1C),
            (SLOT_AUX, 0x01),
            (BRIDGE_CTRL, 0x11),
            (SLOT_RESET, 0x00),
        ] {
            chip.write(register, value);
        }
        chip.spend(300 * MILLISECOND);
    }

    fn respond(&mut self, chip: &mut Chip, request: Request, data: &[u8]) -> Reply {
        match request {
            Request::Control { setup, .. } => {
                self.control(chip, setup).map_or(Reply::Stall, |mut answer| {
                    answer.truncate(setup.length.into());
                    Reply::Done(answer)
                })
            }
            Request::BulkOut => self.transport.receive(chip, &mut self.target, data),
            Request::BulkIn { length } => self.transport.send(length),
        }
    }
}
