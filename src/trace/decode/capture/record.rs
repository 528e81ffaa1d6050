//! What a capture says of one transfer at one time.

use std::time::Duration;

use crate::usb::Setup;

/// The submission or the end of a control or bulk transfer.
#[derive(Default)]
pub(in crate::trace::decode) struct Record {
    /// The same for both, and for no other transfer in flight.
    pub id: u64,
    pub is_submission: bool,
    /// The bus and the address on it.
    pub device: (u16, u8),
    /// With bit 7 set for IN.
    pub endpoint: u8,
    /// Only the submission of a control transfer has one.
    pub setup: Option<Setup>,
    pub time: Duration,
    pub has_failed: bool,
    /// What was asked for, or what has moved.
    pub len: usize,
    /// What goes out with a submission, or has come in at the end. A capture may cut it short.
    pub data: Vec<u8>,
    /// Whether this is a submission whose data a later record will bring.
    pub data_follows: bool,
}

impl Record {
    pub fn is_out(&self) -> bool {
        self.setup.map_or(self.endpoint & 0x80 == 0, |setup| !setup.is_in())
    }
}
