//! A card that acts in the middle of the host's calls.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use usbpci::asm24::{Bridge, Options};
use usbpci::sim::Simulator;
use usbpci::usb::{
    Assumption, Buffer, Completion, DeviceInfo, Operation, Pipe, Request, Transport,
};
use usbpci::{Clock, PciDevice, Result};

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
        let cable = Cable(self.dock.connect(), self.clone());
        Bridge::open(Box::new(cable), options).unwrap().device(None).unwrap()
    }

    pub fn before_each_transfer(&self, action: impl FnMut(&Simulator) + Send + 'static) {
        *self.action.lock().unwrap() = Box::new(action);
    }
}

struct Cable(Box<dyn Transport>, Meddler);

impl Transport for Cable {
    fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    fn clock(&self) -> Clock {
        self.0.clock()
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        self.0.perform(operation)
    }

    fn submit(&mut self, request: Request, buffer: Buffer) {
        // After a failed assertion in the action, drops still make transfers.
        if let Ok(mut action) = self.1.action.lock() {
            action(&self.1.dock);
        }
        self.0.submit(request, buffer);
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        self.0.reap(pipe, timeout)
    }

    fn cancel(&mut self, pipe: Pipe) {
        self.0.cancel(pipe);
    }

    fn assume(&mut self, assumption: Assumption<'_>) {
        self.0.assume(assumption);
    }
}
