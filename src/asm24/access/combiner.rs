//! Merging adjacent writes.

use super::mapping::Mapping;

/// A longer run gains nothing, since it would be cut into several streams again.
pub(super) const RUN_LIMIT: usize = 256 << 10;

/// The one run of ascending, adjacent writes that is being held back.
///
/// Keeping a single run means that the card sees every byte once and in program order.
#[derive(Default)]
pub(super) struct Combiner {
    /// The BAR and bus address at which `bytes` start.
    start: Option<(Mapping, u64)>,
    bytes: Vec<u8>,
}

impl Combiner {
    /// Appends the write if it continues the run.
    #[inline]
    pub fn try_append(&mut self, mapping: &Mapping, address: u64, data: &[u8]) -> bool {
        let continues = self.start.as_ref().is_some_and(|(held, start)| {
            start + self.bytes.len() as u64 == address
                && held == mapping
                && self.bytes.len() + data.len() <= RUN_LIMIT
        });
        if continues {
            self.bytes.extend_from_slice(data);
        }
        continues
    }

    /// Starts a run. The last one must have been drained.
    pub fn begin(&mut self, mapping: Mapping, address: u64, data: &[u8]) {
        self.start = Some((mapping, address));
        self.bytes.clear();
        self.bytes.extend_from_slice(data);
    }

    /// Ends the run and returns it, with its bus address.
    pub fn drain(&mut self) -> Option<(u64, &[u8])> {
        self.start.take().map(|(_, address)| (address, &self.bytes[..]))
    }
}
