//! One connection: QEMU, whose guest owns the bridge, or a usbpci program.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::PollFd;

use super::attachment::Attachment;
use crate::sim::Simulator;
use crate::usb::redir::{Link, Note, Packet};
use crate::usb::{Operation, Request};
use crate::{Error, ErrorKind, Layer, Result};

/// What one peer may have in flight or unread. Linux allows all programs together 16 MiB.
const MAX_BYTES: usize = 64 << 20;
const MAX_TRANSFERS: usize = 4096;
/// A guest cancels its control transfers itself.
const LONGEST_CONTROL: Duration = Duration::from_secs(3600);

pub(super) struct Peer {
    /// Dropped before the link, so that a peer which sees us hang up knows its claim is gone.
    attachment: Option<Attachment>,
    link: Link,
    connected: bool,
    control_timeout: Duration,
}

impl Peer {
    pub fn new(socket: UnixStream) -> Option<Self> {
        let link = Link::new(socket).ok()?;
        Some(Self { link, connected: true, attachment: None, control_timeout: LONGEST_CONTROL })
    }

    pub fn interest(&self) -> PollFd<'_> {
        self.link.interest()
    }

    pub fn is_connected(&self) -> bool {
        self.connected
    }

    pub fn is_waiting(&self) -> bool {
        self.attachment.as_ref().is_some_and(|device| device.load().0 > 0)
    }

    pub fn read(&mut self) {
        self.connected &= self.link.fill().is_ok();
    }

    /// Acts on what was read, and answers what has ended. Returns whether there was either.
    pub fn serve(&mut self, dock: &Simulator) -> io::Result<bool> {
        let unsent = self.link.unsent();
        let mut had_request = false;
        self.report(dock);
        while let Some((id, packet)) = self.link.receive()? {
            had_request = true;
            self.act(id, packet, dock)?;
            self.report(dock);
            let (transfers, bytes) = self.attachment.as_ref().map_or((0, 0), Attachment::load);
            if transfers > MAX_TRANSFERS || bytes + self.link.unsent() > MAX_BYTES {
                let limits = format!("{MAX_TRANSFERS} transfers or {} MiB", MAX_BYTES >> 20);
                return Err(io::Error::other(format!("it has over {limits} outstanding")));
            }
        }
        if self.link.peer_is_usbpci() == Some(false) && self.attachment.is_none() {
            self.offer_to_guest(dock);
        }
        let had_traffic = had_request || self.link.unsent() > unsent;
        self.connected &= self.link.flush().is_ok();
        Ok(had_traffic)
    }

    /// Sends the transfers that have ended, and says so if the device has left the bus.
    fn report(&mut self, dock: &Simulator) {
        let Some(device) = &mut self.attachment else { return };
        device.send_completions(&mut self.link);
        if dock.attachment() != Some(device.enumeration) {
            self.attachment = None;
            self.link.send(0, &Packet::Disconnect);
        }
    }

    /// A guest sees the bridge as soon as it is on the bus and has no other owner.
    fn offer_to_guest(&mut self, dock: &Simulator) {
        let Ok(mut device) = Attachment::new(dock) else { return };
        if device.perform(Operation::DetachAndClaim, dock, &mut self.link).is_ok()
            && device.announce(&mut self.link).is_ok()
        {
            self.attachment = Some(device);
        }
    }

    fn act(&mut self, id: u64, packet: Packet, dock: &Simulator) -> io::Result<()> {
        let link = &mut self.link;
        match (packet, &mut self.attachment) {
            (Packet::Note(Note::ControlTimeout(timeout)), _) => {
                self.control_timeout = timeout.min(LONGEST_CONTROL);
            }
            (Packet::Note(note), _) => {
                let reply = self.answer(note, dock).unwrap_or_else(|why| Note::Failed(why.into()));
                self.link.send(id, &Packet::Note(reply));
            }
            // It crossed our `Disconnect`, which ends every transfer.
            (_, None) => {}
            (Packet::Control { setup, data, .. }, Some(device)) => {
                let request = Request::Control { setup, timeout: self.control_timeout };
                device.submit(id, request, setup.length.into(), data)?;
            }
            (Packet::Bulk { endpoint, length, data, .. }, Some(device)) => {
                device.submit_bulk(id, endpoint, length, data, link)?;
            }
            (Packet::Cancel, Some(device)) => device.cancel(id),
            (Packet::Other(kind), _) => tracing::debug!("ignored a packet of type {kind}"),
            (packet, Some(device)) => device.standard_request(id, &packet, dock, link),
        }
        Ok(())
    }

    fn answer(&mut self, note: Note, dock: &Simulator) -> Result<Note> {
        let device = match (note, &mut self.attachment) {
            (Note::Plug(plugged), _) => {
                if plugged {
                    dock.replug()
                } else {
                    dock.unplug()
                }
                return Ok(Note::Done);
            }
            (Note::Open, slot @ None) => slot.insert(Attachment::new(dock)?),
            (Note::Perform(operation), Some(device)) => {
                device.perform(operation, dock, &mut self.link)?;
                device
            }
            (Note::Perform(_), None) => {
                let message = "the bridge was disconnected";
                return Err(Error::new(Layer::Usb, ErrorKind::Disconnected, message));
            }
            _ => return Err(Error::invalid(Layer::Usb, "the server did not expect that request")),
        };
        Ok(Note::Device(device.info().clone()))
    }
}
