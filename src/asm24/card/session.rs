//! The state of an open bridge, which its handles share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::asm24::access::Traffic;
use crate::asm24::sram::Sram;
use crate::pci::Address;
use crate::sync::lock;

/// One lock orders everything that threads, regions and buffers ask of a bridge.
pub(super) type Shared = Arc<Mutex<Session>>;

/// Everything about an open bridge that changes.
pub(super) struct Session {
    pub traffic: Traffic,
    pub sram: Sram,
    open_functions: BTreeMap<Address, OpenFunction>,
}

#[derive(Default)]
struct OpenFunction {
    tenancies: usize,
    has_had_dma: bool,
}

impl Session {
    pub fn new(traffic: Traffic) -> Self {
        Self { traffic, sram: Sram::default(), open_functions: BTreeMap::new() }
    }

    /// Notes that `function` has been given a DMA buffer, so that its DMA is stopped when it is
    /// closed.
    pub fn note_dma(&mut self, function: Address) {
        self.open_functions.entry(function).or_default().has_had_dma = true;
    }

    /// Lends out both fields at once. The SRAM's methods need the traffic, to keep their transfers
    /// in order with all other accesses.
    pub fn with_sram<T>(&mut self, run: impl FnOnce(&mut Sram, &mut Traffic) -> T) -> T {
        run(&mut self.sram, &mut self.traffic)
    }
}

/// Keeps a function open. A device and its regions and buffers share one.
///
/// Once a function's last tenancy has gone, its DMA addresses may be given to others, so its bus
/// mastering is turned off. A function that was never given a buffer is left running.
pub(super) struct Tenancy {
    pub session: Shared,
    pub function: Address,
}

impl Tenancy {
    pub fn begin(session: &Shared, function: Address) -> Arc<Self> {
        lock(session).open_functions.entry(function).or_default().tenancies += 1;
        Arc::new(Self { session: session.clone(), function })
    }
}

impl Drop for Tenancy {
    fn drop(&mut self) {
        let Session { traffic, open_functions, .. } = &mut *lock(&self.session);
        let open = open_functions.entry(self.function).or_default();
        open.tenancies -= 1;
        if open.tenancies == 0 && std::mem::take(&mut open.has_had_dma) {
            traffic.stop_dma(self.function);
        }
    }
}
