//! The card as the driver last knew it.

use std::time::Duration;

use crate::asm24::cache_file::CacheFile;
use crate::asm24::link::config::{self, Root};
use crate::asm24::link::dma_windows;
use crate::asm24::options::Options;
use crate::asm24::protocol::Protocol;
use crate::pci::power::wake_functions;
use crate::pci::{self, Address, Function, Layout, Policy, Verdict};
use crate::remedy::Remedy;
use crate::{Error, ErrorKind, Layer, Result};

/// The bases are those known to work with AMD cards, and lie above the chip's DMA addresses.
pub(crate) const POLICY: Policy = Policy {
    mem32: 0x1000_0000..1 << 32,
    mem64: 0x8_0000_0000..1 << 40,
    retry_timeout: Duration::from_secs(5),
    grow_bars: true,
};

/// Part of the cache file's name, so that older files, which lack the power control registers, are
/// not read.
const LAYOUT_FORMAT: &str = "2";
/// How many levels of sleeping functions are woken in turn. A GPU has three: two ports of its own
/// switch, and itself. A deeper tree gets a fresh bring-up.
const DEEPEST_SLEEP: usize = 4;

/// What config writes by the card's driver may have done to the card. Recovery must not undo those,
/// so accesses are checked against this instead.
#[derive(Default)]
pub(crate) struct Decoding {
    /// Whether the layout or a power state may have changed.
    pub in_doubt: bool,
    pub switched_off: Vec<Address>,
    pub asleep: Vec<Address>,
    /// An AMD GPU whose bus mastering is off, as it is before its driver has it reset itself.
    pub gpu_without_dma: Option<Address>,
    /// Whether that GPU has been written to since `wait_out_self_reset` last waited for it.
    pub may_be_resetting: bool,
}

impl Decoding {
    pub fn is_as_assigned(&self) -> bool {
        !self.in_doubt && self.switched_off.is_empty() && self.asleep.is_empty()
    }
}

/// A function with accesses that no read has yet proved.
#[derive(Clone, Copy)]
pub(crate) struct Unflushed {
    pub function: Address,
    /// A bus address in it that is plain memory, if one was written.
    pub memory: Option<u64>,
}

pub(crate) struct Slot {
    pub protocol: Box<dyn Protocol>,
    pub layout: Option<Layout>,
    /// Counts the times that BARs may have moved, which voids their mappings.
    pub generation: u64,
    pub decoding: Decoding,
    pub unflushed: Vec<Unflushed>,
    /// Whether the card was last seen reset, unreachable or dead.
    pub(super) is_ailing: bool,
    pub(super) may_reset: bool,
    pub link_timeout: Duration,
    pub max_link_speed: Option<pci::LinkSpeed>,
    pub grow_bars: bool,
    /// A BAR's size can only be learnt by disturbing the card, so the layout is remembered.
    cache: Option<CacheFile>,
}

pub(crate) fn not_up() -> Error {
    Error::new(Layer::Pcie, ErrorKind::Stale, "the card has not been brought up")
        .advise(Remedy::BringUp)
}

impl Slot {
    pub fn open(mut protocol: Box<dyn Protocol>, options: &Options) -> Result<Self> {
        dma_windows::restore(&mut *protocol)?;
        let info = protocol.port().info();
        let dock = format!("{} {}", info.location, info.serial);
        Ok(Self {
            cache: options.layout_cache.as_ref().map(|at| CacheFile::new(at, &dock, LAYOUT_FORMAT)),
            protocol,
            layout: None,
            generation: 0,
            decoding: Decoding::default(),
            unflushed: Vec::new(),
            is_ailing: false,
            may_reset: options.may_reset,
            link_timeout: options.link_timeout,
            max_link_speed: options.max_link_speed,
            grow_bars: options.grow_bars,
        })
    }

    /// The function at `address`, or the card's main one.
    pub fn function(&self, address: Option<Address>) -> Result<&Function> {
        let layout = self.layout.as_ref().ok_or_else(not_up)?;
        match address {
            Some(address) => layout.require(Address { domain: None, ..address }),
            None => layout.main_function().ok_or_else(|| {
                let message = "the card is a switch, and nothing was found behind any of its ports";
                Error::new(Layer::Pcie, ErrorKind::NotFound, message)
                    .advise("plug a device into it, or try again if one is still starting")
            }),
        }
    }

    /// The layout, if the card is running with it. This only reads.
    pub fn confirmed_layout(&mut self) -> Result<Option<Layout>> {
        Ok(self.confirm()?.filter(|(_, verdict)| *verdict == Verdict::Intact).map(|found| found.0))
    }

    /// As `confirmed_layout`, after waking the functions that sleep.
    pub fn awake_layout(&mut self) -> Result<Option<Layout>> {
        // Each round may bring to light the functions behind a bridge that slept.
        for _ in 0..DEEPEST_SLEEP {
            match self.confirm()? {
                Some((layout, Verdict::Intact)) => return Ok(Some(layout)),
                Some((layout, Verdict::Asleep(asleep))) => {
                    wake_functions(&mut Root::new(&mut *self.protocol), &layout, &asleep, &POLICY)?;
                }
                _ => break,
            }
        }
        Ok(None)
    }

    /// Compares the last known layout with the hardware, and takes it up if it is intact.
    fn confirm(&mut self) -> Result<Option<(Layout, Verdict)>> {
        let known = self.layout.clone().or_else(|| self.cache.as_ref()?.load());
        // What a scan did not find may have come up since.
        let Some(layout) = known.filter(|layout| layout.main_function().is_some()) else {
            return Ok(None);
        };
        let verdict = config::confirm(&mut *self.protocol, &layout)?;
        if verdict == Verdict::Intact {
            self.decoding = Decoding::default();
            self.is_ailing = false;
            self.layout = Some(layout.clone());
        }
        Ok(Some((layout, verdict)))
    }

    /// Whether a bring-up has found something to drive.
    pub fn has_endpoint(&self) -> bool {
        self.layout.as_ref().is_some_and(|layout| layout.main_function().is_some())
    }

    pub fn adopt(&mut self, layout: Option<Layout>) {
        self.layout = layout;
        if let (Some(cache), Some(layout), true) = (&self.cache, &self.layout, self.has_endpoint())
        {
            cache.store(layout);
        }
        self.is_ailing = false;
        self.void_mappings();
    }

    pub fn void_mappings(&mut self) {
        self.generation += 1;
        self.decoding = Decoding::default();
        self.unflushed.clear();
    }

    /// Has the next flush look at `function`, by reading `memory` if there is any.
    pub fn confirm_at_flush(&mut self, function: Address, memory: Option<u64>) {
        self.decoding.may_be_resetting |= self.decoding.gpu_without_dma == Some(function);
        match self.unflushed.iter_mut().find(|entry| entry.function == function) {
            Some(entry) => entry.memory = memory.or(entry.memory),
            None => self.unflushed.push(Unflushed { function, memory }),
        }
    }

    pub fn restart(&mut self) -> Result<()> {
        self.adopt(None);
        match self.protocol.restart() {
            // A bridge that is restarting is as silent as one that has hung.
            Err(error) if error.kind() == ErrorKind::Timeout => Ok(()),
            outcome => outcome,
        }
    }
}
