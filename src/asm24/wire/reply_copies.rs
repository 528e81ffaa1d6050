//! Where the usbpci firmware keeps the copies of its replies, for a host that has lost one.

use crate::usb::DeviceInfo;

const FIRST_THAT_SPARES_STAGING: u16 = 0x0101;
const SPARE_STAGING: u8 = 0x20;
const PLACES_BESIDE_STAGING: [u16; 7] = [0x0000, 0x0400, 0x0800, 0x0c00, 0x8400, 0x8800, 0x8c00];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReplyCopies {
    /// Protocol 1.0 keeps them only in the RAM that a firmware load also uses.
    InStaging,
    BesideStaging,
}

impl ReplyCopies {
    pub fn of(device: &DeviceInfo) -> Self {
        match device.device_version {
            FIRST_THAT_SPARES_STAGING.. => Self::BesideStaging,
            _ => Self::InStaging,
        }
    }

    /// The flag by which a list asks for these places.
    pub fn flag(self) -> u8 {
        if self == Self::BesideStaging { SPARE_STAGING } else { 0 }
    }

    /// The XDATA address of the copy of a list's reply.
    pub fn place(self, sequence: u16) -> u16 {
        match self {
            Self::InStaging => 0x1000 + sequence % 16 * 0x400,
            Self::BesideStaging => {
                PLACES_BESIDE_STAGING[usize::from(sequence as u8) % PLACES_BESIDE_STAGING.len()]
            }
        }
    }
}
