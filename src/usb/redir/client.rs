//! The transport behind `redir:`.

use std::collections::VecDeque;
use std::path::Path;
use std::time::{Duration, Instant};

use super::link::{Link, wait};
use super::note::Note;
use super::packet::Packet;
use crate::os::unix_socket;
use crate::remedy::Remedy;
use crate::usb::{
    Buffer, Completion, DeviceInfo, Fault, MAX_TRANSFER, Operation, Pipe, Request, Transport,
};
use crate::{Error, ErrorKind, Layer, Result};

/// How long the server has to accept us, to take a packet or to answer a note.
const PATIENCE: Duration = Duration::from_secs(10);

/// Opens the bridge that `usbpci sim serve` offers on the Unix socket at `path`.
///
/// The error is [`ErrorKind::NotFound`] if nothing listens there or the bridge is off the bus.
pub fn connect_redir(path: impl AsRef<Path>) -> Result<Box<dyn Transport>> {
    let mut client = Client::connect(path.as_ref())?;
    let opened = client.ask(Note::Open);
    opened.map_err(|error| error.context(format_args!("opening {}", client.info.location)))?;
    Ok(Box::new(client))
}

/// Pulls the USB cable of the bridge served at `path`, or plugs it back in. The dock keeps its
/// power.
pub fn set_redir_plugged(path: impl AsRef<Path>, plugged: bool) -> Result<()> {
    Client::connect(path.as_ref())?.ask(Note::Plug(plugged))
}

struct Flight {
    id: u64,
    request: Request,
    buffer: Buffer,
    /// How it ended and the bytes moved.
    end: Option<(Result<(), Fault>, usize)>,
}

struct Client {
    /// Why the conversation is over, once it is.
    link: Result<Link>,
    info: DeviceInfo,
    flights: [VecDeque<Flight>; 3],
    last_id: u64,
    control_timeout: Option<Duration>,
    answer: Option<Note>,
}

impl Client {
    fn connect(path: &Path) -> Result<Self> {
        let location = format!("redir:{}", path.display());
        let link = unix_socket::connect(path, PATIENCE).and_then(Link::new).map_err(|cause| {
            Error::io(Layer::Usb, format_args!("connecting to {location}"), cause)
                .advise(Remedy::ServeSimulator)
        })?;
        Ok(Self {
            link: Ok(link),
            info: DeviceInfo { location, ..DeviceInfo::default() },
            flights: Default::default(),
            last_id: 0,
            control_timeout: None,
            answer: None,
        })
    }

    /// Exchanges packets until `done`, the end of the link or `timeout`.
    fn pump(&mut self, timeout: Duration, done: impl Fn(&Self) -> bool) {
        let start = Instant::now();
        while self.link.is_ok() && !done(self) {
            let left = timeout.saturating_sub(start.elapsed());
            if let Err(error) = self.exchange(left) {
                self.link = Err(error);
            }
            if left.is_zero() {
                break;
            }
        }
    }

    fn exchange(&mut self, timeout: Duration) -> Result<()> {
        let link = self.link.as_mut().map_err(|error| error.clone())?;
        let moved = wait(&mut [link.interest()], timeout).and(link.fill()).and(link.flush());
        while let Ok(link) = &mut self.link {
            let packet = link.receive().map_err(broken)?;
            if link.peer_is_usbpci() == Some(false) {
                return Err(broken("the peer is not a usbpci server"));
            }
            let Some((id, packet)) = packet else { break };
            self.take_in(id, packet)?;
        }
        moved.map_err(|cause| disconnected().context(cause))
    }

