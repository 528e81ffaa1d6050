//! The steps of the ladder on the PCIe side: finding out why the card fails, and bringing it back.

use std::time::Duration;

use super::slot::{POLICY, Slot};
use crate::asm24::link::config::Root;
use crate::asm24::link::{self, SETTLE_TIME};
use crate::asm24::protocol::RecoveryStep::{
    self, BridgeRestarted, BusReset, LayoutRestored, SlotCycled,
};
use crate::asm24::protocol::{Protocol, repeat};
use crate::asm24::wire::registers::Bank;
use crate::pci::{self, Address, ConfigBus, ConfigReply};
use crate::{Error, ErrorKind, Layer, Result};

const BUS_NUMBERS: u16 = 0x18;
/// The card is below the chip's two ports.
const SLOT_BUS: u8 = 2;
const TLP_STATUS: u16 = 0xb296;
const TLP_FAILED: u8 = 0x01;
const OFF_TIME: Duration = Duration::from_millis(500);

enum Ailment {
    LinkDown(Error),
    /// The TLP engine gets no answer even from the chip's own port.
    Wedged,
    AllOnes,
    /// The card answers, but has lost its configuration.
    Reset,
}

impl Ailment {
    fn remedies(&self) -> &'static [RecoveryStep] {
        match self {
            Self::LinkDown(_) => &[SlotCycled],
            Self::Wedged => &[SlotCycled, BridgeRestarted],
            Self::AllOnes => &[BusReset, SlotCycled],
            Self::Reset => &[LayoutRestored, SlotCycled],
        }
    }

    fn error(&self) -> Error {
        let (layer, kind, problem) = match self {
            Self::LinkDown(error) => return error.clone(),
            Self::Wedged => (Layer::Bridge, ErrorKind::Device, "the TLP engine has stopped"),
            Self::AllOnes => (Layer::Pcie, ErrorKind::Device, "the card reads all ones"),
            Self::Reset => (Layer::Pcie, ErrorKind::Stale, "the card has lost its configuration"),
        };
        Error::new(layer, kind, problem).advise(
            "run `usbpci recover --may-reset`, which resets the card; \
             if that fails, remove all power from the dock",
        )
    }
}

/// Whether a request got a wrong answer from the card or none, and was not simply refused.
fn points_at_card(error: &Error) -> bool {
    use ErrorKind::{Interrupted, InvalidInput, OutOfMemory, Unsupported};
    error.layer() == Layer::Pcie
        && !matches!(error.kind(), Interrupted | InvalidInput | OutOfMemory | Unsupported)
}

impl Slot {
    /// Runs requests that the card must answer, and finds out why if it does not.
    pub fn ask_card<T>(&mut self, run: impl FnOnce(&mut dyn Protocol) -> Result<T>) -> Result<T> {
        run(&mut *self.protocol).map_err(|error| self.investigate(error))
    }

    /// Replaces the error of a request by what ails the card, after trying to cure that.
    fn investigate(&mut self, error: Error) -> Error {
        match self.heal_after(&error) {
            Ok(None) => error,
            Ok(Some(step)) => {
                let message = format!("the card has been reset, and is back ({step})");
                Error::new(Layer::Pcie, ErrorKind::Stale, message)
                    .context(error.message())
                    .advise("map its BARs again, and set it up anew")
            }
            Err(worse) => worse,
        }
    }

    /// Returns the step that brought the card back, or `None` if it was not the cause of `error`.
    pub fn heal_after(&mut self, error: &Error) -> Result<Option<RecoveryStep>> {
        if !points_at_card(error) {
            return Ok(None);
        }
        self.heal().map_err(|worse| worse.context(error.message()))
    }

    /// Keeps requests from a card that was last seen ailing, until it is back.
    pub fn require_well(&mut self) -> Result<()> {
        if self.is_ailing {
            // The link may have come back only just now.
            if link::is_running(&mut *self.protocol)? {
                self.protocol.port().clock().sleep(SETTLE_TIME);
            }
            self.heal()?;
            self.is_ailing = false;
        }
        Ok(())
    }

    fn heal(&mut self) -> Result<Option<RecoveryStep>> {
        let Some(mut ailment) = self.examine()? else { return Ok(None) };
        let cause = ailment.error();
        self.void_mappings();
        self.is_ailing = true;
        let may_reset = self.may_reset;
        for &step in ailment.remedies().iter().filter(|&&step| step < BusReset || may_reset) {
            match self.take(step) {
                Err(error) if error.layer() == Layer::Usb || step == BridgeRestarted => {
                    return Err(error);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
                // Another card is in the slot, so the layout is of no more use.
                Err(error) if error.kind() == ErrorKind::Stale => {
                    self.adopt(None);
                    return Err(error);
                }
                Err(error) => tracing::info!("{step} failed: {}", error.message()),
                Ok(()) => {}
            }
            if step == BridgeRestarted {
                self.protocol.journal().record(step, &cause);
                return Err(Error::new(Layer::Bridge, ErrorKind::Disconnected, "it is restarting")
                    .context(cause.message())
                    .advise("open it again; if it is not back in 3 s, cycle its power"));
            }
            let Some(still) = self.examine()? else {
                self.protocol.journal().record(step, &cause);
                self.is_ailing = false;
                return Ok(Some(step));
            };
            ailment = still;
        }
        Err(ailment.error())
    }

    /// Works outwards from the chip, by reads alone.
    fn examine(&mut self) -> Result<Option<Ailment>> {
        let protocol = &mut *self.protocol;
        if !link::is_running(protocol)?
            && let Err(error) = link::probe(protocol)?.require_up()
        {
            return Ok(Some(Ailment::LinkDown(error)));
        }
        let root = &mut Root::new(protocol);
        let ConfigReply::Done(buses) = root.read(Address::new(0, 0, 0), BUS_NUMBERS)? else {
            return Ok(Some(Ailment::Wedged));
        };
        let [_, _, last_bus, _] = buses.to_le_bytes();
        if last_bus >= SLOT_BUS
            && root.read(Address::new(SLOT_BUS, 0, 0), 0)? == ConfigReply::Done(u32::MAX)
        {
            return Ok(Some(Ailment::AllOnes));
        }
        // What a driver has changed on purpose is not ours to put back.
        let layout = self.layout.as_ref().filter(|_| self.decoding.is_as_assigned());
        let is_intact = layout.map_or(Ok(true), |layout| pci::confirm(root, layout))?;
        Ok((!is_intact).then_some(Ailment::Reset))
    }

    fn take(&mut self, step: RecoveryStep) -> Result<()> {
        let protocol = &mut *self.protocol;
        let clock = protocol.port().clock().clone();
        match step {
            BridgeRestarted => return self.restart(),
            BusReset => {
                let Some(layout) = &self.layout else { return Ok(()) };
                return pci::reset_bus(&mut Root::new(protocol), layout, &POLICY);
            }
            SlotCycled => {
                link::switch_slot(protocol, false)?;
                clock.sleep(OFF_TIME);
                repeat(protocol, |it| it.write_xdata(Bank::Main, TLP_STATUS, &[TLP_FAILED]))?;
                link::switch_slot(protocol, true)?;
                link::wait(protocol, self.link_timeout)?;
            }
            _ => clock.sleep(SETTLE_TIME),
        }
        let Some(layout) = &self.layout else { return Ok(()) };
        pci::restore(&mut Root::new(protocol), layout, &POLICY)
    }
}
