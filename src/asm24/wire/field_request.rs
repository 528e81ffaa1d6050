//! The field firmware's vendor requests as another program sends them, read back into meanings.

use super::registers::Bank;
use super::sram_map::{SECTOR, SLOT, SRAM_SIZE};
use super::tlp::{FOUR_GIB, Reply, Tlp};
use crate::pci::Address;
use crate::usb::{Request, Setup, Speed};

pub(crate) const VENDOR_OUT: u8 = 0x40;
pub(crate) const VENDOR_IN: u8 = 0xc0;

const MEMORY_READ: u8 = 0x00;
const CONFIG_READ: u8 = 0x04;
const HAS_DATA: u8 = 0x40;
const LONG_HEADER: u8 = 0x20;
const TYPE_1: u8 = 0x01;
const TO_HOST: u16 = 1 << 15;

/// A vendor request whose every field is as the firmware's known hosts set it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FieldRequest {
    /// One TLP of memory space. Its header is short below 4 GiB, whatever was asked for.
    Memory(Tlp),
    Config {
        tlp: Tlp,
        function: Address,
        offset: u16,
    },
    /// Fetches the completion of the last TLP.
    Completion,
    Stream(Stream),
    /// A TLP request (F0) with some other meaning.
    OtherTlp,
    Arm(Arming),
    /// An arming (F2) that does not keep within the SRAM or its slots.
    OtherArming,
    ReadXdata {
        bank: Bank,
        address: u16,
        len: usize,
    },
    WriteXdata {
        bank: Bank,
        address: u16,
        byte: u8,
    },
    Power {
        on: bool,
    },
}

/// Whole dwords of memory space, whose data travels on a bulk endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stream {
    pub is_write: bool,
    pub address: u64,
    pub len: u64,
}

/// Whole sectors that the SRAM engine is to move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Arming {
    pub is_upload: bool,
    pub slot: u8,
    pub len: usize,
}

impl Stream {
    /// The request that announces it.
    pub fn request(self) -> (Setup, [u8; 12]) {
        // The format stays the same throughout, so it must suit the last address.
        let last = Tlp::memory_read(self.address + self.len - 4, 4);
        let mut first = Tlp { address: self.address, ..last };
        first.format_type.set_has_data(self.is_write);
        let mode = if self.is_write { TlpMode::WriteStream } else { TlpMode::ReadStream };
        tlp_request(first, mode, (self.len / 4) as u32)
    }
}

impl Arming {
    pub fn setup(self) -> Setup {
        let direction = if self.is_upload { 0 } else { TO_HOST };
        let value = direction | (self.len / SECTOR) as u16;
        let index = u16::from_le_bytes([self.slot, self.len.div_ceil(SLOT) as u8]);
        Setup { request_type: VENDOR_OUT, request: 0xf2, value, index, length: 0 }
    }
}

/// What an F0 request starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TlpMode {
    Single,
    WriteStream,
    ReadStream,
}

/// An F0 request and its data stage. `operand` is a single TLP's data, or a stream's dword count.
pub(crate) fn tlp_request(first: Tlp, mode: TlpMode, operand: u32) -> (Setup, [u8; 12]) {
    let value = u16::from_le_bytes([first.format_type.byte(), first.byte_enables]);
    let mut payload = [0; 12];
    payload[..8].copy_from_slice(&first.address.to_le_bytes());
    payload[8..].copy_from_slice(&operand.to_le_bytes());
    let index = mode as u16;
    (Setup { request_type: VENDOR_OUT, request: 0xf0, value, index, length: 12 }, payload)
}

/// The request that reads `len` bytes of the main XDATA bank.
pub(crate) fn xdata_request(address: u16, len: usize) -> Setup {
    Setup { request_type: VENDOR_IN, request: 0xe4, value: address, index: 0, length: len as u16 }
}

/// The firmware cannot end an answer of several packets, and 255 bytes is the most that hardware
/// has been seen to give.
pub(crate) fn longest_xdata_read(speed: Speed) -> usize {
    if speed.is_super() { 255 } else { 64 }
}

/// The requests that write `data` to XDATA, a byte each.
pub(crate) fn xdata_writes(bank: Bank, address: u16, data: &[u8]) -> impl Iterator<Item = Setup> {
    data.iter().zip(address..=u16::MAX).map(move |(&byte, value)| {
        let index = u16::from_le_bytes([byte, bank as u8]);
        Setup { request_type: VENDOR_OUT, request: 0xe5, value, index, length: 0 }
    })
}

impl FieldRequest {
    /// Whether this request cancels a TLP stream that is under way, as every TLP request does.
    pub fn ends_stream(self) -> bool {
        matches!(self, Self::Memory(_) | Self::Config { .. } | Self::Stream(_) | Self::OtherTlp)
    }

