//! The system's libusb, which serves every device that is not a dock.
//!
//! Asking the linker for it by name would find this library, so we look for its file.

use std::ffi::{CStr, CString, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, mem};

use super::Pointer;

/// Names the system's libusb where the search does not find it. If it is empty, none is used.
const VARIABLE: &str = "USBPCI_SYSTEM_LIBUSB";
const FILE: &str =
    if cfg!(target_vendor = "apple") { "libusb-1.0.0.dylib" } else { "libusb-1.0.so.0" };

/// Calls the system's function in place of ours of the same name, which gives it its type.
/// It fails as "not supported" if there is none.
macro_rules! system {
    (@any $argument:expr) => { _ };
    ($name:ident($($argument:expr),*)) => {{
        static ADDRESS: std::sync::OnceLock<Option<usize>> = std::sync::OnceLock::new();
        let address = ADDRESS.get_or_init(|| super::system::find(stringify!($name)));
        let ours: unsafe extern "C" fn($(system!(@any $argument)),*) -> _ = $name;
        address.ok_or(crate::libusb::codes::Code::NotSupported).map(|address| {
            // SAFETY: both libraries declare the function alike, and trust its caller alike.
            unsafe { super::system::typed_like(ours, address)($($argument),*) }
        })
    }};
}

/// `address` as a function of the same type as `_model`.
///
/// # Safety
/// `address` must be that of a function of type `F`.
pub(super) unsafe fn typed_like<F: Copy>(_model: F, address: usize) -> F {
    // SAFETY: the caller vouches for the type.
    unsafe { mem::transmute_copy(&address) }
}

/// The address of a function of the system's libusb, which the first call loads.
pub(super) fn find(name: &str) -> Option<usize> {
    static LIBRARY: OnceLock<Option<usize>> = OnceLock::new();
    let library = LIBRARY.get_or_init(|| candidates().iter().find_map(|path| load(path)));
    symbol((*library)?, &CString::new(name).ok()?)
}

/// Keeps this library loaded, since its threads and handlers outlive a `dlclose`.
pub(super) fn pin_ourselves() {
    if let Some(path) = file_of(pin_ourselves as fn() as Pointer) {
        load(&path);
    }
}

/// Where the system's libusb may be, in the linker's order: the user's directories, then the usual
/// ones.
fn candidates() -> Vec<PathBuf> {
    if let Some(path) = env::var_os(VARIABLE) {
        return Vec::from_iter((!path.is_empty()).then(|| path.into()));
    }
    let users = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let c_library = file_of(libc::getppid as unsafe extern "C" fn() -> _ as Pointer);
    env::split_paths(&users)
        .filter(|directory| directory.is_absolute())
        .chain(["/usr/local/lib", "/opt/homebrew/lib"].map(PathBuf::from))
        .chain(c_library.and_then(|file| file.parent().map(PathBuf::from)))
        .chain([PathBuf::from("/usr/lib")])
        .map(|directory| directory.join(FILE))
        .collect()
}

/// Loads a library for good, and returns it unless it is a build of this one.
fn load(path: &Path) -> Option<usize> {
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    // SAFETY: it is the library that the program would have loaded without us.
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_NODELETE) };
    let library = Some(library as usize).filter(|&library| library != 0)?;
    symbol(library, c"usbpci_counters").is_none().then_some(library)
}

fn symbol(library: usize, name: &CStr) -> Option<usize> {
    // SAFETY: the library came from `dlopen`, and is never closed.
    let address = unsafe { libc::dlsym(library as Pointer, name.as_ptr()) };
    Some(address as usize).filter(|&address| address != 0)
}

/// The library that holds the code at `address`.
fn file_of(address: Pointer) -> Option<PathBuf> {
    // SAFETY: `Dl_info` is plain pointers, and `dladdr` fills in a C string if it succeeds.
    unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        let is_known = libc::dladdr(address, &raw mut found) != 0 && !found.dli_fname.is_null();
        is_known.then(|| OsStr::from_bytes(CStr::from_ptr(found.dli_fname).to_bytes()).into())
    }
}
