//! A server's settings.

use std::time::Duration;

use crate::remote::Dialect;

/// The dialect and limits of a [`Server`](super::Server).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerOptions {
    /// The dialect to speak.
    pub dialect: Dialect,
    /// How long a back end, or a client in the middle of a frame, may make no progress.
    /// 10 seconds by default.
    pub timeout: Duration,
    /// How many clients may be connected at once. 64 by default.
    pub max_clients: usize,
    /// How many bytes of DMA memory all clients together may hold. 4 GiB by default.
    pub max_dma_bytes: u64,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            dialect: Dialect::default(),
            timeout: Duration::from_secs(10),
            max_clients: 64,
            max_dma_bytes: 4 << 30,
        }
    }
}
