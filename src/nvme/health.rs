//! Decoding the SMART / Health Information log page.

use byteorder::{ByteOrder, LE};
use serde::Serialize;

pub(super) const LOG_SIZE: usize = 512;

/// The log counts data in thousands of 512-byte blocks.
const DATA_UNIT: u64 = 512_000;
/// By their bit in the log's first byte.
const WARNINGS: [&str; 8] = [
    "few spare blocks are left",
    "the temperature is beyond a limit",
    "errors have made the drive unreliable",
    "the drive has become read-only",
    "the backup of its volatile memory has failed",
    "its persistent memory region is read-only or unreliable",
    "critical warning 6",
    "critical warning 7",
];

/// A drive's own account of its health, which is also known as its SMART log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Health {
    /// Its critical warnings, in words. A sound drive has none.
    pub warnings: Vec<&'static str>,
    /// Its temperature, unless it measures none.
    pub celsius: Option<i32>,
    /// How much of its spare capacity is left.
    pub spare_percent: u8,
    /// The spare capacity below which it warns.
    pub spare_threshold_percent: u8,
    /// How much of its rated life is used. This can pass 100.
    pub used_percent: u8,
    /// What hosts have read, rounded up to 512,000 bytes.
    pub bytes_read: u64,
    /// What hosts have written, rounded likewise.
    pub bytes_written: u64,
    /// How often it has been powered on.
    pub power_cycles: u64,
    /// For how long it has had power.
    pub power_on_hours: u64,
    /// How often it has lost power without notice.
    pub unsafe_shutdowns: u64,
    /// How often it could not recover data.
    pub media_errors: u64,
    /// How many entries its error log has ever had.
    pub logged_errors: u64,
}

impl Health {
    pub(super) fn decode(log: &[u8; LOG_SIZE]) -> Self {
        let count = |at: usize| u64::try_from(LE::read_u128(&log[at..])).unwrap_or(u64::MAX);
        let kelvin = i32::from(LE::read_u16(&log[1..]));
        Self {
            warnings: (0..8)
                .filter(|bit| log[0] >> bit & 1 != 0)
                .map(|bit| WARNINGS[bit])
                .collect(),
            celsius: (kelvin != 0).then_some(kelvin - 273),
            spare_percent: log[3],
            spare_threshold_percent: log[4],
            used_percent: log[5],
            bytes_read: count(32).saturating_mul(DATA_UNIT),
            bytes_written: count(48).saturating_mul(DATA_UNIT),
            power_cycles: count(112),
            power_on_hours: count(128),
            unsafe_shutdowns: count(144),
            media_errors: count(160),
            logged_errors: count(176),
        }
    }
}
