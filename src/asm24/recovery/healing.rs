//! Finding out why the card does not answer, and bringing it back.
//!
//! `examine` names the [`Ailment`] by reads alone. Its cures are then tried, mildest first, with
//! another examination after each. Those that reset the card need `Options::may_reset`.

use std::time::Duration;

use super::slot::{POLICY, Slot};
use crate::asm24::link::config::Root;
use crate::asm24::link::{self, SETTLE_TIME};
use crate::asm24::protocol::RecoveryStep::{
    self, BridgeRestarted, BusReset, LayoutRestored, SlotCycled, Woken,
};
use crate::asm24::protocol::{Protocol, repeat};
use crate::asm24::wire::registers::{Bank, TLP_FAILED, TLP_STATUS};
use crate::pci::power::wake_functions;
use crate::pci::{self, Address, ConfigBus, ConfigReply, Verdict};
use crate::remedy::Remedy;
use crate::{Error, ErrorKind, Layer, Result};

const BUS_NUMBERS: u16 = 0x18;
/// The card is below the chip's two ports.
const SLOT_BUS: u8 = 2;
const OFF_TIME: Duration = Duration::from_millis(500);
const SELF_RESET_TIME: Duration = Duration::from_millis(500);

enum Ailment {
    LinkDown(Error),
    /// The TLP engine gets no answer even from the chip's own port.
    Wedged,
    AllOnes,
    /// The card answers, but has lost its configuration.
    Reset,
    Asleep(Vec<Address>),
}

impl Ailment {
    fn cures(&self) -> &'static [RecoveryStep] {
        match self {
            Self::LinkDown(_) => &[SlotCycled],
            Self::Wedged => &[SlotCycled, BridgeRestarted],
            Self::AllOnes => &[BusReset, SlotCycled],
            Self::Reset => &[LayoutRestored, SlotCycled],
            Self::Asleep(_) => &[Woken, LayoutRestored, SlotCycled],
        }
    }

    fn error(&self) -> Error {
        let (layer, kind, problem) = match self {
            Self::LinkDown(error) => return error.clone(),
            Self::Asleep(asleep) => {
                let message = format!("{} is asleep, in D3hot", asleep[0]);
                return Error::new(Layer::Pcie, ErrorKind::Device, message)
                    .advise("run `usbpci up`");
            }
            Self::Wedged => (Layer::Bridge, ErrorKind::Device, "the TLP engine has stopped"),
            Self::AllOnes => (Layer::Pcie, ErrorKind::Device, "the card reads all ones"),
            Self::Reset => (Layer::Pcie, ErrorKind::Stale, "the card has lost its configuration"),
        };
        Error::new(layer, kind, problem).advise(format!(
            "{}, which resets the card; if that fails, remove all power from the dock",
            Remedy::AllowReset
        ))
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
    pub fn investigate(&mut self, error: Error) -> Error {
        match self.heal_after(&error) {
            Ok(None) => error,
            Ok(Some(step)) => {
                let message = match self.protocol.journal().recoveries.cause_of(step) {
                    Some(cause) if step == Woken => {
                        format!("{}, and has been woken", cause.message())
                    }
                    _ => format!("the card has been reset, and is back ({step})"),
                };
                Error::new(Layer::Pcie, ErrorKind::Stale, message)
                    .context(error.message())
                    .advise("map its BARs again, and set it up anew")
            }
            Err(worse) => worse,
        }
    }

    /// An AMD GPU that its driver resets (a mode-1 reset) does not answer for a while, and should
    /// get no requests meanwhile. Waits if such a reset may be under way, and returns whether it
    /// did.
    pub fn wait_out_self_reset(&mut self) -> bool {
        let may_be_resetting = std::mem::take(&mut self.decoding.may_be_resetting);
        if may_be_resetting {
            tracing::info!("leaving the GPU alone, since it may be resetting itself");
            self.protocol.port().clock().sleep(SELF_RESET_TIME);
        }
        may_be_resetting
    }

    /// Returns the step that brought the card back, or `None` if it was not the cause of `error`.
    pub fn heal_after(&mut self, error: &Error) -> Result<Option<RecoveryStep>> {
        if !points_at_card(error) {
            return Ok(None);
        }
        self.wait_out_self_reset();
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
        for &step in ailment.cures().iter().filter(|step| may_reset || !step.resets_card()) {
            match self.take(step, &ailment) {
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
                // Waking is recorded function by function.
                if step != Woken {
                    self.protocol.journal().record(step, &cause);
                }
                self.is_ailing = false;
                return Ok(Some(step));
            };
            ailment = still;
        }
        Err(ailment.error())
    }

    /// Checks the link, the chip's own port, the card and its configuration, in that order.
    fn examine(&mut self) -> Result<Option<Ailment>> {
        let protocol = &mut *self.protocol;
        if !link::is_running(protocol)?
            && let link = link::probe(protocol)?
            && let Err(error) = link::require_up(protocol, link)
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
        Ok(match layout.map_or(Ok(Verdict::Intact), |layout| pci::confirm(root, layout))? {
            Verdict::Intact => None,
            Verdict::Asleep(asleep) => Some(Ailment::Asleep(asleep)),
            Verdict::Changed => Some(Ailment::Reset),
        })
    }

    fn take(&mut self, step: RecoveryStep, ailment: &Ailment) -> Result<()> {
        let protocol = &mut *self.protocol;
        let clock = protocol.port().clock().clone();
        match step {
            BridgeRestarted => return self.restart(),
            Woken => {
                let (Some(layout), Ailment::Asleep(asleep)) = (&self.layout, ailment) else {
                    return Ok(());
                };
                return wake_functions(&mut Root::new(protocol), layout, asleep, &POLICY);
            }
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
