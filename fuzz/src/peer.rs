//! A server that recites a script, whatever its client says.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::thread;
use std::time::Duration;

/// A client that stays silent for this long is taken to be waiting for the next turn.
const PAUSE: Duration = Duration::from_millis(1);

/// Runs `client` against a socket that sends one of `turns` after each thing that it hears,
/// and then ends its side.
pub fn with_server(turns: &[Vec<u8>], client: impl FnOnce(&Path)) {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| crate::scratch("peer.sock"));
    static LISTENER: LazyLock<UnixListener> = LazyLock::new(|| UnixListener::bind(&*PATH).unwrap());
    let listener = &*LISTENER;
    thread::scope(|scope| {
        // The client may hang up at any time.
        scope.spawn(|| _ = recite(listener.accept().unwrap().0, turns));
        client(&PATH);
    });
}

fn recite(mut socket: UnixStream, turns: &[Vec<u8>]) -> io::Result<u64> {
    socket.set_read_timeout(Some(PAUSE))?;
    for turn in turns {
        let _ = socket.read(&mut [0; 4096]);
        socket.write_all(turn)?;
    }
    socket.shutdown(Shutdown::Write)?;
    socket.set_read_timeout(None)?;
    io::copy(&mut socket, &mut io::sink())
}
