//! Switching the slot, bringing the card up and resetting it, each behind the earlier writes.

use super::traffic::Traffic;
use crate::asm24::link::config::Root;
use crate::asm24::link::{self, Link};
use crate::asm24::protocol::Shortcut;
use crate::asm24::recovery::{POLICY, not_up};
use crate::device::Reset;
use crate::pci::{self, Address, Layout};
use crate::{ErrorKind, Result};

impl Traffic {
    /// Switching on resets the card, so a link that is running is left alone.
    pub fn power_on(&mut self) -> Result<Link> {
        if link::is_running(self.protocol()?)? {
            return link::probe(&mut *self.slot.protocol);
        }
        self.switch_on()
    }

    fn switch_on(&mut self) -> Result<Link> {
        self.before_reset();
        if !self.slot.link_timeout.is_zero() {
            tracing::info!("switching the slot on");
            link::switch_slot(&mut *self.slot.protocol, true)?;
        }
        link::wait(&mut *self.slot.protocol, self.slot.link_timeout)
    }

    pub fn power_off(&mut self) -> Result<()> {
        self.before_reset();
        link::switch_slot(&mut *self.slot.protocol, false)
    }

    pub fn restart(&mut self) -> Result<()> {
        self.flush_if_possible();
        self.slot.restart()
    }

    /// Gets ready for the card to lose its configuration.
    fn before_reset(&mut self) {
        self.flush_if_possible();
        self.slot.adopt(None);
    }

    /// Keeps a running card as it is, unless `afresh`.
    pub fn up(&mut self, afresh: bool) -> Result<Layout> {
        if !link::is_running(self.protocol()?)? {
            self.switch_on()?;
        }
        let layout = match self.set_up(afresh) {
            Err(error) if self.slot.heal_after(&error)?.is_some() => self.set_up(afresh),
            outcome => outcome,
        }?;
        if self.slot.has_endpoint() {
            self.slot.protocol.supports(Shortcut::Pairing)?;
        }
        Ok(layout)
    }

    fn set_up(&mut self, afresh: bool) -> Result<Layout> {
        if let Some(speed) = self.slot.max_link_speed {
            pci::limit_slot_speed(&mut Root::new(&mut *self.slot.protocol), speed)?;
        }
        if !afresh && let Some(layout) = self.slot.awake_layout()? {
            return Ok(layout);
        }
        tracing::info!("numbering the buses and placing the BARs");
        self.slot.adopt(None);
        let policy = pci::Policy { grow_bars: self.slot.grow_bars, ..POLICY };
        let layout = pci::bring_up(&mut Root::new(&mut *self.slot.protocol), &policy)?;
        self.slot.adopt(Some(layout.clone()));
        Ok(layout)
    }

    pub fn reset(&mut self, function: Address, kind: Reset) -> Result<()> {
        self.flush_if_possible();
        let layout = self.slot.layout.clone().ok_or_else(not_up)?;
        let outcome = self.slot.ask_card(|protocol| match kind {
            Reset::Function => {
                pci::reset_function(&mut Root::new(protocol), &layout, function, &POLICY)
            }
            Reset::Bus => pci::reset_bus(&mut Root::new(protocol), &layout, &POLICY),
        });
        // A reset wakes a function that slept.
        self.slot.decoding.in_doubt |= !self.slot.decoding.asleep.is_empty();
        self.forget_layout_after(&outcome);
        outcome
    }

    pub fn resize_bar(&mut self, function: Address, index: u8, size: u64) -> Result<()> {
        self.flush()?;
        self.slot.require_well()?;
        let old = self.slot.layout.clone().ok_or_else(not_up)?;
        let outcome = self.slot.ask_card(|protocol| {
            pci::resize_bar(&mut Root::new(protocol), &old, function, index, size, &POLICY)
        });
        self.forget_layout_after(&outcome);
        let new = outcome?;
        if new != old {
            self.slot.adopt(Some(new));
        }
        Ok(())
    }

    /// A change that failed half-way leaves the BARs unknown; one that was refused leaves them be.
    fn forget_layout_after<T>(&mut self, outcome: &Result<T>) {
        use ErrorKind::{InvalidInput, OutOfMemory, Unsupported};
        if outcome
            .as_ref()
            .is_err_and(|e| !matches!(e.kind(), InvalidInput | OutOfMemory | Unsupported))
        {
            self.slot.adopt(None);
        }
    }

    /// For resets, which must go ahead even when the card takes no more writes.
    fn flush_if_possible(&mut self) {
        if let Err(error) = self.flush() {
            tracing::warn!("writes from before the reset may be lost: {error}");
        }
    }
}
