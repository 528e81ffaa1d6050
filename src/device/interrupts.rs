//! Waiting for a card's interrupts.

use std::time::Duration;

use super::DmaBuffer;
use crate::Result;

/// Enabled interrupt vectors of a device.
///
/// No interrupt is lost, and none comes before what the card wrote ahead of it.
pub trait Interrupts: Send + Sync {
    /// Waits for `vector` and returns how often it fired since the last call; 0 after `timeout`.
    /// Behind a bridge, any number of times counts as 1.
    fn wait(&self, vector: u16, timeout: Duration) -> Result<u64>;

    /// Sets `vector` aside for [`fetch`](Self::fetch), which takes the place of `wait`. Call it
    /// before the card may raise that vector. Behind a bridge this needs MSI-X.
    fn reserve(&self, _vector: u16) -> Result<()> {
        Ok(())
    }

    /// Waits for a [reserved](Self::reserve) vector, and gives `buffer` for reading, with all that
    /// the card wrote before it interrupted. Gives `None` after `timeout`.
    ///
    /// This is how to get data that comes unasked, and it needs no
    /// [`prepare_read`](DmaBuffer::prepare_read). In a slot the result is the buffer itself. Behind
    /// a bridge it is a copy, made from the first byte to the last. So put what the card writes
    /// last, such as a ring's index, at the start of the buffer, and read it from the result.
    ///
    /// It fails as [`Indeterminate`](crate::ErrorKind::Indeterminate) if a USB error has spoilt
    /// the copy. The data is still there, and comes with the next interrupt; have the card raise
    /// one.
    ///
    /// ```
    /// use std::time::Duration;
    /// use usbpci::device::InterruptKind;
    /// use usbpci::{DmaRequest, DmaUse};
    ///
    /// let dock = usbpci::sim::Simulator::new("pm174x")?;
    /// let mut options = usbpci::asm24::Options::default();
    /// options.interrupts = true;
    /// # options.layout_cache = None;
    /// let card = usbpci::asm24::Bridge::open(dock.connect(), options)?.device(None)?;
    /// let incoming = card.alloc_dma(DmaRequest::new(2048, DmaUse::FromCard))?;
    /// let interrupts = card.interrupts(InterruptKind::MsiX, 1)?;
    /// interrupts.reserve(0)?;
    ///
    /// dock.card_write(incoming.bus_address(), b"hello");
    /// dock.card_interrupt(0);
    ///
    /// let arrived = interrupts.fetch(0, &incoming, Duration::from_secs(1))?.expect("it fired");
    /// let mut data = [0; 5];
    /// arrived.read(0, &mut data)?;
    /// assert_eq!(&data, b"hello");
    /// # Ok::<(), usbpci::Error>(())
    /// ```
    fn fetch(
        &self,
        vector: u16,
        buffer: &DmaBuffer,
        timeout: Duration,
    ) -> Result<Option<DmaBuffer>> {
        (self.wait(vector, timeout)? > 0).then(|| buffer.view(0, buffer.len())).transpose()
    }
}
