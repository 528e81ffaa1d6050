//! The frames of the protocol, for both ends.
//!
//! Frames are packed and little-endian. A request is `command u8, device u32, bar u32, a0 u64,
//! a1 u64, a2 u64`, and a reply is `status u8, r0 u64, r1 u64`. Status 1 is a failure, followed by
//! `r0` bytes of text. `handles` and `addresses` are the two dialects.
//!
//! | # | Command | Request | Reply |
//! |---|---|---|---|
//! | 0 | PROBE | `a0` base class, `a2` vendor, `a1` bytes of `(mask u32, id u32)`. Zero or none matches all | `r0` bytes of `ADDRESS:INDEX` lines, `r1` their count |
//! | 1 | MAP_BAR | `bar`; needed before MMIO | `r0` bus address, `r1` size. `addresses`: 8 more bytes, an address that leads nowhere |
//! | 2 | MAP_SYSMEM_FD | `a0` size, `a1` contiguous | TinyGPU only: `r0` size and a descriptor, whose memory starts with `(bus address, size)` pairs |
//! | 3, 4 | CFG_READ, CFG_WRITE | `a0` offset, `a1` size, `a2` value | `r0` value |
//! | 5 | RESET | a function reset, or else a bus reset | |
//! | 6, 7 | MMIO_READ, MMIO_WRITE | `bar`, `a0` offset, `a1` length, data | the data; none for a write |
//! | 8 | MAP_SYSMEM | `a0` size, `a1` contiguous. `addresses`: `a2` wanted address | `r0` bytes: a bus address for each 4 KiB. `handles`: `r1` handle. `addresses`: the buffer's address comes first |
//! | 9, 10 | SYSMEM_READ, SYSMEM_WRITE | `a1` length, data. `handles`: `bar` handle, `a0` offset. `addresses`: `a0` address | the data; none for a write |
//! | 11 | RESIZE_BAR | `bar`, to its largest size | |
//! | 12 | PING | | |
//! | 13, 14 | LOAD_PROG, EXEC_PROG | | refused; EXEC_PROG also ends the connection, since its length is unknown |
//! | 15 | UNMAP_SYSMEM | `addresses`: `a0` address, `a1` size | |
//!
//! Handles and addresses are names, private to one connection. None is a pointer into the server.
//! A write that is out of range or cut short changes nothing.
//!
//! A client that opens with [`GREETING`] and hears it back may also use the additions marked
//! "greeted". They live in fields that are otherwise zero, so other peers never meet them.
//! Our server also gives its dialect, in `r1`. tinygrad's answers zeros, and TinyGPU's refuses.
//!
//! | Where | Addition |
//! |---|---|
//! | Any request | Bit 31 of `device`: skip it if the one before failed |
//! | A failure | `r1` is the `ErrorKind`. Status 2 says why the connection is about to close |
//! | RESET, RESIZE_BAR | `a0` is the kind of reset, or the size |
//! | MAP_SYSMEM | `bar` holds the `DmaUse` and the alignment |
//! | UNMAP_SYSMEM | Works in `handles` too, with the handle in `bar` |
//! | 128 FEATURES | Gives the back end's `Features` |
//! | 129 UPSTREAM | Gives the address, IDs and class of the bridge `bar` levels above the function, or zeros |
//! | CFG_READ, CFG_WRITE | A `bar` above 0 reaches that bridge. The bridges of the server's own machine cannot be written |
//! | 130 ROM_READ | Gives `r0` bytes of expansion ROM, all within one `--timeout` |

use std::fmt;

use byteorder::{ByteOrder, LE};

use super::Dialect;
use crate::device::{Features, Identity};
use crate::pci::Address;
use crate::{DmaRequest, DmaUse, ErrorKind};

/// The unit in which the bus addresses of a DMA buffer are listed.
pub(super) const PAGE: usize = 4096;
/// In `a0` of a PING, and in `r0` of our server's reply.
pub(super) const GREETING: u64 = u64::from_le_bytes(*b"usbpci\0\x01");
/// Greeted, in `device`: skip this request if the one before it failed.
pub(super) const CHAINED: u32 = 1 << 31;
/// Greeted, in `a0` of a RESET.
pub(super) const RESET_FUNCTION: u64 = 1;
pub(super) const RESET_BUS: u64 = 2;

/// A command byte, known or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Command(u8);

