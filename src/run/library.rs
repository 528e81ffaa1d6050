//! The shared library that `build.rs` has built, as a file that programs can load.
//!
//! It is kept in the user's cache, or else in the temporary directory. Either may be missing,
//! read-only or mounted `noexec`. Root tries the temporary directory first: its program may change
//! to a user who cannot enter root's home, and under sudo the cache may be another user's.

use std::fs::{self, Permissions};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf, absolute};
use std::{env, io};

use rustix::fs::{Access, access};
use rustix::process::geteuid;
use tempfile::NamedTempFile;

use crate::{Error, ErrorKind, Layer, Result};

pub(super) static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libusb"));

/// The name that programs are linked against, and the one without a version.
const NAMES: [&str; 2] = if cfg!(target_vendor = "apple") {
    ["libusb-1.0.0.dylib", "libusb-1.0.dylib"]
} else {
    ["libusb-1.0.so.0", "libusb-1.0.so"]
};

/// The variable that leads the dynamic linker to it.
pub(super) const SEARCH_PATH: &str =
    if cfg!(target_vendor = "apple") { "DYLD_LIBRARY_PATH" } else { "LD_LIBRARY_PATH" };

/// Every user may load the library, and only its owner may change it.
const MODE: u32 = 0o755;

/// Puts the library into a directory of its own. Returns its path, and what is wrong with the
/// cache if that had to be passed over.
pub(super) fn unpack() -> Result<(PathBuf, Option<Error>)> {
    if BYTES.is_empty() {
        let message = "this build lacks the libusb-compatible library";
        return Err(Error::unsupported(Layer::Usb, message)
            .advise("build it again without USBPCI_EMBED_LIBUSB"));
    }
    let user = geteuid();
    let temporary = env::temp_dir().join(format!("usbpci-{}", user.as_raw()));
    let in_temporary = || unpack_in(&temporary, "TMPDIR");
    let cache = dirs::cache_dir().filter(|cache| cache.is_absolute());
    let Some(cache) = cache.map(|cache| cache.join("usbpci")) else {
        return Ok((in_temporary()?, None));
    };
    let variable = if cfg!(target_vendor = "apple") { "HOME" } else { "XDG_CACHE_HOME" };
    if user.is_root() {
        return Ok((in_temporary().or_else(|_| unpack_in(&cache, variable))?, None));
    }
    match unpack_in(&cache, variable) {
        Ok(path) => Ok((path, None)),
        Err(problem) => match in_temporary() {
            Ok(path) => Ok((path, Some(problem))),
            Err(_) => Err(problem),
        },
    }
}

/// `variable` is the one that moves `place`.
fn unpack_in(place: &Path, variable: &str) -> Result<PathBuf> {
    let refusal = |problem: &str, advice: String| {
        let message = format!("{} {problem}, so it cannot hold our libusb", place.display());
        Err(Error::new(Layer::Input, ErrorKind::PermissionDenied, message).advise(advice))
    };
    let failure = |cause| {
        Error::io(Layer::Input, format_args!("writing to {}", place.display()), cause)
            .advise(format!("make that directory writable, or move it with {variable}"))
    };
    let is_new = !place.exists();
    fs::DirBuilder::new().recursive(true).mode(MODE).create(place).map_err(failure)?;
    // Whoever owns the directory could exchange the code that the program loads.
    let owner = place.symlink_metadata().map_err(failure)?.uid();
    if owner != geteuid().as_raw() {
        let problem = if owner == 0 { "belongs to root" } else { "belongs to another user" };
        return refusal(problem, format!("run `sudo chown -R \"$USER\" {}`", place.display()));
    }
    if is_new {
        fs::set_permissions(place, Permissions::from_mode(MODE)).map_err(failure)?;
    }
    let directory = place.join(format!("libusb-{:08x}", crc32fast::hash(BYTES)));
    let path = write(&directory).map_err(failure)?;
    if access(&path, Access::EXEC_OK).is_err() {
        let advice = format!("set {variable} to a directory from which programs may run");
        return refusal("is mounted noexec", advice);
    }
    Ok(path)
}

fn write(directory: &Path) -> io::Result<PathBuf> {
    let [path, alias] = NAMES.map(|name| directory.join(name));
    if fs::read(&path).ok().as_deref() != Some(BYTES) {
        fs::DirBuilder::new().recursive(true).mode(MODE).create(directory)?;
        let file = NamedTempFile::new_in(directory)?;
        fs::write(&file, BYTES)?;
        // The umask may have taken from these what other users need.
        for made in [directory, file.path()] {
            fs::set_permissions(made, Permissions::from_mode(MODE))?;
        }
        file.persist(&path)?;
    }
    match symlink(NAMES[0], &alias) {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
        _ => absolute(&path),
    }
}
