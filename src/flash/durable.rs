//! Files that survive a power cut whole or not at all.

use std::io::{self, Write};
use std::path::Path;
use std::{fs, path};

use tempfile::NamedTempFile;

use crate::remedy::Setting;
use crate::{Error, ErrorKind, Layer, Result};

/// Writes a file that must not exist yet.
pub(super) fn create(path: &Path, bytes: &[u8]) -> Result<()> {
    write(path, bytes, |file| Ok(file.persist_noclobber(path).map(drop)?))
}

pub(super) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    write(path, bytes, |file| Ok(file.persist(path).map(drop)?))
}

pub(super) fn create_directory(directory: &Path) -> Result<()> {
    let create = || {
        let directory = path::absolute(directory)?;
        let missing = directory.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        fs::create_dir_all(&directory)?;
        directory.ancestors().skip(1).take(missing).try_for_each(sync_directory)
    };
    create().map_err(|cause| {
        Error::io(Layer::Flash, format_args!("creating {}", directory.display()), cause).advise(
            format!(
                "name another place for the backup with {} or with {}",
                Setting::Backup,
                Setting::BackupDirectory
            ),
        )
    })
}

fn write(
    path: &Path,
    bytes: &[u8],
    put_in_place: impl FnOnce(NamedTempFile) -> io::Result<()>,
) -> Result<()> {
    let write = || {
        let path = path::absolute(path)?;
        let directory = path.parent().unwrap_or(&path);
        // With the mode of any new file, so that a backup made under sudo can be read afterwards.
        let mut file =
            tempfile::Builder::new().make_in(directory, |name| fs::File::create_new(name))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        put_in_place(file)?;
        sync_directory(directory)
    };
    write().map_err(|cause| match cause.kind() {
        io::ErrorKind::AlreadyExists => {
            let message = format!("{} exists, and is never overwritten", path.display());
            Error::new(Layer::Flash, ErrorKind::InvalidInput, message).advise("choose another name")
        }
        _ => Error::io(Layer::Flash, format_args!("writing {}", path.display()), cause),
    })
}

fn sync_directory(directory: &Path) -> io::Result<()> {
    // Windows cannot open a directory as a file, and journals the rename itself.
    if cfg!(unix) { fs::File::open(directory)?.sync_all() } else { Ok(()) }
}
