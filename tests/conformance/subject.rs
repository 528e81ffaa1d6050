//! The device under test, and the running of the cases that apply to it.

use std::panic::{AssertUnwindSafe, catch_unwind};

use tempfile::{NamedTempFile, TempDir};
use usbpci::remote::{Dialect, Listener, RemoteDevice, Server, ServerOptions};
use usbpci::{Caching, ErrorKind, PciDevice, Region, Result};

use crate::memory_card::{MemoryCard, SCRATCH};
use crate::support::Dock;
use crate::{batch, config, dma, racing, regions};

/// A named check, which has the device to itself.
pub type Case = (&'static str, fn(Fixture));

/// Lists functions as cases.
#[macro_export]
macro_rules! cases {
    ($($case:ident),* $(,)?) => { &[$((stringify!($case), $case)),*] };
}

/// A card whose DMA engine the cases know.
#[derive(Clone, Copy)]
pub enum Dma {
    Edu,
    Nvme,
}

enum Source {
    Memory,
    Bridge(String),
    Selector(String),
}

pub struct Subject {
    source: Source,
    scratch: Option<u8>,
    dma: Option<Dma>,
    served: Option<Dialect>,
    _disk: Option<NamedTempFile>,
}

pub struct Fixture {
    pub device: Box<dyn PciDevice>,
    scratch: Option<u8>,
    /// The remote protocol cannot trigger a bridge's download, so such reads must be refused.
    pub refuses_downloads: bool,
}

impl Fixture {
    pub fn scratch_bar(&self) -> u8 {
        self.scratch.expect("this case runs only with a scratch BAR")
    }

    pub fn scratch(&self, caching: Caching) -> Region {
        self.device.map_bar(self.scratch_bar(), caching).unwrap()
    }
}

impl Subject {
    fn new(source: Source) -> Self {
        Self { source, scratch: None, dma: None, served: None, _disk: None }
    }

    pub fn memory() -> Self {
        Self::new(Source::Memory).scratch(SCRATCH).dma(Dma::Edu)
    }

    /// A simulated bridge, by what follows `sim:` in a selector.
    pub fn bridge(spec: &str) -> Self {
        Self::new(Source::Bridge(spec.into()))
    }

    pub fn bridge_with_nvme() -> Self {
        let disk = NamedTempFile::new().unwrap();
        disk.as_file().set_len(4 << 20).unwrap();
        let bridge = Self::bridge(&format!("qemu-nvme,disk={}", disk.path().display()));
        Self { _disk: Some(disk), ..bridge.dma(Dma::Nvme) }
    }

    pub fn from_environment() -> Self {
        let variable = |name| std::env::var(format!("USBPCI_TEST_{name}")).ok();
        let Some(selector) = variable("DEVICE") else {
            return Self::new(Source::Selector("sim:a750".into())).scratch(2);
        };
        let card = |name: String| match name.as_str() {
            "edu" => Dma::Edu,
            "nvme" => Dma::Nvme,
            _ => panic!("USBPCI_TEST_CARD must be edu or nvme"),
        };
        Self {
            scratch: variable("SCRATCH_BAR").map(|index| index.parse().unwrap()),
            dma: variable("CARD").map(card),
            served: variable("SERVE").map(|dialect| dialect.parse().unwrap()),
            ..Self::new(Source::Selector(selector))
        }
    }

    pub fn scratch(self, bar: u8) -> Self {
        Self { scratch: Some(bar), ..self }
    }

    pub fn dma(self, card: Dma) -> Self {
        Self { dma: Some(card), ..self }
    }

    pub fn served(self, dialect: Dialect) -> Self {
        Self { served: Some(dialect), ..self }
    }

    /// Runs every case that applies, and names all that fail.
    pub fn check(&self) {
        let mut cases = [config::CASES, batch::CONFIG_CASES, dma::CASES].concat();
        if self.scratch.is_some() {
            cases.extend([regions::CASES, batch::SCRATCH_CASES].concat());
        }
        cases.extend(match self.dma {
            Some(Dma::Edu) => dma::EDU_CASES,
            Some(Dma::Nvme) => dma::NVME_CASES,
            None => &[],
        });
        // A simulated bridge has its own race, with a quicker card.
        if matches!(self.dma, Some(Dma::Edu)) && !matches!(self.source, Source::Bridge(_)) {
            cases.extend(racing::EDU_CASES);
        }
        let mut failed = Vec::new();
        for (name, case) in cases {
            println!("case {name}");
            if catch_unwind(AssertUnwindSafe(|| self.run(case))).is_err() {
                failed.push(name);
            }
        }
        assert!(failed.is_empty(), "failed: {failed:?}");
    }

    fn run(&self, case: fn(Fixture)) {
        // Dropped last, when it fails the case on any violation.
        let mut dock = None;
        let mut device: Box<dyn PciDevice> = match &self.source {
            Source::Memory => Box::new(MemoryCard::new(|_| Ok(()))),
            Source::Selector(selector) => usbpci::open(selector).unwrap(),
            Source::Bridge(spec) => dock.insert(Dock::new(spec)).device(),
        };
        let mut server = None;
        if let Some(dialect) = self.served {
            let (client, started) = serve(device, dialect);
            (device, server) = (client, Some(started));
        }
        let location = &device.identity().location;
        let is_remote = location.starts_with("tcp:") || location.starts_with("unix:");
        let refuses_downloads = is_remote && device.features().read_needs_completion;
        case(Fixture { device, scratch: self.scratch, refuses_downloads });
        drop(server);
    }
}

/// A client of `device`, and what keeps its server running.
pub fn serve(
    device: Box<dyn PciDevice>,
    dialect: Dialect,
) -> (Box<dyn PciDevice>, (Server, TempDir)) {
    let directory = tempfile::tempdir().unwrap();
    let listener = match cfg!(unix) {
        true => Listener::unix(&directory.path().join("socket")),
        false => Listener::loopback("127.0.0.1:0"),
    };
    let mut options = ServerOptions::default();
    options.dialect = dialect;
    let server = Server::start(vec![device], listener.unwrap(), options).unwrap();
    let client = RemoteDevice::connect(&server.selector(0).parse().unwrap()).unwrap();
    (Box::new(client), (server, directory))
}

/// The kind of the error that `outcome` must be.
#[track_caller]
pub fn refusal<T>(outcome: Result<T>) -> ErrorKind {
    outcome.err().expect("this should have been refused").kind()
}

pub fn contents(region: &Region, offset: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    region.read(offset, &mut bytes).unwrap();
    bytes
}
