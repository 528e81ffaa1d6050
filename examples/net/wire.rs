//! The far end of a simulated card's cable: a Unix socket on which each frame follows its length.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread::{self, JoinHandle};

use tempfile::TempDir;

use super::traffic::frame;

pub struct Wire {
    listener: UnixListener,
    folder: TempDir,
}

impl Wire {
    pub fn new() -> io::Result<Self> {
        let folder = TempDir::new()?;
        Ok(Self { listener: UnixListener::bind(folder.path().join("wire"))?, folder })
    }

    /// What follows `sim:` in the selector of a card on this wire.
    pub fn card(&self) -> String {
        format!("qemu-net,wire={}", self.folder.path().join("wire").display())
    }

    /// The connection of a card that has been started.
    pub fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.listener.accept()?.0)
    }

    /// Checks `count` frames from the card, and answers each with the same.
    pub fn answer(&self, count: u64) -> io::Result<JoinHandle<io::Result<UnixStream>>> {
        let mut socket = BufReader::new(self.accept()?);
        Ok(thread::spawn(move || {
            for number in 0..count {
                let expected = packet(number);
                let mut found = vec![0; expected.len()];
                socket.read_exact(&mut found)?;
                if found != expected {
                    return Err(io::Error::other(format!("frame {number} has arrived changed")));
                }
                socket.get_mut().write_all(&expected)?;
            }
            // Closing the socket would drop the frames that the card has yet to take.
            Ok(socket.into_inner())
        }))
    }
}

/// The frame with this number, as it is on the socket.
pub fn packet(number: u64) -> Vec<u8> {
    let frame = frame(number);
    [&(frame.len() as u32).to_be_bytes(), &frame[..]].concat()
}
