//! A card that acts in the middle of the host's calls.

use std::sync::{Arc, Mutex};

use usbpci::PciDevice;
use usbpci::asm24::{Bridge, Options};
use usbpci::sim::Simulator;
use usbpci::usb::Request;

use crate::support::tap::Tap;

type Action = Box<dyn FnMut(&Simulator) + Send>;

/// Runs an action before each USB transfer.
#[derive(Clone)]
pub struct Meddler {
    pub dock: Simulator,
    action: Arc<Mutex<Action>>,
}

impl Meddler {
    /// `spec` is what follows `sim:` in a selector.
    pub fn new(spec: &str) -> Self {
        Self { dock: Simulator::new(spec).unwrap(), action: Arc::new(Mutex::new(Box::new(|_| {}))) }
    }

    /// The card's main function, with interrupts allowed.
    pub fn device(&self) -> Box<dyn PciDevice> {
        let mut options = Options::default();
        (options.interrupts, options.layout_cache) = (true, None);
        let cable = self.clone().on(self.dock.connect());
        Bridge::open(cable, options).unwrap().device(None).unwrap()
    }

    pub fn before_each_transfer(&self, action: impl FnMut(&Simulator) + Send + 'static) {
        *self.action.lock().unwrap() = Box::new(action);
    }
}

impl Tap for Meddler {
    fn before_submit(&mut self, _: Request) {
        // After a failed assertion in the action, drops still make transfers.
        if let Ok(mut action) = self.action.lock() {
            action(&self.dock);
        }
    }
}
