//! Decoding the Identify structures.

use byteorder::{ByteOrder, LE};
use serde::Serialize;

use super::pages::PAGE;
use crate::text::printable;
use crate::{Error, Layer, Result};

/// What a drive's controller says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriveInfo {
    /// The model name, made safe to print.
    pub model: String,
    /// The serial number, made safe to print.
    pub serial: String,
    /// The firmware revision, made safe to print.
    pub firmware: String,
    /// The IDs of its active namespaces, in ascending order.
    pub namespaces: Vec<u32>,
    /// The most bytes that one command may move.
    pub(super) max_transfer: usize,
}

impl DriveInfo {
    pub(super) fn decode(controller: &[u8; PAGE], namespaces: Vec<u32>) -> Self {
        let text = |bytes| printable(String::from_utf8_lossy(bytes).trim_matches([' ', '\0']));
        Self {
            serial: text(&controller[4..24]),
            model: text(&controller[24..64]),
            firmware: text(&controller[64..72]),
            namespaces,
            max_transfer: match controller[77] {
                shift @ 1..16 => PAGE << shift,
                _ => usize::MAX,
            },
        }
    }
}

/// A part of a drive that is numbered in blocks of its own, from 0. Most drives have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Namespace {
    /// Its ID, from 1.
    pub id: u32,
    /// The number of blocks in it.
    pub blocks: u64,
    /// The size of a block's data in bytes.
    pub block_size: usize,
    /// The bytes of metadata that go with each block.
    pub metadata_size: usize,
}

impl Namespace {
    pub(super) fn decode(id: u32, page: &[u8; PAGE]) -> Self {
        let format_index = usize::from(page[26] & 0xf | page[26] >> 1 & 0x30);
        let format = &page[128 + 4 * format_index..];
        Self {
            id,
            blocks: LE::read_u64(page),
            block_size: 1usize.checked_shl(format[2].into()).unwrap_or(0),
            metadata_size: LE::read_u16(format).into(),
        }
    }

    /// The size of its data in bytes.
    pub fn size(&self) -> u64 {
        self.blocks.saturating_mul(self.block_size as u64)
    }
}

/// What a drive says about itself and the namespace that is open.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DiskInfo {
    /// The model name, made safe to print.
    pub model: String,
    /// The serial number, made safe to print.
    pub serial: String,
    /// The firmware revision, made safe to print.
    pub firmware: String,
    /// The namespace that reads and writes go to.
    pub namespace: u32,
    /// The number of blocks in it.
    pub blocks: u64,
    /// The size of a block in bytes.
    pub block_size: usize,
    /// The IDs of all the drive's active namespaces.
    pub namespaces: Vec<u32>,
    /// The most bytes that one command may move.
    pub(super) max_transfer: usize,
}

impl DiskInfo {
    /// Refuses a namespace whose blocks this driver cannot move.
    pub(super) fn new(drive: DriveInfo, namespace: Namespace) -> Result<Self> {
        let DriveInfo { model, serial, firmware, namespaces, max_transfer } = drive;
        let Namespace { id, blocks, block_size, metadata_size } = namespace;
        if metadata_size != 0 || !(512..=PAGE).contains(&block_size) {
            let message = format!(
                "namespace {id} has blocks of {block_size} bytes with {metadata_size} bytes of metadata"
            );
            let choose = match namespaces.len() {
                1 => String::new(),
                _ => format!("choose another of {namespaces:?}, or "),
            };
            return Err(Error::unsupported(Layer::Nvme, message).advise(format!(
                "{choose}format it with 512-byte or 4 KiB blocks and no metadata"
            )));
        }
        Ok(Self {
            model,
            serial,
            firmware,
            namespace: id,
            blocks,
            block_size,
            namespaces,
            max_transfer,
        })
    }
}
