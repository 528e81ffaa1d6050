//! What several layers need of the operating system.

#[cfg(target_os = "linux")]
pub(crate) mod disks;
pub(crate) mod transfer_buffer;
#[cfg(unix)]
pub(crate) mod unix_socket;
