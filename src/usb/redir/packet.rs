//! The wire format: packed little-endian structures behind a type, a length and an id.

use std::io::{self, Read};

use byteorder::{LE, ReadBytesExt};

use super::note::Note;
use crate::usb::{Fault, MAX_TRANSFER, Setup};

/// bcdDevice in `Connect`, packet sizes in `Endpoints`, 64-bit ids and 32-bit bulk lengths.
/// The last three are what QEMU's xHCI needs. Every layout here assumes all four.
const CAPABILITIES: u32 = 0x72;
const VERSION_LENGTH: usize = 64;
const MAX_BODY: usize = MAX_TRANSFER + 10;
const MAX_NOTE: usize = 16 << 10;
/// Interfaces and endpoints travel as columns of this many rows.
const ROWS: usize = 32;

const HELLO: u32 = 0;
const CONNECT: u32 = 1;
const DISCONNECT: u32 = 2;
const RESET: u32 = 3;
const INTERFACES: u32 = 4;
const ENDPOINTS: u32 = 5;
const SET_CONFIGURATION: u32 = 6;
const GET_CONFIGURATION: u32 = 7;
const CONFIGURATION: u32 = 8;
const SET_SETTING: u32 = 9;
const GET_SETTING: u32 = 10;
const SETTING: u32 = 11;
const CANCEL: u32 = 21;
const CONTROL: u32 = 100;
const BULK: u32 = 101;
const NOTE: u32 = u32::from_le_bytes(*b"upci");

type Status = Result<(), Fault>;

/// An interface's number, class, subclass and protocol.
pub(crate) type Interface = [u8; 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub address: u8,
    pub transfer_type: u8,
    pub interface: u8,
    pub packet_size: u16,
}

/// A request and its reply share an id. In a reply, `length` is the bytes that moved.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(not(feature = "sim"), expect(dead_code, reason = "only the server describes a device"))]
pub(crate) enum Packet {
    Hello {
        version: String,
    },
    /// `speed` counts from 0 for low speed. `ids` are vendor, product and version.
    Connect {
        speed: u8,
        class: [u8; 3],
        ids: [u16; 3],
    },
    Disconnect,
    Reset,
    Interfaces(Vec<Interface>),
    Endpoints(Vec<Endpoint>),
    SetConfiguration(u8),
    GetConfiguration,
    Configuration {
        status: Status,
        value: u8,
    },
    SetSetting {
        interface: u8,
        setting: u8,
    },
    GetSetting {
        interface: u8,
    },
    Setting {
        status: Status,
        interface: u8,
        setting: u8,
    },
    Cancel,
    Control {
        status: Status,
        setup: Setup,
        data: Vec<u8>,
    },
    Bulk {
        status: Status,
        endpoint: u8,
        length: usize,
        data: Vec<u8>,
    },
    Note(Note),
    /// Streams, filters and the like, which neither side uses.
    Other(u32),
}

impl Packet {
    pub fn encode(&self, id: u64, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend([0; 8]);
        // The hello comes before 64-bit ids are agreed.
        let id_length = if matches!(self, Self::Hello { .. }) { 4 } else { 8 };
        out.extend(&id.to_le_bytes()[..id_length]);
        let body = out.len();
        let kind = self.encode_body(out);
        let length = (out.len() - body) as u32;
        out[start..start + 4].copy_from_slice(&kind.to_le_bytes());
        out[start + 4..start + 8].copy_from_slice(&length.to_le_bytes());
    }

