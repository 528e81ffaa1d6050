//! What passes between the chip model and the PCIe fabric.

/// Modelled time in nanoseconds since the simulator was created.
pub(crate) type Nanos = u64;

/// A one-dword request, as the TLP engine's registers describe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Tlp {
    /// Header byte 0.
    pub format_type: u8,
    pub byte_enables: u8,
    /// Both address registers, whatever the header size.
    pub address: u64,
    /// Bits 7:0 are the byte at the lowest address.
    pub data: u32,
}

/// What the TLP engine gets back for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The request was posted, so nothing comes back.
    Posted,
    /// A completion. `status` is the PCIe code: 0 success, 1 unsupported, 2 retry, 4 abort.
    Completion { status: u8, byte_count: u16, data: Option<u32> },
    /// No completion came, and the engine raises its error flag.
    Lost,
}

/// The chip's memory as a bus-mastering card reaches it, by PCIe address.
pub(crate) trait Upstream {
    fn read(&mut self, at: Nanos, address: u64, data: &mut [u8]);
    fn write(&mut self, at: Nanos, address: u64, data: &[u8]);
}
