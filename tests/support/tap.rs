//! A transport that lets a test step in as transfers start and end.

use std::time::Duration;

use usbpci::usb::{
    Assumption, Buffer, Completion, DeviceInfo, Operation, Pipe, Request, Transport,
};
use usbpci::{Clock, Result};

pub trait Tap: Send + Sized + 'static {
    fn before_submit(&mut self, _request: Request) {}

    fn reap(
        &mut self,
        usb: &mut dyn Transport,
        pipe: Pipe,
        timeout: Duration,
    ) -> Option<Completion> {
        usb.reap(pipe, timeout)
    }

    fn on(self, usb: Box<dyn Transport>) -> Box<dyn Transport> {
        Box::new(Tapped { usb, tap: self })
    }
}

struct Tapped<T> {
    usb: Box<dyn Transport>,
    tap: T,
}

impl<T: Tap> Transport for Tapped<T> {
    fn info(&self) -> &DeviceInfo {
        self.usb.info()
    }

    fn clock(&self) -> Clock {
        self.usb.clock()
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        self.usb.perform(operation)
    }

    fn submit(&mut self, request: Request, buffer: Buffer) {
        self.tap.before_submit(request);
        self.usb.submit(request, buffer);
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        self.tap.reap(&mut *self.usb, pipe, timeout)
    }

    fn cancel(&mut self, pipe: Pipe) {
        self.usb.cancel(pipe);
    }

    fn assume(&mut self, assumption: Assumption<'_>) {
        self.usb.assume(assumption);
    }
}
