//! A simulated dock that the tool reaches as `redir:dock` while the test looks inside it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

use usbpci::asm24::Bridge;
use usbpci::sim::Server;

use crate::support::{Dock, Tool};

pub struct Served {
    pub dock: Dock,
    pub tool: Tool,
    stop: Arc<AtomicBool>,
    server: Option<JoinHandle<()>>,
}

impl Served {
    pub fn new(spec: &str) -> Self {
        let (dock, tool, stop) = (Dock::new(spec), Tool::new(), Arc::new(AtomicBool::new(false)));
        let mut server = Server::bind(dock.sim.clone(), tool.dir.path().join("dock")).unwrap();
        let stopped = stop.clone();
        let server = thread::spawn(move || {
            while !stopped.load(Relaxed) {
                server.step().unwrap();
            }
        });
        Self { dock, tool, stop, server: Some(server) }
    }

    /// The bridge, owned by this process. The tool does not know the layouts that it makes.
    pub fn owner(&self) -> Bridge {
        let transport = usbpci::usb::connect_redir(self.tool.dir.path().join("dock")).unwrap();
        Bridge::open(transport, self.dock.options()).unwrap()
    }
}

impl Drop for Served {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        _ = self.server.take().map(JoinHandle::join);
    }
}