macro_rules! commands {
    ($($name:ident = $code:literal),*) => {
        impl Command {
            $(pub const $name: Self = Self($code);)*

            pub fn name(self) -> Option<&'static str> {
                match self.0 {
                    $($code => Some(stringify!($name)),)*
                    _ => None,
                }
            }
        }
    };
}

commands! {
    PROBE = 0, MAP_BAR = 1, MAP_SYSMEM_FD = 2, CFG_READ = 3, CFG_WRITE = 4, RESET = 5,
    MMIO_READ = 6, MMIO_WRITE = 7, MAP_SYSMEM = 8, SYSMEM_READ = 9, SYSMEM_WRITE = 10,
    RESIZE_BAR = 11, PING = 12, LOAD_PROG = 13, EXEC_PROG = 14, UNMAP_SYSMEM = 15, FEATURES = 128,
    UPSTREAM = 129, ROM_READ = 130
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Request {
    pub command: Command,
    pub device: u32,
    pub bar: u32,
    pub args: [u64; 3],
}

impl Request {
    pub const LEN: usize = 33;

    /// A request for device 0; the client's link fills in the real one.
    pub fn new(command: Command, bar: u32, args: [u64; 3]) -> Self {
        Self { command, device: 0, bar, args }
    }

    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[0] = self.command.0;
        LE::write_u32_into(&[self.device, self.bar], &mut bytes[1..9]);
        LE::write_u64_into(&self.args, &mut bytes[9..]);
        bytes
    }

    pub fn decode(bytes: &[u8; Self::LEN]) -> Self {
        Self {
            command: Command(bytes[0]),
            device: LE::read_u32(&bytes[1..]),
            bar: LE::read_u32(&bytes[5..]),
            args: [9, 17, 25].map(|at| LE::read_u64(&bytes[at..])),
        }
    }

    /// Whether the request gets no reply.
    pub fn is_posted(&self) -> bool {
        match self.command {
            Command::MMIO_WRITE | Command::SYSMEM_WRITE => true,
            Command::EXEC_PROG => self.args[2] == 0,
            _ => false,
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { command, device, bar, args: [a0, a1, _] } = *self;
        let Some(name) = command.name() else { return write!(f, "command {}", command.0) };
        f.write_str(name)?;
        match command {
            Command::PROBE | Command::PING => return Ok(()),
            Command::MAP_BAR | Command::RESIZE_BAR => write!(f, " of BAR {bar}")?,
            Command::MAP_SYSMEM | Command::MAP_SYSMEM_FD => write!(f, " of {a0} bytes")?,
            Command::MMIO_READ | Command::MMIO_WRITE => {
                write!(f, " of {a1} bytes at {a0:#x} in BAR {bar}")?;
            }
            Command::CFG_READ
            | Command::CFG_WRITE
            | Command::SYSMEM_READ
            | Command::SYSMEM_WRITE
            | Command::UNMAP_SYSMEM => write!(f, " of {a1} bytes at {a0:#x}")?,
            _ => {}
        }
        write!(f, " on device {device}")
    }
}

/// The values of a reply to UPSTREAM: the address with a domain of all ones if it has none, and
/// the class above the IDs. Zeros mean no bridge.
pub(super) fn encode_identity(identity: &Identity) -> [u64; 2] {
    let Identity { address, vendor, device, class, .. } = *identity;
    let place = u32::from_le_bytes([address.function, address.device, address.bus, 0]);
    let pair = |high: u32, low: u32| u64::from(high) << 32 | u64::from(low);
    let ids = u32::from(device) << 16 | u32::from(vendor);
    [pair(address.domain.unwrap_or(u32::MAX), place), pair(class, ids)]
}

pub(super) fn decode_identity(location: &str, [place, ids]: [u64; 2]) -> Option<Identity> {
    let [function, device, bus, ..] = place.to_le_bytes();
    let domain = Some((place >> 32) as u32).filter(|&domain| domain != u32::MAX);
    let address = Address { domain, bus, device, function };
    let (vendor, device, class) = (ids as u16, (ids >> 16) as u16, (ids >> 32) as u32);
    (ids != 0).then(|| Identity::new(location.into(), address, vendor, device, class))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reply {
    pub status: u8,
    pub values: [u64; 2],
}

impl Reply {
    pub const LEN: usize = 17;
    pub const GOOD: u8 = 0;
    pub const FAILED: u8 = 1;
    /// Greeted: why the server is about to close the connection.
    pub const PARTING: u8 = 2;

    pub fn encode(&self) -> [u8; Self::LEN] {
        let mut bytes = [self.status; Self::LEN];
        LE::write_u64_into(&self.values, &mut bytes[1..]);
        bytes
    }

    pub fn decode(bytes: &[u8; Self::LEN]) -> Self {
        Self { status: bytes[0], values: [1, 9].map(|at| LE::read_u64(&bytes[at..])) }
    }
}

/// Numbers the members of a list from 1, leaving 0 for "not said". The lists only ever grow.
pub(super) struct Codes<T: 'static>(&'static [T]);

impl<T: Copy + PartialEq> Codes<T> {
    pub fn encode(&self, value: T) -> u64 {
        self.0.iter().position(|&known| known == value).map_or(0, |at| at as u64 + 1)
    }

    pub fn decode(&self, code: u64) -> Option<T> {
        self.0.get(usize::try_from(code.checked_sub(1)?).ok()?).copied()
    }
}

/// Greeted, in `r1` of the reply to the greeting.
pub(super) const DIALECTS: Codes<Dialect> = Codes(&[Dialect::Handles, Dialect::Addresses]);

/// Greeted, in `r1` of a failure.
pub(super) const ERROR_KINDS: Codes<ErrorKind> = {
    use ErrorKind::*;
    Codes(&[
        InvalidInput,
        NotFound,
        PermissionDenied,
        Busy,
        Disconnected,
        Timeout,
        LinkDown,
        Unsupported,
        OutOfMemory,
        Device,
        Protocol,
        Indeterminate,
        Stale,
        Interrupted,
        Io,
    ])
};

const DMA_USES: Codes<DmaUse> = {
    use DmaUse::*;
    Codes(&[ToCard, FromCard, Bidirectional, Polled, Completion])
};

/// Greeted, in `bar` of a MAP_SYSMEM: the buffer's use and alignment.
pub(super) fn encode_placement(request: &DmaRequest) -> u32 {
    DMA_USES.encode(request.usage) as u32 | request.align.trailing_zeros() << 8
}

pub(super) fn decode_placement(len: usize, field: u32) -> Option<DmaRequest> {
    let usage = DMA_USES.decode((field & 0xff).into())?;
    Some(DmaRequest::new(len, usage).aligned(1usize.checked_shl(field >> 8)?))
}

/// Greeted: the reply to FEATURES. Interrupts do not cross the wire.
pub(super) fn encode_features(features: Features) -> [u64; 2] {
    let block = features.dma_write_block.unwrap_or(0) as u64;
    [
        features.dma_capacity.map_or(u64::MAX, |bytes| bytes as u64),
        block << 32
            | u64::from(features.whole_64_bit_accesses) << 1
            | u64::from(features.read_needs_completion),
    ]
}

pub(super) fn decode_features([capacity, flags]: [u64; 2]) -> Features {
    Features {
        dma_capacity: usize::try_from(capacity).ok().filter(|_| capacity != u64::MAX),
        read_needs_completion: flags & 1 != 0,
        whole_64_bit_accesses: flags & 2 != 0,
        dma_write_block: Some((flags >> 32) as usize).filter(|&block| block != 0),
        ..Features::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_are_packed_and_little_endian() {
        let request = Request { command: Command::MMIO_READ, device: 1, bar: 2, args: [3, 4, 5] };
        let bytes = "060100000002000000030000000000000004000000000000000500000000000000";
        assert_eq!(hex::encode(request.encode()), bytes);
        assert_eq!(Request::decode(&request.encode()), request);

        let reply = Reply { status: 1, values: [0x0302, 4] };
        assert_eq!(hex::encode(reply.encode()), "0102030000000000000400000000000000");
        assert_eq!(Reply::decode(&reply.encode()), reply);
    }

    #[test]
    fn additions_survive_the_wire() {
        let request = DmaRequest::new(64, DmaUse::Completion).aligned(16);
        assert_eq!(decode_placement(64, encode_placement(&request)), Some(request));
        assert_eq!(decode_placement(64, 0), None);
        let scarce = Features {
            dma_capacity: Some(0),
            read_needs_completion: true,
            dma_write_block: Some(16384),
            whole_64_bit_accesses: true,
            ..Features::default()
        };
        for features in [scarce, Features::default()] {
            assert_eq!(decode_features(encode_features(features)), features);
        }
    }
}
