//! The shared library that `build.rs` has built, as a file that programs can load.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::{fs, io};

use tempfile::NamedTempFile;

use crate::{Error, Layer, Result};

static BYTES: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libusb"));

/// The name that programs are linked against, and the one without a version.
const NAMES: [&str; 2] = if cfg!(target_vendor = "apple") {
    ["libusb-1.0.0.dylib", "libusb-1.0.dylib"]
} else {
    ["libusb-1.0.so.0", "libusb-1.0.so"]
};

/// The variable that leads the dynamic linker to it.
pub(super) const SEARCH_PATH: &str =
    if cfg!(target_vendor = "apple") { "DYLD_LIBRARY_PATH" } else { "LD_LIBRARY_PATH" };

/// Puts the library into a directory of its own in the user's cache, and returns its path.
/// The temporary directory would not do, since many systems run no code from there.
pub(super) fn unpack() -> Result<PathBuf> {
    if BYTES.is_empty() {
        let message = "this build lacks the libusb-compatible library";
        return Err(Error::unsupported(Layer::Usb, message)
            .advise("build it again without USBPCI_EMBED_LIBUSB, and read the build's warnings"));
    }
    let directory = dirs::cache_dir().unwrap_or_default();
    let directory = directory.join(format!("usbpci/libusb-{:08x}", crc32fast::hash(BYTES)));
    let [path, alias] = NAMES.map(|name| directory.join(name));
    let write = || -> io::Result<PathBuf> {
        if fs::read(&path).ok().as_deref() != Some(BYTES) {
            fs::create_dir_all(&directory)?;
            let file = NamedTempFile::new_in(&directory)?;
            fs::write(&file, BYTES)?;
            file.persist(&path)?;
        }
        match symlink(NAMES[0], &alias) {
            Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
            _ => std::path::absolute(&path),
        }
    };
    write().map_err(|cause| {
        Error::io(Layer::Input, format_args!("writing {}", path.display()), cause)
            .advise("make that directory writable; on Linux, XDG_CACHE_HOME moves it")
    })
}
