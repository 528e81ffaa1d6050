//! A card that another process plays, through QEMU's qtest protocol.
//!
//! The fabric keeps a stand-in for each of the peer's functions. The stand-in holds the bus
//! numbers, BARs and windows that the host assigns and decides all routing; every other register
//! is the peer's. The peer has a layout of its own, into which requests are translated.

mod contact;
mod looks;
mod mapping;
mod placement;
#[cfg(unix)]
mod qemu;
mod ram;
#[cfg(unix)]
mod socket;
mod survey;
mod wire;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use self::contact::Contact;
use self::looks::Looks;
use self::ram::SharedRam;
use self::survey::{ROOT_PORT, Remote, Survey};
use self::wire::Wire;
use super::config_space as reg;
use super::function::Function;
use super::rules::Rules;
use super::tree::{FIRST_ON_CARD, Target, Tree};
use crate::sim::tlp::{Nanos, Upstream};
use crate::{Error, Layer, Result};

const USUAL_TIMEOUT: Duration = Duration::from_secs(30);
const LONGEST_TIMEOUT_SECONDS: f64 = 3600.0;

pub(super) struct Peer {
    wire: Wire,
    ram: SharedRam,
    /// In the order of the card's functions in the tree.
    remotes: Vec<Remote>,
    /// False once a reset or resize has undone the peer's layout.
    placed: bool,
    /// A peer that has failed is not asked again, as its replies could be out of step.
    failed: bool,
    looks: Looks,
    _process: Option<Box<dyn Send>>,
}

#[cfg(unix)]
fn contact(card: &str, keys: &mut BTreeMap<String, String>, timeout: Duration) -> Result<Contact> {
    let mut needed = |key: &str, usage: &str| {
        keys.remove(key).filter(|value| !value.is_empty()).ok_or_else(|| {
            Error::invalid(Layer::Sim, format!("the card {card} needs {key}="))
                .advise(format!("write sim:{card},{usage}"))
        })
    };
    match card {
        "qemu-edu" => qemu::start_edu(timeout),
        "qemu-net" => {
            let wire = needed("wire", "wire=SOCKET")?;
            qemu::start_net(&wire, keys.remove("msi-x").as_deref(), timeout)
        }
        "qemu-nvme" => qemu::start_nvme(&needed("disk", "disk=FILE")?, timeout),
        _ => {
            let usage = "socket=PATH,ram=FILE";
            let (socket, ram) = (needed("socket", usage)?, needed("ram", usage)?);
            let open_ram = move || {
                std::fs::File::options().read(true).write(true).open(&ram).map_err(|cause| {
                    Error::io(
                        Layer::Sim,
                        format!("opening {}", crate::text::printable(&ram)),
                        cause,
                    )
                })
            };
            let wire = socket::meet(&socket, timeout)?;
            Ok(Contact { wire, ram: Box::new(open_ram), process: None })
        }
    }
}

#[cfg(not(unix))]
fn contact(card: &str, _: &mut BTreeMap<String, String>, _: Duration) -> Result<Contact> {
    Err(Error::unsupported(Layer::Sim, format!("the card {card} needs Linux or macOS"))
        .advise("use a built-in card or a card file"))
}

fn timeout(keys: &mut BTreeMap<String, String>) -> Result<Duration> {
    let Some(text) = keys.remove("peer-timeout") else { return Ok(USUAL_TIMEOUT) };
    let seconds =
        text.trim().parse().ok().filter(|s| (0.001..=LONGEST_TIMEOUT_SECONDS).contains(s));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| {
        Error::invalid(Layer::Sim, format!("peer-timeout={text:?} is out of range"))
            .advise(format!("give 0.001 to {LONGEST_TIMEOUT_SECONDS} seconds"))
    })
}

