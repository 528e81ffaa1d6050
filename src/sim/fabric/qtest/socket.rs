//! Meeting a qtest peer at a Unix socket, whichever side comes first.

use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;
use std::{fs, io};

use super::wire::Wire;
use crate::os::unix_socket;
use crate::text::printable;
use crate::{Clock, Error, ErrorKind, Layer, Result};

pub(super) fn wire(stream: UnixStream, timeout: Duration) -> io::Result<Wire> {
    stream.set_nonblocking(false)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.set_write_timeout(Some(timeout))?;
    Ok(Wire::new(Box::new(stream), timeout))
}

/// Connects to a peer that listens at `path`, or else listens there until one connects.
pub(super) fn meet(path: &str, timeout: Duration) -> Result<Wire> {
    let shown = printable(path);
    let failed = |cause| Error::io(Layer::Sim, format!("qtest socket {shown}"), cause);
    if fs::metadata(path).is_ok_and(|metadata| !metadata.file_type().is_socket()) {
        return Err(Error::invalid(Layer::Sim, format!("{shown} exists and is not a socket")));
    }
    match unix_socket::connect(path.as_ref(), timeout) {
        Ok(stream) => return wire(stream, timeout).map_err(failed),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
        // An earlier run left its socket behind.
        Err(cause) if cause.kind() == io::ErrorKind::ConnectionRefused => {
            fs::remove_file(path).map_err(failed)?;
        }
        Err(cause) => return Err(failed(cause)),
    }

    let listener = UnixListener::bind(path).map_err(failed)?;
    listener.set_nonblocking(true).map_err(failed)?;
    let accepted = Clock::default().poll(timeout, || match listener.accept() {
        Ok((stream, _)) => wire(stream, timeout).map(Some).map_err(failed),
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(None),
        Err(cause) => Err(failed(cause)),
    });
    let _ = fs::remove_file(path);
    accepted?.ok_or_else(|| {
        let message = format!("no qtest peer listened at {shown} or connected in {timeout:?}");
        Error::new(Layer::Sim, ErrorKind::Timeout, message)
            .advise("start the peer, or raise peer-timeout=SECONDS")
    })
}