    fn encode_body(&self, out: &mut Vec<u8>) -> u32 {
        let mut put = |kind, parts: &[&[u8]]| {
            parts.iter().for_each(|part| out.extend_from_slice(part));
            kind
        };
        match *self {
            Self::Hello { ref version } => {
                let mut padded = version.clone().into_bytes();
                padded.resize(VERSION_LENGTH, 0);
                put(HELLO, &[&padded, &CAPABILITIES.to_le_bytes()])
            }
            Self::Connect { speed, class, ids } => {
                put(CONNECT, &[&[speed], &class, ids.map(u16::to_le_bytes).as_flattened()])
            }
            Self::Disconnect => DISCONNECT,
            Self::Reset => RESET,
            Self::Interfaces(ref interfaces) => {
                let cell =
                    |column, row| interfaces.get(row).map_or(0, |one: &Interface| one[column]);
                let columns: [[u8; ROWS]; 4] =
                    std::array::from_fn(|column| std::array::from_fn(|row| cell(column, row)));
                let count = interfaces.len().min(ROWS) as u32;
                put(INTERFACES, &[&count.to_le_bytes(), columns.as_flattened()])
            }
            Self::Endpoints(ref endpoints) => {
                let (mut types, mut interfaces) = ([u8::MAX; ROWS], [0; ROWS]);
                let mut sizes = [[0; 2]; ROWS];
                for endpoint in endpoints {
                    let row = usize::from((endpoint.address >> 7) << 4 | endpoint.address & 0xf);
                    (types[row], interfaces[row]) = (endpoint.transfer_type, endpoint.interface);
                    sizes[row] = endpoint.packet_size.to_le_bytes();
                }
                let intervals = [0; ROWS];
                put(ENDPOINTS, &[&types, &intervals, &interfaces, sizes.as_flattened()])
            }
            Self::SetConfiguration(value) => put(SET_CONFIGURATION, &[&[value]]),
            Self::GetConfiguration => GET_CONFIGURATION,
            Self::Configuration { status, value } => put(CONFIGURATION, &[&[code(status), value]]),
            Self::SetSetting { interface, setting } => put(SET_SETTING, &[&[interface, setting]]),
            Self::GetSetting { interface } => put(GET_SETTING, &[&[interface]]),
            Self::Setting { status, interface, setting } => {
                put(SETTING, &[&[code(status), interface, setting]])
            }
            Self::Cancel => CANCEL,
            Self::Control { status, setup, ref data } => {
                let head = [setup.request_type & 0x80, setup.request, setup.request_type];
                put(CONTROL, &[&head, &[code(status)], &setup.to_bytes()[2..], data])
            }
            Self::Bulk { status, endpoint, length, ref data } => {
                let [l0, l1, l2, l3] = (length as u32).to_le_bytes();
                let stream = [0; 4];
                put(BULK, &[&[endpoint, code(status), l0, l1], &stream, &[l2, l3], data])
            }
            Self::Note(ref note) => put(NOTE, &[&serde_json::to_vec(note).unwrap_or_default()]),
            Self::Other(kind) => kind,
        }
    }

    /// The id, contents and length of the packet at the start of `bytes`, once it is all there.
    pub fn decode(bytes: &[u8]) -> io::Result<Option<(u64, Self, usize)>> {
        let mut rest = bytes;
        let (Ok(kind), Ok(length)) = (rest.read_u32::<LE>(), rest.read_u32::<LE>()) else {
            return Ok(None);
        };
        let length = length as usize;
        if length > if kind == NOTE { MAX_NOTE } else { MAX_BODY } {
            return Err(io::Error::other(format!("a packet of {length} bytes is too long")));
        }
        let id = rest.read_uint::<LE>(if kind == HELLO { 4 } else { 8 });
        let (Ok(id), Some((body, after))) = (id, rest.split_at_checked(length)) else {
            return Ok(None);
        };
        let packet = Self::decode_body(kind, body)
            .map_err(|cause| io::Error::other(format!("bad packet of type {kind}: {cause}")))?;
        Ok(Some((id, packet, bytes.len() - after.len())))
    }

