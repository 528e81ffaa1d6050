//! Who can reach a server.

use usbpci::ErrorKind;
use usbpci::remote::Listener;

#[test]
fn loopback_refuses_any_other_address() {
    for address in ["0.0.0.0:0", "[::]:0"] {
        let error = Listener::loopback(address).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::PermissionDenied);
        crate::rig::assert_mentions(error, &["not a loopback address", "SSH tunnel"]);
    }
}

#[cfg(unix)]
mod unix {
    use std::fs;
    use std::os::unix::fs::{PermissionsExt, symlink};
    use std::os::unix::net::UnixListener;

    use super::*;
    use crate::rig::eventually;

    #[test]
    fn a_socket_is_private_exclusive_and_removed() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        let listener = Listener::unix(&path).unwrap();
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(Listener::unix(&path).unwrap_err().kind(), ErrorKind::Busy);
        assert!(path.exists());
        drop(listener);
        assert!(!path.exists());
    }

    #[test]
    fn a_stale_socket_is_replaced() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("socket");
        drop(UnixListener::bind(&path).unwrap());
        // A process that another test is starting may hold the socket open for a moment.
        eventually(|| Listener::unix(&path).is_ok());
    }

    #[test]
    fn nothing_but_a_socket_is_ever_deleted() {
        let directory = tempfile::tempdir().unwrap();
        let [file, link, stale] = ["file", "link", "stale"].map(|name| directory.path().join(name));
        fs::write(&file, "precious").unwrap();
        drop(UnixListener::bind(&stale).unwrap());
        symlink(&stale, &link).unwrap();
        for path in [&file, &link, directory.path()] {
            assert_eq!(Listener::unix(path).unwrap_err().kind(), ErrorKind::InvalidInput);
        }
        assert!(link.is_symlink());

        let socket = directory.path().join("socket");
        let listener = Listener::unix(&socket).unwrap();
        fs::rename(&file, &socket).unwrap();
        drop(listener);
        assert_eq!(fs::read_to_string(&socket).unwrap(), "precious");
    }
}
