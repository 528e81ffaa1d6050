//! Unix sockets with what the standard library's lack: a deadline to connect, and privacy.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};

const BACKLOG: i32 = 128;

/// As `UnixStream::connect`, which waits for ever on a server whose backlog is full.
pub(crate) fn connect(path: &Path, timeout: Duration) -> io::Result<UnixStream> {
    let socket = UnixStream::from(new_socket()?);
    socket.set_write_timeout(Some(timeout))?;
    net::connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket)
}

fn new_socket() -> io::Result<OwnedFd> {
    let socket = net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
    rustix::io::fcntl_setfd(&socket, rustix::io::FdFlags::CLOEXEC)?;
    Ok(socket)
}

/// A non-blocking listener that only its owner can connect to. Its file is removed on drop.
#[derive(Debug)]
pub(crate) struct PrivateListener {
    pub socket: UnixListener,
    path: PathBuf,
    inode: u64,
}

impl PrivateListener {
    /// Replaces a socket that a dead server left. Anything else at `path` gives `AddrInUse`.
    pub fn bind(path: &Path) -> io::Result<Self> {
        let is_refused = |cause: io::Error| cause.kind() == io::ErrorKind::ConnectionRefused;
        if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
            && connect(path, Duration::from_secs(1)).is_err_and(is_refused)
        {
            fs::remove_file(path)?;
        }
        let socket = UnixListener::from(new_socket()?);
        net::bind(&socket, &SocketAddrUnix::new(path)?)?;
        let inode = fs::symlink_metadata(path)?.ino();
        let listener = Self { socket, path: std::path::absolute(path)?, inode };
        // Nobody can connect before `listen`, so the mode is set in time.
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        net::listen(&listener.socket, BACKLOG)?;
        listener.socket.set_nonblocking(true)?;
        Ok(listener)
    }
}

impl Drop for PrivateListener {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|file| file.ino() == self.inode) {
            // If it stays, the next server takes it for stale.
            let _ = fs::remove_file(&self.path);
        }
    }
}