    fn decode_body(kind: u32, mut body: &[u8]) -> io::Result<Self> {
        let body = &mut body;
        Ok(match kind {
            HELLO => {
                let version = take::<VERSION_LENGTH>(body)?;
                if body.read_u32::<LE>()? & CAPABILITIES != CAPABILITIES {
                    return Err(io::Error::other("the peer's usbredir is too old for USB 3"));
                }
                Self::Hello { version: String::from_utf8_lossy(&version).replace('\0', "") }
            }
            CONNECT => {
                let (speed, class, mut ids) = (body.read_u8()?, take(body)?, [0; 3]);
                body.read_u16_into::<LE>(&mut ids)?;
                Self::Connect { speed, class, ids }
            }
            DISCONNECT => Self::Disconnect,
            RESET => Self::Reset,
            SET_CONFIGURATION => Self::SetConfiguration(body.read_u8()?),
            GET_CONFIGURATION => Self::GetConfiguration,
            CONFIGURATION => {
                Self::Configuration { status: status(body.read_u8()?), value: body.read_u8()? }
            }
            SET_SETTING => {
                Self::SetSetting { interface: body.read_u8()?, setting: body.read_u8()? }
            }
            GET_SETTING => Self::GetSetting { interface: body.read_u8()? },
            SETTING => {
                let [code, interface, setting] = take(body)?;
                Self::Setting { status: status(code), interface, setting }
            }
            CANCEL => Self::Cancel,
            CONTROL => {
                let ([_endpoint, request, request_type, code], mut words) = (take(body)?, [0; 3]);
                body.read_u16_into::<LE>(&mut words)?;
                let [value, index, length] = words;
                let setup = Setup { request_type, request, value, index, length };
                Self::Control { status: status(code), setup, data: payload(body, length.into())? }
            }
            BULK => {
                let [endpoint, code, l0, l1, _, _, _, _, l2, l3] = take(body)?;
                let length = u32::from_le_bytes([l0, l1, l2, l3]) as usize;
                Self::Bulk { status: status(code), endpoint, length, data: payload(body, length)? }
            }
            NOTE => Self::Note(serde_json::from_slice(body)?),
            // Only QEMU needs the tables of interfaces and endpoints.
            _ => Self::Other(kind),
        })
    }
}

fn take<const N: usize>(body: &mut &[u8]) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    body.read_exact(&mut bytes).map(|()| bytes)
}

/// Data travels either with the request or with the reply.
fn payload(rest: &[u8], length: usize) -> io::Result<Vec<u8>> {
    if rest.is_empty() || rest.len() == length {
        return Ok(rest.to_vec());
    }
    Err(io::Error::other(format!("{} bytes of data, but a length of {length}", rest.len())))
}

fn code(status: Status) -> u8 {
    match status {
        Ok(()) => 0,
        Err(Fault::Cancelled) => 1,
        Err(Fault::Io | Fault::Disconnected) => 3,
        Err(Fault::Stall) => 4,
        Err(Fault::Overflow) => 6,
    }
}

fn status(code: u8) -> Status {
    match code {
        0 => Ok(()),
        1 | 5 => Err(Fault::Cancelled),
        4 => Err(Fault::Stall),
        6 => Err(Fault::Overflow),
        _ => Err(Fault::Io),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> Vec<Packet> {
        let setup = Setup { request_type: 0x40, request: 0xf0, value: 0xf40, index: 1, length: 3 };
        vec![
            Packet::Hello { version: "qemu".into() },
            Packet::Connect { speed: 3, class: [1, 2, 3], ids: [0x3801, 1, 0x100] },
            Packet::SetConfiguration(1),
            Packet::Setting { status: Err(Fault::Stall), interface: 0, setting: 1 },
            Packet::Control { status: Ok(()), setup, data: vec![1, 2, 3] },
            Packet::Bulk { status: Ok(()), endpoint: 0x81, length: 0x8_0200, data: vec![] },
            Packet::Note(Note::Plug(false)),
            Packet::Cancel,
        ]
    }

    #[test]
    fn a_packet_decodes_once_it_is_whole() {
        for packet in samples() {
            let mut bytes = Vec::new();
            packet.encode(7, &mut bytes);
            assert!((0..bytes.len()).all(|cut| Packet::decode(&bytes[..cut]).unwrap().is_none()));
            assert_eq!(Packet::decode(&bytes).unwrap(), Some((7, packet, bytes.len())));
        }
    }

    #[test]
    fn an_oversized_packet_is_refused_from_its_header() {
        assert!(Packet::decode(&[101, 0, 0, 0, 0, 0, 0, 1]).is_err());
    }

    #[test]
    fn damaged_packets_never_claim_more_than_arrived() {
        let mut random = fastrand::Rng::with_seed(1);
        for packet in samples().iter().cycle().take(20_000) {
            let mut bytes = Vec::new();
            packet.encode(7, &mut bytes);
            let at = random.usize(..bytes.len());
            bytes[at] = random.u8(..);
            if let Ok(Some((_, _, length))) = Packet::decode(&bytes) {
                assert!(length <= bytes.len());
            }
        }
    }
}