    /// `data` is what an OUT request carries.
    pub fn decode(setup: Setup, data: &[u8]) -> Option<Self> {
        let Setup { value, length, .. } = setup;
        let [index_low, index_high] = setup.index.to_le_bytes();
        let bank = || [Bank::Main, Bank::Switch].get(usize::from(index_high)).copied();
        Some(match (setup.request_type, setup.request, length) {
            (VENDOR_OUT, 0xf0, _) => decode_tlps(setup, data).unwrap_or(Self::OtherTlp),
            (VENDOR_IN, 0xf0, 8) => Self::Completion,
            (VENDOR_OUT, 0xf2, _) => {
                let (is_upload, slot) = (value & TO_HOST == 0, index_low);
                let len = usize::from(value & !TO_HOST) * SECTOR;
                let is_usual = length == 0
                    && len.div_ceil(SLOT) == usize::from(index_high.max(1))
                    && usize::from(slot) * SLOT + len <= SRAM_SIZE
                    && (is_upload || slot == 0);
                if is_usual {
                    Self::Arm(Arming { is_upload, slot, len })
                } else {
                    Self::OtherArming
                }
            }
            (VENDOR_IN, 0xe4, 1..) => {
                Self::ReadXdata { bank: bank()?, address: value, len: length.into() }
            }
            (VENDOR_OUT, 0xe5, 0) => {
                Self::WriteXdata { bank: bank()?, address: value, byte: index_low }
            }
            (VENDOR_OUT, 0xf3, 0) => Self::Power { on: value & 1 != 0 },
            _ => return None,
        })
    }
}

/// Whether `request` is part of an access to the card, or of the SRAM engine's work for it.
pub(crate) fn reaches_card(request: Request) -> bool {
    let Request::Control { setup, .. } = request else { return true };
    matches!((setup.request_type, setup.request), (VENDOR_OUT | VENDOR_IN, 0xf0 | 0xf2))
}

fn decode_tlps(setup: Setup, data: &[u8]) -> Option<FieldRequest> {
    let (address, operand) = data.split_first_chunk()?;
    let (address, operand) = (u64::from_le_bytes(*address), operand.try_into().ok()?);
    // No BAR ends at the very top, and the address after the access must exist.
    address.checked_add(8)?;
    let [format_type, enables] = setup.value.to_le_bytes();
    let is_write = format_type & HAS_DATA != 0;
    if setup.index == 0 {
        return decode_tlp(format_type, enables, address, operand);
    }
    let len = 4 * u64::from(u32::from_le_bytes(operand));
    let end = address.checked_add(len + 4)? - 4;
    let is_usual = setup.index == if is_write { 1 } else { 2 }
        && format_type & !(HAS_DATA | LONG_HEADER) == MEMORY_READ
        && (format_type & LONG_HEADER != 0 || end <= FOUR_GIB)
        && (enables, address % 4) == (0x0f, 0)
        && len > 0;
    is_usual.then_some(FieldRequest::Stream(Stream { is_write, address, len }))
}

/// For a write, `dword` has each byte at its place within the dword.
fn decode_tlp(format_type: u8, enables: u8, address: u64, dword: [u8; 4]) -> Option<FieldRequest> {
    let (lane, len) = (enables.trailing_zeros() as usize, enables.count_ones() as usize);
    let bytes = dword.get(lane..lane + len).filter(|_| len > 0 && address.is_multiple_of(4))?;
    let is_write = format_type & HAS_DATA != 0;
    let is_memory = format_type & !(HAS_DATA | LONG_HEADER) == MEMORY_READ;
    let (tlp, request) = if is_memory && (format_type & LONG_HEADER != 0 || address < FOUR_GIB) {
        let at = address + lane as u64;
        let tlp = if is_write { Tlp::memory_write(at, bytes) } else { Tlp::memory_read(at, len) };
        (tlp, FieldRequest::Memory(tlp))
    } else if format_type & !(HAS_DATA | TYPE_1) == CONFIG_READ {
        let [_, _, device_function, bus, ..] = address.to_le_bytes();
        let function = Address::new(bus, device_function >> 3, device_function & 7);
        let offset = (address as u16 & 0xfff) + lane as u16;
        let tlp = match is_write {
            true => Tlp::config_write(function, offset, bytes),
            false => Tlp::config_read(function, offset, len),
        };
        let is_same_type = tlp.format_type.byte() == format_type;
        (is_same_type.then_some(tlp)?, FieldRequest::Config { tlp, function, offset })
    } else {
        return None;
    };
    ((tlp.address, tlp.byte_enables) == (address, enables)).then_some(request)
}

/// What the firmware answers when the completion of `tlp` is fetched.
pub(crate) fn completion_record(tlp: Tlp, is_config: bool, reply: Reply) -> [u8; 8] {
    let (status, data) = match reply {
        Reply::Done(data) => (0, data),
        Reply::Unsupported => (1, 0),
        Reply::Retry => (2, 0),
        Reply::Aborted => (4, 0),
        Reply::Lost => return [0, 0, 0, 0, 0, 0, 0, 1],
    };
    let byte_count = if is_config { 4 } else { tlp.byte_enables.count_ones() as u8 };
    let has_data = status == 0 && !tlp.format_type.has_data();
    let [d0, d1, d2, d3] = data.to_le_bytes();
    [d0, d1, d2, d3, status << 5, byte_count, has_data.into(), 0]
}
