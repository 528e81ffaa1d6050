//! The files of `-i` and `-o`, where `-` is the standard stream.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::output;

/// Large enough to hide each transfer's overhead, small enough for a lively progress bar.
pub const PIECE: u64 = 1 << 20;

/// Data to write to a device, whose length is known before the first byte is written.
pub struct Input {
    file: File,
    pub len: u64,
}

impl Input {
    /// Opens `path`. A pipe is read ahead into a temporary file, up to the device's `room`.
    pub fn open(path: &Path, room: u64) -> Result<Self> {
        let spool = |source: &mut dyn Read| {
            let mut file = tempfile::tempfile()?;
            io::copy(&mut source.take(room.saturating_add(1)), &mut file).map(|_| file)
        };
        let open = || -> io::Result<Self> {
            let mut file =
                if path == Path::new("-") { spool(&mut io::stdin())? } else { File::open(path)? };
            if !file.metadata()?.is_file() {
                file = spool(&mut file)?;
            }
            file.rewind()?;
            Ok(Self { len: file.metadata()?.len(), file })
        };
        let input = open().with_context(|| format!("input: reading {}", path.display()))?;
        ensure!(input.len > 0, "input: {} is empty; there is nothing to write", path.display());
        Ok(input)
    }

    /// Hands `store` each piece and its position, showing progress.
    pub fn for_each_piece(mut self, mut store: impl FnMut(u64, &[u8]) -> Result<()>) -> Result<()> {
        in_pieces(self.len, |position, piece| {
            self.file.read_exact(piece).context("input: reading the file")?;
            store(position, piece)
        })
    }
}

/// Runs `step` on a buffer for each piece of `len` bytes, showing progress.
pub fn in_pieces(len: u64, mut step: impl FnMut(u64, &mut [u8]) -> Result<()>) -> Result<()> {
    let progress = (len > PIECE).then(|| output::progress(len));
    let mut buffer = vec![0; len.min(PIECE) as usize];
    for position in (0..len).step_by(PIECE as usize) {
        let piece = &mut buffer[..(len - position).min(PIECE) as usize];
        step(position, piece)?;
        progress.iter().for_each(|bar| bar.inc(piece.len() as u64));
    }
    Ok(())
}

/// A file that replaces an older one only once it is complete. Until then it has no name, so
/// nothing is left behind however the process ends.
pub struct Output {
    sink: Sink,
    path: PathBuf,
}

enum Sink {
    Replacing(File),
    Stream(Box<dyn Write>),
}

impl Output {
    pub fn create(path: &Path) -> Result<Self> {
        let stream =
            |stream: Box<dyn Write>| Self { sink: Sink::Stream(stream), path: path.into() };
        let create = || -> io::Result<Self> {
            if path == Path::new("-") {
                return Ok(stream(Box::new(io::stdout())));
            }
            let old = fs::metadata(path).ok();
            if old.as_ref().is_some_and(|old| !old.is_file()) {
                return Ok(stream(Box::new(File::create(path)?)));
            }
            let path =
                if old.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
            let file = tempfile::tempfile_in(path.parent().unwrap_or(&path))?;
            Ok(Self { sink: Sink::Replacing(file), path })
        };
        create().with_context(|| format!("input: creating {}", path.display()))
    }

    pub fn append(&mut self, data: &[u8]) -> Result<()> {
        match &mut self.sink {
            Sink::Replacing(file) => file.write_all(data),
            Sink::Stream(stream) => stream.write_all(data),
        }
        .with_context(|| format!("input: writing {}", self.path.display()))
    }

    /// Puts the finished file in its place.
    pub fn finish(self) -> Result<()> {
        match self.sink {
            Sink::Stream(mut stream) => stream.flush(),
            Sink::Replacing(file) => put_in_place(file, &self.path),
        }
        .with_context(|| format!("input: saving {}", self.path.display()))
    }
}

fn put_in_place(mut file: File, path: &Path) -> io::Result<()> {
    let named = tempfile::Builder::new().make_in(path.parent().unwrap_or(path), |name| {
        #[cfg(target_os = "linux")]
        if link(&file, name).is_ok() {
            return Ok(None);
        }
        File::create_new(name).map(Some)
    })?;
    if let Some(mut copy) = named.as_file().as_ref() {
        file.rewind()?;
        io::copy(&mut file, &mut copy)?;
    }
    if let Ok(old) = fs::metadata(path) {
        fs::set_permissions(named.path(), old.permissions())?;
    }
    Ok(named.persist(path).map(drop)?)
}

/// Names the file without a copy, on the file systems that can.
#[cfg(target_os = "linux")]
fn link(file: &File, name: &Path) -> rustix::io::Result<()> {
    use rustix::fs::{AtFlags, CWD, linkat};
    let descriptor = std::os::fd::AsRawFd::as_raw_fd(file);
    linkat(CWD, format!("/proc/self/fd/{descriptor}"), CWD, name, AtFlags::SYMLINK_FOLLOW)
}
