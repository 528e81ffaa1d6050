//! Slot power and the PCIe link.

use std::fmt;
use std::time::Duration;

use crate::asm24::protocol::{Protocol, repeat};
use crate::asm24::wire::registers::{Bank, LTSSM, Telemetry};
use crate::remedy::{Remedy, Setting};
use crate::{Error, ErrorKind, Layer, Result};

const SLOT_3V3: u16 = 0xc656;
const SLOT_3V3_ON: u8 = 1 << 5;
/// In the switch bank: generation in bits 3:0, width in bits 7:4.
const LINK_STATUS: u16 = 0x4092;

/// A running link leaves its up state for a moment when it retrains.
const RETRAIN_TIME: Duration = Duration::from_millis(50);
/// PCIe gives a card this long between link-up and its first configuration request.
pub(crate) const SETTLE_TIME: Duration = Duration::from_millis(100);
/// Cold docks have taken 9 s.
const LONGEST_TRAINING: Duration = Duration::from_secs(10);

/// How far link training has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LinkState {
    /// The slot has no power.
    Off,
    /// No card answers: the slot is empty, or the card lacks its own supply.
    Detect,
    /// A card answers and the link is training.
    Training,
    /// Training has stopped in the configuration state.
    StuckInConfiguration,
    /// TLPs flow.
    Up,
}

impl fmt::Display for LinkState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Off => "off",
            Self::Detect => "detect",
            Self::Training => "training",
            Self::StuckInConfiguration => "stuck in configuration",
            Self::Up => "up",
        })
    }
}

/// The PCIe link between the bridge and the slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// The decoded state.
    pub state: LinkState,
    /// The raw state of the link's state machine.
    pub ltssm: u8,
    /// The PCIe generation, or 0 unless the link is up.
    pub generation: u8,
    /// The number of lanes, or 0 unless the link is up.
    pub width: u8,
}

impl Link {
    /// Nothing if the link is up, and otherwise the error that says why not.
    pub fn require_up(&self) -> Result<()> {
        const WAIT: &str = "run `usbpci up`, which waits for the link";
        match self.state {
            LinkState::Up => Ok(()),
            LinkState::Off => Err(self.down("the slot has no power", "run `usbpci power on`")),
            LinkState::Detect => Err(self.down("no card is detected just now", WAIT)),
            _ => Err(self.down("a card is there, and the link is training", WAIT)),
        }
    }

    fn down(&self, problem: impl fmt::Display, advice: &str) -> Error {
        let message =
            format!("the link is down (LTSSM {:#04x}, {}): {problem}", self.ltssm, self.state);
        Error::new(Layer::Pcie, ErrorKind::LinkDown, message).advise(advice)
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.state {
            LinkState::Up => write!(f, "up, Gen{} x{}", self.generation, self.width),
            state => write!(f, "{state} (LTSSM {:#04x})", self.ltssm),
        }
    }
}

fn register(protocol: &mut dyn Protocol, bank: Bank, address: u16) -> Result<u8> {
    let mut byte = [0];
    repeat(protocol, |protocol| protocol.read_xdata(bank, address, &mut byte)).map(|()| byte[0])
}

/// Switching on resets the card, so doing it twice does no more than doing it once.
pub(crate) fn switch_slot(protocol: &mut dyn Protocol, on: bool) -> Result<()> {
    repeat(protocol, |protocol| protocol.set_power(on))
}

pub(crate) fn telemetry(protocol: &mut dyn Protocol) -> Result<Option<Telemetry>> {
    repeat(protocol, |protocol| protocol.telemetry())
}

fn is_up(protocol: &mut dyn Protocol) -> Result<bool> {
    register(protocol, Bank::Main, LTSSM).map(|ltssm| protocol.is_link_up(ltssm))
}

/// Reads the link's state without waiting.
pub(crate) fn probe(protocol: &mut dyn Protocol) -> Result<Link> {
    let ltssm = register(protocol, Bank::Main, LTSSM)?;
    if protocol.is_link_up(ltssm) {
        // That stock firmware reaches this bank is known only from its disassembly.
        let status = match register(protocol, Bank::Switch, LINK_STATUS) {
            Err(error) if error.kind() == ErrorKind::Unsupported => 0,
            status => status?,
        };
        return Ok(Link {
            state: LinkState::Up,
            ltssm,
            generation: status & 0xf,
            width: status >> 4,
        });
    }
    let state = match ltssm {
        _ if register(protocol, Bank::Main, SLOT_3V3)? & SLOT_3V3_ON == 0 => LinkState::Off,
        0x00..0x10 => LinkState::Detect,
        0x4c => LinkState::StuckInConfiguration,
        _ => LinkState::Training,
    };
    Ok(Link { state, ltssm, generation: 0, width: 0 })
}

/// Whether the link is up, allowing for a retraining that must not be taken for a loss.
pub(crate) fn is_running(protocol: &mut dyn Protocol) -> Result<bool> {
    let clock = protocol.port().clock().clone();
    Ok(clock.poll(RETRAIN_TIME, || Ok(is_up(protocol)?.then_some(())))?.is_some())
}

/// Waits until the link is up and has stayed so while the card gets ready.
pub(crate) fn wait(protocol: &mut dyn Protocol, timeout: Duration) -> Result<Link> {
    let clock = protocol.port().clock().clone();
    clock.poll(timeout, || {
        let steady = is_up(protocol)? && {
            clock.sleep(SETTLE_TIME);
            is_up(protocol)?
        };
        Ok(steady.then_some(()))
    })?;
    let link = probe(protocol)?;
    let Err(error) = link.require_up() else { return Ok(link) };
    if let Some(fault) = supply_fault(protocol, link)? {
        return Err(fault);
    }
    // With a short timeout, the card may simply not have been ready.
    let more_time = &format!("raise {}, since a cold card can take 9 s", Setting::LinkTimeout);
    Err(match link.state {
        LinkState::Off => error,
        _ if timeout.is_zero() => link.down("the driver did not wait for it", more_time),
        _ if timeout < LONGEST_TRAINING => {
            link.down(format_args!("the driver waited only {timeout:?} for it"), more_time)
        }
        LinkState::Detect => link.down(
            "no card detected, so the slot is empty or the card has no power",
            "seat the card, and connect the dock's 12 V supply and the card's power cables",
        ),
        _ => link.down(
            "a card is there, but link training does not finish",
            "run `usbpci power off` and `usbpci up`; if that fails, reseat the card",
        ),
    })
}

/// As [`Link::require_up`], but names the supply if that is to blame.
pub(crate) fn require_up(protocol: &mut dyn Protocol, link: Link) -> Result<()> {
    let Err(error) = link.require_up() else { return Ok(()) };
    Err(supply_fault(protocol, link)?.unwrap_or(error))
}

pub(crate) fn dead_supply_advice() -> String {
    format!("connect it and switch it on; for an ATX supply, {}", Remedy::SwitchAtxOn)
}

fn supply_fault(protocol: &mut dyn Protocol, link: Link) -> Result<Option<Error>> {
    let Some(supply) = telemetry(protocol)? else { return Ok(None) };
    let volts = f64::from(supply.millivolts) / 1e3;
    Ok(if supply.fault == Some(true) {
        Some(link.down(
            format_args!("the supply signals a fault, at {volts:.1} V"),
            "switch off, and check the supply's rating, its cables and the card",
        ))
    } else if link.state == LinkState::Detect && supply.is_dead() {
        Some(link.down(
            format_args!("the card has no power, since the 12 V supply reads {volts:.1} V"),
            &dead_supply_advice(),
        ))
    } else {
        None
    })
}
