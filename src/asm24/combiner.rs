//! Write combining: holding adjacent writes to a BAR back, so that they share one TLP stream.

/// A longer run gains nothing, since it would be cut into several TLP streams again.
pub(super) const RUN_LIMIT: usize = 256 << 10;

/// The one run of ascending, adjacent writes that is being held back.
///
/// Keeping a single run means that the card sees every byte once and in program order. `Bar`
/// is whatever tells the caller one BAR from another, since a run never goes on into the next.
pub(super) struct Combiner<Bar> {
    /// The BAR and bus address at which `bytes` start.
    start: Option<(Bar, u64)>,
    bytes: Vec<u8>,
}

impl<Bar> Default for Combiner<Bar> {
    fn default() -> Self {
        Self { start: None, bytes: Vec::new() }
    }
}

impl<Bar: PartialEq> Combiner<Bar> {
    /// Appends the write if it continues the run.
    #[inline]
    pub fn try_append(&mut self, bar: &Bar, address: u64, data: &[u8]) -> bool {
        let continues = self.start.as_ref().is_some_and(|(held, start)| {
            start + self.bytes.len() as u64 == address
                && held == bar
                && self.bytes.len() + data.len() <= RUN_LIMIT
        });
        if continues {
            self.bytes.extend_from_slice(data);
        }
        continues
    }

    /// Starts a run. The last one must have been drained.
    pub fn begin(&mut self, bar: Bar, address: u64, data: &[u8]) {
        self.start = Some((bar, address));
        self.bytes.clear();
        self.bytes.extend_from_slice(data);
    }

    /// Ends the run and returns it, with its bus address.
    pub fn drain(&mut self) -> Option<(u64, &[u8])> {
        self.start.take().map(|(_, address)| (address, &self.bytes[..]))
    }
}
