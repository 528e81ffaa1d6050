//! What no real or emulated host does on request: die, or refuse to configure a device.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use super::deadline::{bounded, unresponsive};
use super::discovery::{Attached, Node};
use super::handle::Handle;
use super::session::Session;
use super::transport::Host;
use crate::usb::{Buffer, Completion, DeviceInfo, Operation, Pipe, Port, Request, Setup};
use crate::{Error, ErrorKind, Layer, Result};

const MOMENT: Duration = Duration::from_millis(10);
/// The second that giving up may take, and as much again for a loaded machine.
const SOON: Duration = Duration::from_secs(2);

/// Completes nothing, and blocks wherever Linux would, until the test ends.
struct Dead {
    test_end: Receiver<()>,
    in_flight: bool,
    /// The library is stuck cancelling a control transfer, with the device locked.
    locked: bool,
    /// How setting the configuration fails, for a device that then seems to have none.
    refusal: Option<ErrorKind>,
}

impl Dead {
    fn block_if(&self, condition: bool) {
        if condition {
            self.test_end.recv().unwrap_err();
        }
    }
}

impl Handle for Dead {
    const CANCELS_CONTROL: bool = false;

    fn open(_: &mut Attached) -> Result<Self> {
        Err(unresponsive())
    }
    fn is_configured(&self) -> bool {
        self.refusal.is_none()
    }
    fn configure(&mut self) -> Result<()> {
        self.refusal.map_or(Ok(()), |kind| Err(Error::new(Layer::Usb, kind, "refused")))
    }
    fn claim(&mut self) -> Result<()> {
        Ok(())
    }
    fn release(&mut self) {}
    fn detach_driver(&mut self) -> Result<()> {
        Ok(())
    }
    fn attach_driver(&mut self) -> Result<()> {
        Ok(())
    }
    fn select_setting(&mut self) -> Result<()> {
        Ok(())
    }
    fn clear_halt(&mut self, _: Pipe) -> Result<()> {
        Ok(())
    }
    fn reset(&mut self) -> Result<()> {
        Ok(())
    }

    fn submit(&mut self, request: Request, _: Buffer) -> Result<(), Buffer> {
        assert!(!self.locked, "this would block the caller's thread for ever");
        (self.in_flight, self.locked) = (true, request.pipe() == Pipe::Control);
        Ok(())
    }

    fn reap(&mut self, _: Pipe, timeout: Duration) -> Option<Completion> {
        std::thread::sleep(timeout);
        None
    }

    fn cancel(&mut self, _: Pipe) {
        self.block_if(self.in_flight);
    }
}

fn dead_port() -> (Port, Sender<()>) {
    let (running, test_end) = channel();
    let handle = Dead { test_end, in_flight: false, locked: false, refusal: None };
    let session = Session::new(handle, DeviceInfo::default(), Node::default());
    let mut port = Port::new(Box::new(Host::new(session)));
    port.perform(Operation::Claim).unwrap();
    (port, running)
}

#[test]
fn a_bulk_transfer_that_cannot_be_cancelled_ends_in_an_error() {
    let (mut port, _running) = dead_port();
    let start = Instant::now();
    let error = port.bulk_out(&[0; 4], MOMENT).unwrap_err();
    assert!(error.message().contains("not even cancelled ones"), "{error}");
    assert_eq!(port.perform(Operation::Configure).unwrap_err().kind(), ErrorKind::Timeout);
    assert!(start.elapsed() < SOON);
}

#[test]
fn nothing_is_submitted_behind_a_control_transfer_that_never_returns() {
    let (mut port, _running) = dead_port();
    let setup = Setup { request_type: 0x40, request: 0xe5, value: 0, index: 0, length: 0 };
    let start = Instant::now();
    assert_eq!(port.control_out(setup, &[], MOMENT).unwrap_err().kind(), ErrorKind::Timeout);
    let error = port.control_out(setup, &[], MOMENT).unwrap_err();
    assert!(error.message().contains("not even cancelled ones"), "{error}");
    assert!(start.elapsed() < SOON);
}

#[test]
fn dropping_does_not_wait_for_a_dead_controller() {
    let (mut port, _running) = dead_port();
    port.start(Request::BulkIn { length: 4 }, Buffer::default(), MOMENT).unwrap();
    let dropping = bounded(SOON, move || drop(port));
    assert!(dropping.is_ok());
}

#[test]
fn macos_gets_by_without_setting_the_configuration() {
    let session = |is_macos, refusal| {
        let (test_end, refusal) = (channel().1, Some(refusal));
        let handle = Dead { test_end, in_flight: false, locked: false, refusal };
        let mut session = Session::new(handle, DeviceInfo::default(), Node::default());
        session.may_refuse_configuration = is_macos;
        session
    };
    let mut macos = session(true, ErrorKind::Io);
    macos.perform(Operation::Claim).unwrap();
    assert_eq!(macos.perform(Operation::Configure).unwrap_err().kind(), ErrorKind::Unsupported);
    macos.perform(Operation::SelectSetting).unwrap();

    for (is_macos, kind) in [(false, ErrorKind::Io), (true, ErrorKind::Disconnected)] {
        assert_eq!(session(is_macos, kind).perform(Operation::Claim).unwrap_err().kind(), kind);
    }
}
