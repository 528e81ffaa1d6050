//! Trying a hooked image on the simulated CPU, before it is written to a dock.
//!
//! The hook runs at every start, so one that does not suit the dock's image would brick the dock.

use std::ops::ControlFlow;

use super::load::load;
use super::payload::Payload;
use super::simulation::{self, Booted};
use super::state::FirmwareState;
use crate::flash::Image;
use crate::{Error, Layer, Result};

/// Fails unless `hooked` boots from cold, and then loads the built-in firmware.
pub fn rehearse(hooked: &Image) -> Result<()> {
    let dock = simulation::boot(hooked)?;
    let refuse = |step: &str, error: Error| {
        let message = format!("on the simulated CPU the hooked image {step}: {}", error.message());
        Error::unsupported(Layer::Flash, message)
            .advise("nothing was written; hook another build of the field firmware")
    };
    boot_cold(&*dock).map_err(|error| refuse("does not boot", error))?;
    let observer = &mut |_| ControlFlow::Continue(());
    load(&|| dock.connect(), &Payload::builtin(), &Default::default(), observer)
        .map_err(|error| refuse("does not load a payload", error))?;
    // An image that writes the flash could destroy itself, or the hook.
    if dock.writes_flash() {
        return Err(refuse("is unsafe", Error::invalid(Layer::Flash, "it writes the flash")));
    }
    Ok(())
}

fn boot_cold(dock: &dyn Booted) -> Result<()> {
    match FirmwareState::read(dock.connect()?)? {
        Some(state) if state.is_hooked => Ok(()),
        Some(_) => Err(Error::invalid(Layer::Flash, "it overwrites the RAM that the hook uses")),
        None => Err(Error::invalid(Layer::Flash, "it does not appear as field firmware")),
    }
}
