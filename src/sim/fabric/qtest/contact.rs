//! What reaching a qtest peer gives, whether we started it or met it at a socket.

use std::fs::File;

use super::wire::Wire;
use crate::Result;

pub(super) struct Contact {
    pub wire: Wire,
    /// Opens the RAM file, which need not exist until the peer answers.
    pub ram: Box<dyn FnOnce() -> Result<File>>,
    pub process: Option<Box<dyn Send>>,
}
