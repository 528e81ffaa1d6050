//! The sockets that a server listens on, and who may reach them.

use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, io};

#[cfg(unix)]
use crate::os::unix_socket::PrivateListener;
use crate::remote::locator::{Endpoint, default_socket_path, parse_host_and_port};
use crate::remote::stream::{Stream, is_tick};
use crate::{Error, ErrorKind, Layer, Result};

/// A bound socket for a [`Server`](super::Server). It prints as the selector that reaches it.
#[derive(Debug)]
pub struct Listener {
    socket: Socket,
    endpoint: Endpoint,
}

#[derive(Debug)]
enum Socket {
    Tcp(TcpListener),
    #[cfg(unix)]
    Unix(PrivateListener),
}

impl Listener {
    /// Where `usbpci serve` listens unless told otherwise, and what a bare `unix:` connects to.
    pub fn default_path() -> Result<PathBuf> {
        default_socket_path()
    }

    /// A Unix socket that only its owner can connect to, removed again on drop.
    ///
    /// A socket left by a dead server is replaced. Anything else at `path` is left alone.
    pub fn unix(path: &Path) -> Result<Self> {
        let endpoint = Endpoint::Unix(path.to_owned());
        #[cfg(unix)]
        let socket = bind_private(path).map(Socket::Unix);
        #[cfg(not(unix))]
        let socket = Err(Error::unsupported(Layer::Remote, "this system has no Unix sockets")
            .advise("listen on 127.0.0.1:6667"));
        let socket = socket.map_err(|e| e.context(format_args!("listening on {endpoint}")))?;
        Ok(Self { socket, endpoint })
    }

    /// TCP on `HOST:PORT`, refused with [`ErrorKind::PermissionDenied`] unless that is a loopback
    /// address. Every user of this machine can connect. Port 0 picks a free one.
    pub fn loopback(address: &str) -> Result<Self> {
        let addresses = resolve(address)?;
        if let Some(open) = addresses.iter().find(|a| !a.ip().to_canonical().is_loopback()) {
            let message = format!(
                "{open} is not a loopback address, and anyone who reaches it could use the card's \
                 DMA to read and write this machine's memory"
            );
            return Err(Error::new(Layer::Input, ErrorKind::PermissionDenied, message)
                .advise("listen on 127.0.0.1 and use an SSH tunnel"));
        }
        Self::tcp(address, &addresses)
    }

    /// TCP on any `HOST:PORT`. Whoever reaches it can take over this machine.
    pub fn exposed(address: &str) -> Result<Self> {
        Self::tcp(address, &resolve(address)?)
    }

    fn tcp(name: &str, addresses: &[SocketAddr]) -> Result<Self> {
        let bind = || -> io::Result<Self> {
            let socket = TcpListener::bind(addresses)?;
            socket.set_nonblocking(true)?;
            let bound = socket.local_addr()?;
            let endpoint = Endpoint::Tcp(bound.ip().to_string(), bound.port());
            Ok(Self { socket: Socket::Tcp(socket), endpoint })
        };
        bind().map_err(|cause| {
            Error::io(Layer::Remote, format_args!("listening on {name:?}"), cause)
                .advise("choose a free port on an address of this machine")
        })
    }

    /// The next client, or `None` after about `patience`.
    pub(super) fn accept(&self, patience: Duration) -> Result<Option<Stream>> {
        let accepted = match &self.socket {
            Socket::Tcp(socket) => {
                wait_for_client(socket, patience);
                socket.accept().and_then(|(client, _)| Stream::tcp(client))
            }
            #[cfg(unix)]
            Socket::Unix(private) => {
                wait_for_client(&private.socket, patience);
                private.socket.accept().and_then(|(client, _)| Stream::unix(client))
            }
        };
        match accepted {
            Ok(stream) => Ok(Some(stream)),
            Err(cause) if is_tick(&cause) => Ok(None),
            Err(cause) => Err(Error::io(Layer::Remote, format_args!("accepting on {self}"), cause)),
        }
    }
}

impl fmt::Display for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.endpoint.fmt(f)
    }
}

fn resolve(address: &str) -> Result<Vec<SocketAddr>> {
    let found = parse_host_and_port(address)?.to_socket_addrs().map_err(|cause| {
        Error::io(Layer::Remote, format_args!("looking up {address:?}"), cause)
            .advise("write it like 127.0.0.1:6667")
    })?;
    Ok(found.collect())
}

#[cfg(unix)]
fn wait_for_client(socket: &impl std::os::fd::AsFd, patience: Duration) {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    // The `accept` that follows tells what happened.
    let patience = Timespec::try_from(patience).unwrap_or_default();
    let _ = poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&patience));
}

#[cfg(not(unix))]
fn wait_for_client(_socket: &TcpListener, patience: Duration) {
    std::thread::sleep(patience);
}

#[cfg(unix)]
fn bind_private(path: &Path) -> Result<PrivateListener> {
    use std::os::unix::fs::FileTypeExt;
    PrivateListener::bind(path).map_err(|cause| match path.symlink_metadata() {
        Ok(file) if !file.file_type().is_socket() => {
            Error::invalid(Layer::Remote, "the path exists and is not a socket")
                .advise("choose another path")
        }
        _ if cause.kind() == io::ErrorKind::AddrInUse => {
            Error::new(Layer::Remote, ErrorKind::Busy, "another server has that socket")
                .advise("stop it, or choose another path")
        }
        _ => Error::io(Layer::Remote, "creating the socket", cause)
            .advise("choose a short path in a directory that you can write to"),
    })
}
