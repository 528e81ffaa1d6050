//! The descriptors of the firmware models.

use crate::usb::Speed;

pub(super) const GET_DESCRIPTOR: (u8, u8) = (0x80, 0x06);
pub(super) const SERIAL_STRING: u16 = 0x0303;

const BOS: [u8; 22] = [
    0x05, 0x0F, 0x16, 0x00, 0x02, 0x07, 0x10, 0x02, 0x02, 0x00, 0x00, 0x00, 0x0A, 0x10, 0x03, 0x00,
    0x0E, 0x00, 0x03, 0x00, 0x00, 0x00,
];
const TWO_ENDPOINTS: &[u8] = &[0x81, 0x02];
const FOUR_ENDPOINTS: &[u8] = &[0x81, 0x02, 0x83, 0x04];
const UAS_PIPE_IDS: [u8; 4] = [3, 4, 2, 1];

/// The settings of interface 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Interface {
    Vendor,
    BulkOnly,
    BulkOnlyAndUas,
}

pub(super) struct Identity {
    pub vendor_id: u16,
    pub product_id: u16,
    pub version: u16,
    pub manufacturer: String,
    pub product: String,
    pub serial: String,
    pub interface: Interface,
}

impl Identity {
    /// The answer to GET_DESCRIPTOR with this `wValue`, before it is cut to `wLength`.
    pub fn descriptor(&self, speed: Speed, value: u16) -> Option<Vec<u8>> {
        Some(match value.to_be_bytes() {
            [1, _] => self.device(speed),
            [2, _] => self.configuration(speed),
            [3, 0] => vec![4, 3, 0x09, 0x04],
            [3, 1] => string(&self.manufacturer),
            [3, 2] => string(&self.product),
            [3, 3] => string(&self.serial),
            [3, _] => string(""),
            [0x0F, _] => BOS.into(),
            _ => return None,
        })
    }

    fn device(&self, speed: Speed) -> Vec<u8> {
        let (usb, packet) = if speed.is_super() { (0x0320_u16, 9) } else { (0x0200, 64) };
        let mut bytes = vec![18, 1];
        bytes.extend(usb.to_le_bytes());
        bytes.extend([0, 0, 0, packet]);
        bytes
            .extend([self.vendor_id, self.product_id, self.version].map(u16::to_le_bytes).concat());
        bytes.extend([1, 2, 3, 1]);
        bytes
    }

    fn configuration(&self, speed: Speed) -> Vec<u8> {
        const VENDOR: [u8; 3] = [0xFF; 3];
        const BULK_ONLY: ([u8; 3], &[u8]) = ([0x08, 0x06, 0x50], TWO_ENDPOINTS);
        let settings: &[([u8; 3], &[u8])] = match self.interface {
            Interface::Vendor if !speed.is_super() => &[(VENDOR, FOUR_ENDPOINTS)],
            Interface::Vendor => &[(VENDOR, TWO_ENDPOINTS), (VENDOR, FOUR_ENDPOINTS)],
            Interface::BulkOnly => &[BULK_ONLY],
            Interface::BulkOnlyAndUas => &[BULK_ONLY, ([0x08, 0x06, 0x62], FOUR_ENDPOINTS)],
        };
        let [packet_low, packet_high] = (speed.bulk_packet() as u16).to_le_bytes();
        let mut bytes = vec![9, 2, 0, 0, 1, 1, 0, 0xC0, 0];
        for (setting, &([class, subclass, protocol], endpoints)) in (0..).zip(settings) {
            bytes.extend([9, 4, 0, setting, endpoints.len() as u8, class, subclass, protocol, 0]);
            for (&endpoint, pipe_id) in endpoints.iter().zip(UAS_PIPE_IDS) {
                bytes.extend([7, 5, endpoint, 2, packet_low, packet_high, 0]);
                if speed.is_super() {
                    let (burst, streams) =
                        if endpoint == 0x04 { (0, 0) } else { (15, 5 * setting) };
                    bytes.extend([6, 0x30, burst, streams, 0, 0]);
                }
                if setting == 1 {
                    bytes.extend([4, 0x24, pipe_id, 0]);
                }
            }
        }
        bytes[2] = bytes.len() as u8;
        bytes
    }
}

fn string(text: &str) -> Vec<u8> {
    let mut bytes = vec![0, 3];
    bytes.extend(text.encode_utf16().take(126).flat_map(u16::to_le_bytes));
    bytes[0] = bytes.len() as u8;
    bytes
}
