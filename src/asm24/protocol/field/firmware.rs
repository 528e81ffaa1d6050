//! A bridge that runs the field firmware, and what makes it ready for a request.

use std::collections::VecDeque;
use std::time::Duration;

use super::clearing;
use super::endpoints::{Endpoints, Leftover};
use super::engine::{self, Engine};
use super::footprint::Footprint;
use super::pairing::Pairing;
use crate::Result;
use crate::asm24::options::Options;
use crate::asm24::protocol::journal::Journal;
use crate::asm24::protocol::repeat::{Connection, mark_indeterminate, repeat_within};
use crate::asm24::protocol::verdicts::{Shortcut, Verdicts};
use crate::asm24::wire::identity::Firmware;
use crate::usb::{Operation, Port, Setup};

/// The firmware has one TLP engine and no tags, so every exchange is finished before the next.
pub(crate) struct Field {
    pub(in crate::asm24::protocol) endpoints: Endpoints,
    pub(in crate::asm24::protocol) engine: Engine,
    /// What the last access has left in the TLP engine's registers, where that is known.
    pub(super) footprint: Option<Footprint>,
    /// The last dword that the TLP engine has written or read, where that is known.
    pub(super) data_register: Option<u32>,
    pub(super) pairing: Pairing,
    pub(in crate::asm24::protocol) unchecked_zeros: UncheckedZeros,
    /// Set once this firmware has failed to say how the last read of a stream ended.
    pub(super) forgets_stream_status: bool,
    /// Whether a relayed program's XDATA writes may be held back, to share a round trip.
    pub(in crate::asm24::protocol) may_hold_xdata: bool,
    /// Those writes. They go before any other request.
    pub(in crate::asm24::protocol) held_xdata: VecDeque<Setup>,
}

/// Reads of zeros from plain memory that were not checked for an answer from the card.
#[derive(Default)]
pub(crate) struct UncheckedZeros {
    /// How many there may be in a row. It is 0 except for a relayed program, which would check none
    /// if it ran alone.
    pub allowed: u32,
    /// How many more there may be. Only a read that the card is known to have answered refills it.
    pub credit: u32,
}

impl Field {
    pub fn claim(mut port: Port, options: &Options) -> Result<Self> {
        port.perform(Operation::Claim)?;
        let verdicts = Verdicts::load(options.layout_cache.as_deref(), port.info());
        // The usbpci firmware has command lists instead.
        let saves_round_trips = Firmware::of(port.info()) == Some(Firmware::Field)
            && options.gap.is_zero()
            && !options.field_requests;
        let mut field = Self::with(Endpoints::new(port, options.gap));
        field.pairing = match verdicts.get(Shortcut::Pairing) {
            None if saves_round_trips => Pairing::Untried,
            Some(true) if saves_round_trips => Pairing::after_remembered_trial(),
            _ => Pairing::Off,
        };
        field.may_hold_xdata = saves_round_trips;
        field.journal().verdicts = verdicts;
        clearing::take_over(&mut field.endpoints, &mut field.engine)?;
        Ok(field)
    }

    /// Only XDATA reads and telemetry may be used, which leave the owner's streams and TLPs alone.
    pub fn observe(port: Port) -> Self {
        Self::with(Endpoints::new(port, Duration::ZERO))
    }

    fn with(endpoints: Endpoints) -> Self {
        Self {
            endpoints,
            engine: Engine::default(),
            footprint: None,
            data_register: None,
            pairing: Pairing::Off,
            unchecked_zeros: UncheckedZeros::default(),
            forgets_stream_status: false,
            may_hold_xdata: false,
            held_xdata: VecDeque::new(),
        }
    }

    /// Notes that the TLP engine's registers may have changed.
    pub fn forget_tlps(&mut self) {
        (self.footprint, self.data_register) = (None, None);
    }

    /// The endpoints, once the firmware is ready for another transfer.
    pub fn ready(&mut self) -> Result<&mut Endpoints> {
        self.engine.finish_streaming(&mut self.endpoints)?;
        self.endpoints.wait_out_gap();
        clearing::clear_leftover(&mut self.endpoints, &mut self.engine)?;
        self.send_held_xdata()?;
        Ok(&mut self.endpoints)
    }

    pub fn is_holding_xdata(&self) -> bool {
        !self.held_xdata.is_empty()
    }

    pub fn send_held_xdata(&mut self) -> Result<()> {
        if !self.is_holding_xdata() {
            return Ok(());
        }
        let mut held = std::mem::take(&mut self.held_xdata);
        let outcome = repeat_within(&mut self.endpoints, |it| it.request_together(&mut held));
        // The writes are gone after this, so the caller must not take the error for one to retry.
        outcome.map(drop).map_err(mark_indeterminate)
    }

    pub fn is_engine_busy(&mut self) -> Result<bool> {
        engine::is_busy(self.ready()?)
    }

    /// Runs a step that, if it fails, may leave `leftover` on the endpoints.
    pub fn risking<T>(
        &mut self,
        leftover: Leftover,
        step: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        step(self).inspect_err(|error| self.endpoints.note_leftover(leftover, Some(error)))
    }
}

impl Connection for Field {
    fn port(&mut self) -> &mut Port {
        self.endpoints.port()
    }

    fn journal(&mut self) -> &mut Journal {
        self.endpoints.journal()
    }
}