    fn take_in(&mut self, id: u64, packet: Packet) -> Result<()> {
        let (status, moved, data) = match packet {
            Packet::Control { status, setup, data } => (status, setup.length.into(), data),
            Packet::Bulk { status, length, data, .. } => (status, length, data),
            Packet::Disconnect => return Err(disconnected()),
            Packet::Note(note) => {
                self.answer = Some(note);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let mut flights = self.flights.iter_mut().flatten();
        let flight = flights.find(|flight| flight.id == id && flight.end.is_none());
        let flight = flight.ok_or_else(|| broken("a reply came to no request"))?;
        let due = if flight.request.is_in() { moved } else { 0 };
        if moved > flight.request.length(&flight.buffer) || data.len() != due {
            return Err(broken("a reply has the wrong length"));
        }
        flight.buffer.extend_from_slice(&data);
        flight.end = Some((status, moved));
        Ok(())
    }

    /// Returns once the server has the packet, so that a transfer starts when it is submitted.
    fn send(&mut self, id: u64, packet: &Packet) {
        let Ok(link) = &mut self.link else { return };
        link.send(id, packet);
        // The pump meets any failure again, after the replies that came before it.
        let _ = link.flush();
        self.insist(|client| client.link.as_ref().is_ok_and(|link| link.unsent() == 0));
    }

    /// Pumps until `done`, and gives the server up if that takes too long.
    fn insist(&mut self, done: fn(&Self) -> bool) {
        self.pump(PATIENCE, done);
        if self.link.is_ok() && !done(self) {
            let message = format!("the server did not respond within {PATIENCE:?}");
            let error = Error::new(Layer::Usb, ErrorKind::Timeout, message);
            self.link = Err(error.advise("restart `usbpci sim serve`"));
        }
    }

    fn ask(&mut self, note: Note) -> Result<()> {
        self.answer = None;
        self.send(0, &Packet::Note(note));
        self.insist(|client| client.answer.is_some());
        match (self.answer.take(), &self.link) {
            (Some(Note::Device(info)), _) => {
                self.info = DeviceInfo { location: self.info.location.clone(), ..info };
                Ok(())
            }
            (Some(Note::Done), _) => Ok(()),
            (Some(Note::Failed(failure)), _) => Err(failure.into()),
            (None, Err(error)) => Err(error.clone()),
            _ => Err(broken("a request came in place of a reply")),
        }
    }
}

impl Transport for Client {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn perform(&mut self, operation: Operation) -> Result<()> {
        self.ask(Note::Perform(operation)).map_err(|error| error.context(&self.info.location))
    }

    fn submit(&mut self, request: Request, mut buffer: Buffer) {
        if request.is_in() {
            buffer.clear();
        }
        let (pipe, length) = (request.pipe(), request.length(&buffer));
        let is_valid = length <= MAX_TRANSFER && (request.is_in() || buffer.len() == length);
        let (status, data) = (Ok(()), buffer.to_vec());
        self.last_id += 1;
        let end = (!is_valid).then_some((Err(Fault::Io), 0));
        self.flights[pipe as usize].push_back(Flight { id: self.last_id, request, buffer, end });
        let packet = match request {
            _ if !is_valid => return,
            Request::Control { setup, timeout } => {
                if self.control_timeout.replace(timeout) != Some(timeout) {
                    self.send(0, &Packet::Note(Note::ControlTimeout(timeout)));
                }
                Packet::Control { status, setup, data }
            }
            _ => Packet::Bulk { status, endpoint: pipe.endpoint(), length, data },
        };
        self.send(self.last_id, &packet);
    }

    fn reap(&mut self, pipe: Pipe, timeout: Duration) -> Option<Completion> {
        let has_ended = |client: &Self| {
            client.flights[pipe as usize].front().is_none_or(|flight| flight.end.is_some())
        };
        self.pump(timeout, has_ended);
        if self.link.is_ok() && !has_ended(self) {
            return None;
        }
        let Flight { buffer, end, .. } = self.flights[pipe as usize].pop_front()?;
        let (status, transferred) = end.unwrap_or((Err(Fault::Disconnected), 0));
        Some(Completion { buffer, transferred, status })
    }

    fn cancel(&mut self, pipe: Pipe) {
        // Our server cancels the whole pipe of the transfer named.
        let newest = self.flights[pipe as usize].iter().rfind(|flight| flight.end.is_none());
        if let Some(id) = newest.map(|flight| flight.id) {
            self.send(id, &Packet::Cancel);
        }
    }
}

impl Drop for Client {
    /// Waits for the server to hang up, by which time it has released our claim.
    fn drop(&mut self) {
        if self.link.as_ref().is_ok_and(|link| link.hang_up().is_ok()) {
            self.pump(Duration::from_secs(1), |_| false);
        }
    }
}

fn disconnected() -> Error {
    Error::new(Layer::Usb, ErrorKind::Disconnected, "the bridge was disconnected")
        .advise("check that `usbpci sim serve` still runs, and open the bridge again")
}

fn broken(cause: impl ToString) -> Error {
    Error::new(Layer::Usb, ErrorKind::Protocol, crate::text::printable(&cause.to_string()))
        .advise("`redir:` needs the socket of this version's `usbpci sim serve`")
}
