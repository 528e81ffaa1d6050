//! The files of `-i` and `-o`, where `-` is the standard stream.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use usbpci::flash::Backup;
use usbpci::text::Size;

use crate::output;

/// Large enough to hide each transfer's overhead, small enough for a lively progress bar.
pub const PIECE: u64 = 1 << 20;

/// Data to write to a device, whose length is known before the first byte is written.
pub struct Input {
    file: File,
    pub len: u64,
}

impl Input {
    /// Opens `path`. A pipe is read ahead into a temporary file, if it fits in the `room` that
    /// its `destination` has. Whether a plain file fits is for the caller to check.
    pub fn open(path: &Path, room: u64, destination: impl Display) -> Result<Self> {
        let is_stdin = path == Path::new("-");
        let spool = |source: &mut dyn Read| {
            let mut file = tempfile::tempfile()?;
            io::copy(&mut source.take(room.saturating_add(1)), &mut file).map(|_| file)
        };
        let open = || -> io::Result<Self> {
            let mut file = if is_stdin { spool(&mut io::stdin())? } else { File::open(path)? };
            if !file.metadata()?.is_file() {
                file = spool(&mut file)?;
            }
            file.rewind()?;
            Ok(Self { len: file.metadata()?.len(), file })
        };
        let input = open().with_context(|| format!("input: reading {}", path.display()))?;
        ensure!(input.len > 0, "input: {} is empty; there is nothing to write", path.display());
        ensure!(
            input.len <= room || !is_stdin && path.is_file(),
            "input: the input is larger than {destination}, which has {}; nothing was written",
            Size(room)
        );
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
    /// As [`create`](Self::create), but replaces only a file of the same `kind`, such as "a trace".
    /// `is_of_kind` judges that by its first bytes.
    pub fn create_like(path: &Path, kind: &str, is_of_kind: fn(&[u8]) -> bool) -> Result<Self> {
        let mut start = Vec::new();
        if is_plain_file(path) {
            let old = File::open(path).and_then(|old| old.take(PIECE).read_to_end(&mut start));
            old.with_context(|| format!("input: reading {}", path.display()))?;
        }
        ensure!(
            start.is_empty() || is_of_kind(&start),
            "input: {} exists and is not {kind}; choose another name",
            path.display()
        );
        Self::create(path)
    }

    /// Never replaces a backup of a dock's flash, which may be the only way back for that dock.
    pub fn create(path: &Path) -> Result<Self> {
        ensure!(
            !(is_plain_file(path) && is_backup(path)),
            "input: {} is a backup of a dock's flash, and is never overwritten; choose another name",
            path.display()
        );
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

    pub fn is_stream(&self) -> bool {
        matches!(self.sink, Sink::Stream(_))
    }

    pub fn append(&mut self, data: &[u8]) -> Result<()> {
        match &mut self.sink {
            Sink::Replacing(file) => file.write_all(data),
            Sink::Stream(stream) => stream.write_all(data),
        }
        .with_context(|| format!("input: writing {}", self.path.display()))
    }

    /// Saves the first `len` bytes of a file that could not be completed, and says where, unless
    /// it is a stream. An older file may be whole, so the part then goes beside it.
    pub fn keep_part(mut self, len: u64) -> Result<Option<PathBuf>> {
        let Sink::Replacing(file) = &self.sink else { return self.finish().map(|()| None) };
        let wanted = self.path.clone();
        file.set_len(len).with_context(|| format!("input: saving {}", wanted.display()))?;
        let mut endings =
            (1..).map(|count| if count == 1 { ".part".into() } else { format!(".part{count}") });
        while fs::metadata(&self.path).is_ok_and(|old| old.len() > 0) {
            self.path = wanted.clone();
            self.path.as_mut_os_string().push(endings.next().unwrap_or_default());
        }
        let path = self.path.clone();
        self.finish().map(|()| Some(path))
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

fn is_plain_file(path: &Path) -> bool {
    path != Path::new("-") && path.is_file()
}

/// Blank memory of a flash's size also loads as a backup, but holds nothing to lose.
fn is_backup(path: &Path) -> bool {
    Backup::load(path)
        .is_ok_and(|backup| backup.image().is_ok() || backup.config().identity().is_some())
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
