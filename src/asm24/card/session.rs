//! The state of an open bridge, which its handles share.

use std::sync::{Arc, Mutex};

use crate::asm24::access::Traffic;
use crate::asm24::sram::Sram;

/// One lock orders everything that threads, regions and buffers ask of a bridge.
pub(super) type Shared = Arc<Mutex<Session>>;

pub(super) struct Session {
    pub traffic: Traffic,
    pub sram: Sram,
}

impl Session {
    /// Lends out both parts at once, since the SRAM's transfers join the other traffic.
    pub fn with_sram<T>(&mut self, run: impl FnOnce(&mut Sram, &mut Traffic) -> T) -> T {
        run(&mut self.sram, &mut self.traffic)
    }
}
