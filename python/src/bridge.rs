//! The bridge that a card sits behind. Its Python methods are in `bridge_methods.rs`.

use std::sync::Arc;

use pyo3::prelude::*;
use usbpci::{Target, asm24};

use crate::held::{Family, Held};
use crate::idle::IdleSender;
use crate::simulator::Simulator;

#[pyclass(frozen, module = "usbpci")]
#[derive(Clone)]
pub struct Bridge {
    pub bridge: Arc<Held<asm24::Bridge>>,
    pub sender: Arc<IdleSender>,
    pub family: Arc<Family>,
    #[pyo3(get)]
    pub firmware: &'static str,
    #[pyo3(get)]
    pub location: String,
    #[pyo3(get)]
    pub simulator: Option<Simulator>,
}

impl Bridge {
    pub fn open(target: &Target) -> usbpci::Result<Self> {
        Self::new(target.bridge()?, target.simulator().cloned().map(Simulator))
    }

    pub fn new(bridge: asm24::Bridge, simulator: Option<Simulator>) -> usbpci::Result<Self> {
        let (firmware, location) = (bridge.firmware().name(), bridge.info().location.clone());
        let family = Arc::<Family>::default();
        let bridge = family.hold(bridge);
        let sender = Arc::new(IdleSender::start(Arc::downgrade(&bridge))?);
        Ok(Self { bridge, sender, family, firmware, location, simulator })
    }
}
