//! Decoding the Identify structures.

use byteorder::{ByteOrder, LE};

use super::controller::PAGE;
use crate::text::printable;
use crate::{Error, Layer, Result};

/// What a drive says about itself and its first namespace.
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
    /// The most bytes that one command may move.
    pub(super) max_transfer: usize,
}

impl DiskInfo {
    pub(super) fn decode(
        controller: &[u8; PAGE],
        namespace_id: u32,
        namespace: &[u8; PAGE],
    ) -> Result<Self> {
        let text = |bytes| printable(String::from_utf8_lossy(bytes).trim_matches([' ', '\0']));
        let format_index = usize::from(namespace[26] & 0xf | namespace[26] >> 1 & 0x30);
        let format = &namespace[128 + 4 * format_index..];
        let (metadata, block_shift) = (LE::read_u16(format), format[2]);
        if metadata != 0 || !(9..=12).contains(&block_shift) {
            let message = format!(
                "namespace {namespace_id} has blocks of 2^{block_shift} bytes with {metadata} bytes of metadata"
            );
            return Err(Error::unsupported(Layer::Nvme, message)
                .advise("format it with 512-byte or 4 KiB blocks and no metadata"));
        }
        Ok(Self {
            serial: text(&controller[4..24]),
            model: text(&controller[24..64]),
            firmware: text(&controller[64..72]),
            namespace: namespace_id,
            blocks: LE::read_u64(namespace),
            block_size: 1 << block_shift,
            max_transfer: match controller[77] {
                shift @ 1..16 => PAGE << shift,
                _ => usize::MAX,
            },
        })
    }
}
