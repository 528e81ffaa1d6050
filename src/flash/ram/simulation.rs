//! Booting an image on the simulated CPU, to see what it would do to a dock.

use crate::Result;
use crate::usb::Transport;

/// A simulated dock that has booted an image from its flash.
pub trait Booted {
    fn connect(&self) -> Result<Box<dyn Transport>>;

    /// Whether the image has changed the flash so far, or tries to in one more cold boot.
    fn writes_flash(&self) -> bool;
}

#[cfg(not(feature = "sim"))]
pub fn boot(_: &crate::flash::Image) -> Result<Box<dyn Booted>> {
    let message = "this build has no simulator on which to try the image first";
    Err(crate::Error::unsupported(crate::Layer::Flash, message)
        .advise("build with the `sim` feature"))
}

#[cfg(feature = "sim")]
pub use simulated::boot;

#[cfg(feature = "sim")]
mod simulated {
    use std::io::Write;
    use std::time::Duration;

    use tempfile::NamedTempFile;

    use crate::flash::Image;
    use crate::flash::ram::simulation::Booted;
    use crate::sim::Simulator;
    use crate::usb::Transport;
    use crate::{Error, ErrorKind, Layer, Result};

    /// How long the image is watched after it has appeared on USB, or failed to.
    const WATCHED: Duration = Duration::from_secs(5);
    const SPI_OPCODE: u16 = 0xc8aa;
    /// No flash takes an erase, a program or a new status without one of these.
    const WRITE_ENABLES: [u8; 2] = [0x06, 0x50];

    pub fn boot(image: &Image) -> Result<Box<dyn Booted>> {
        let file = NamedTempFile::new()
            .and_then(|mut file| file.write_all(image.bytes()).map(|()| file))
            .map_err(|cause| Error::io(Layer::Flash, "writing a temporary file", cause))?;
        let path = file.path().to_string_lossy().replace(',', ",,");
        // The dock runs at USB 2. At USB 3 the simulator raises a link event that builds of the
        // field firmware from before August 2026 never acknowledge.
        Ok(Box::new(Simulator::new(&format!("pm174x,speed=high,code-loads=code,fw={path}"))?))
    }

    impl Booted for Simulator {
        fn connect(&self) -> Result<Box<dyn Transport>> {
            let transport = Simulator::connect(self);
            let absent =
                || Error::new(Layer::Sim, ErrorKind::NotFound, "it does not appear on USB");
            self.attachment().map(|_| transport).ok_or_else(absent)
        }

        fn writes_flash(&self) -> bool {
            self.log_register_writes(true);
            self.power_cycle();
            self.clock().sleep(WATCHED);
            let enables_writing = self.take_register_writes().iter().any(|store| {
                (store.bank, store.address) == (0, SPI_OPCODE)
                    && WRITE_ENABLES.contains(&store.value)
            });
            enables_writing || self.stats().flash_changes > 0
        }
    }
}