impl Peer {
    /// Starts or meets the peer that plays `card`, unless that is another kind of card.
    pub fn open(card: &str, keys: &mut BTreeMap<String, String>) -> Result<Option<(Self, Tree)>> {
        let card = card.to_ascii_lowercase();
        if !matches!(card.as_str(), "qemu-nvme" | "qemu-edu" | "qemu-net" | "qtest") {
            return Ok(None);
        }
        let timeout = timeout(keys)?;
        let looks = Looks::new(keys.remove("lockstep").as_deref())?;
        let Contact { mut wire, ram, process } = contact(&card, keys, timeout)?;
        let (specs, mut remotes): (_, Vec<_>) =
            Survey::take(&mut wire)?.functions.into_iter().unzip();
        let ram = ram().and_then(SharedRam::new).map_err(|error| error.context("the RAM file"))?;
        let tree = Tree::new(specs);
        placement::place(&mut wire, &tree, &mut remotes, ram.size()?)?;
        wire.drain()?;
        let peer =
            Self { wire, ram, remotes, placed: true, failed: false, looks, _process: process };
        Ok(Some((peer, tree)))
    }

    /// Runs `work`, unless the peer has failed. A failure is recorded once.
    fn attempt<T>(
        &mut self,
        rules: &Rules,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Option<T> {
        if self.failed {
            return None;
        }
        let outcome = work(self).inspect_err(|error| {
            tracing::warn!("{error}");
            rules.forbidden("peer-failed", error.message());
        });
        self.failed = outcome.is_err();
        outcome.ok()
    }

    /// Talks to the peer about one function, with the peer's layout in place.
    fn access<T>(
        &mut self,
        tree: &Tree,
        index: usize,
        rules: &Rules,
        work: impl FnOnce(&mut Wire, &Remote) -> Result<T>,
    ) -> Option<T> {
        self.attempt(rules, |peer| {
            if !peer.placed {
                placement::place(&mut peer.wire, tree, &mut peer.remotes, peer.ram.size()?)?;
                peer.placed = true;
            }
            work(&mut peer.wire, &peer.remotes[index - FIRST_ON_CARD])
        })
    }

    pub fn read_config(
        &mut self,
        tree: &Tree,
        index: usize,
        offset: u16,
        rules: &Rules,
    ) -> Option<u32> {
        let function = &tree.functions[index];
        if is_layout(function, offset) {
            return (!self.failed).then(|| function.config.read(offset));
        }
        // The status register shows an interrupt, which must not come before its data.
        if offset == reg::COMMAND {
            self.looks.card_was_read();
        }
        self.access(tree, index, rules, |wire, remote| wire.read(remote.config + u64::from(offset)))
    }

    /// Passes a write on, unless it only concerns the host's layout.
    pub fn write_config(
        &mut self,
        tree: &Tree,
        index: usize,
        offset: u16,
        (data, lanes): (u32, u32),
        rules: &Rules,
    ) -> Option<()> {
        let function = &tree.functions[index];
        if is_layout(function, offset) {
            return (!self.failed).then_some(());
        }
        let done = self.access(tree, index, rules, |wire, remote| {
            wire.write_lanes(remote.config + u64::from(offset), data, lanes)?;
            wire.drain().map(drop)
        });
        self.placed &= function.bar_resized_at(offset).is_none();
        done
    }

    /// Makes the next [`collect_dma`](Self::collect_dma) look, however recent the last.
    pub fn hurry(&mut self) {
        self.looks.hurry();
    }

    pub fn is_lockstep(&self) -> bool {
        self.looks.is_lockstep()
    }

    /// When the card's answer to the host's writes is due, if it runs in lockstep.
    pub fn next_event(&self) -> Option<Nanos> {
        self.looks.due().filter(|_| !self.failed)
    }

    /// The stand-in's register that must follow a write to the peer's at `offset`, if any.
    pub fn mirror_of(&self, function: &Function, index: usize, offset: u16) -> Option<u16> {
        let remote = &self.remotes[index - FIRST_ON_CARD];
        match offset {
            _ if offset < 0x40 || function.bar_resized_at(offset).is_some() => Some(offset),
            _ if remote.power_control == Some(offset) => Some(reg::POWER_CONTROL),
            _ if remote.device_control == Some(offset) => Some(function.spec.device_control()),
            _ => None,
        }
    }

    pub fn read_bar(
        &mut self,
        tree: &Tree,
        target: Target,
        offset: u64,
        lanes: u32,
        rules: &Rules,
    ) -> Option<u32> {
        let value = self.access(tree, target.function, rules, |wire, remote| {
            wire.read_lanes(remote.bars[usize::from(target.bar)] + offset, lanes)
        });
        self.looks.card_was_read();
        value
    }

    pub fn write_bar(
        &mut self,
        tree: &Tree,
        target: Target,
        offset: u64,
        (data, lanes): (u32, u32),
        rules: &Rules,
    ) {
        self.access(tree, target.function, rules, |wire, remote| {
            wire.write_lanes(remote.bars[usize::from(target.bar)] + offset, data, lanes)
        });
        self.looks.card_was_written();
    }

    /// Notes that a reset has cleared some of the peer's BARs and bus numbers.
    pub fn forget_layout(&mut self) {
        self.placed = false;
    }

    /// Resets everything below the peer's root port.
    pub fn reset_slot(&mut self, rules: &Rules) {
        self.attempt(rules, |peer| {
            let control = ROOT_PORT + u64::from(reg::BRIDGE_CONTROL);
            peer.wire.write_lanes(control, reg::SECONDARY_RESET, 0xffff_0000)?;
            peer.wire.write_lanes(control, 0, 0xffff_0000)?;
            peer.wire.drain()
        });
    }

    pub fn host_wrote(&mut self, address: u64, data: &[u8], rules: &Rules) {
        if self.attempt(rules, |peer| peer.ram.size()).is_some() {
            self.ram.host_wrote(address, data);
            self.looks.ram_was_written();
            // Clearing a flag may erase the card's latest signal. The host then counts on seeing
            // all that the card wrote before it.
            if data == [0] && !self.looks.is_lockstep() {
                self.looks.hurry();
            }
        }
    }

    /// Hands the chip what the card has written by DMA, unless it has only just looked.
    pub fn collect_dma(
        &mut self,
        at: Nanos,
        tree: &Tree,
        rules: &Rules,
        upstream: &mut dyn Upstream,
    ) {
        let catch_up = |peer: &mut Self| {
            if peer.looks.is_lockstep() {
                peer.wire.read(ROOT_PORT)?;
            }
            peer.ram.size()
        };
        if !self.looks.is_due(at) || self.attempt(rules, catch_up).is_none() {
            return;
        }
        for (address, data) in self.ram.card_writes() {
            match dma_obstacle(tree, &(address..=address + data.len() as u64 - 1)) {
                None => upstream.write(at, address, &data),
                Some(obstacle) => {
                    rules.forbidden(
                        "dma-not-routed",
                        format_args!("DMA at {address:#x}: {obstacle}"),
                    );
                }
            }
        }
        self.find_stray_dma(false, rules);
        self.looks.looked();
    }

    /// Records writes outside the chip's windows, in the next part of the RAM file or all of it.
    pub fn find_stray_dma(&mut self, everywhere: bool, rules: &Rules) {
        let look = |peer: &mut Self| peer.ram.size().map(|_| peer.ram.stray_writes(everywhere));
        for address in self.attempt(rules, look).unwrap_or_default() {
            let detail =
                format_args!("the card wrote to {address:#x}, where the chip has no memory");
            rules.forbidden("stray-dma", detail);
        }
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        // Posted writes must take effect before the peer goes.
        if !self.failed {
            let _ = self.wire.drain();
        }
    }
}

/// Whether a register holds bus numbers, a BAR, a window or the ROM's address.
fn is_layout(function: &Function, offset: u16) -> bool {
    match function.spec.is_bridge() {
        true => matches!(offset, 0x10..=0x30 | 0x38),
        false => matches!(offset, 0x10..=0x24 | 0x30),
    }
}

/// The file does not show which function wrote, so a route from any of them will do.
fn dma_obstacle(tree: &Tree, range: &RangeInclusive<u64>) -> Option<String> {
    let endpoints = tree.functions.iter().enumerate().filter(|(_, f)| !f.spec.is_bridge());
    let obstacles = endpoints.map(|(index, _)| tree.dma_obstacle(index, range));
    obstacles.collect::<Option<Vec<_>>>()?.into_iter().next()
}
