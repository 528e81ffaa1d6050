//! A bridge that runs the field firmware, and what makes it ready for a request.

use std::time::Duration;

use super::clearing;
use super::endpoints::{Endpoints, Leftover};
use super::engine::{self, Engine};
use super::footprint::Footprint;
use super::pairing::Pairing;
use crate::Result;
use crate::asm24::options::Options;
use crate::asm24::protocol::journal::Journal;
use crate::asm24::protocol::repeat::Connection;
use crate::asm24::protocol::verdicts::{Shortcut, Verdicts};
use crate::asm24::wire::identity::Firmware;
use crate::usb::{Operation, Port};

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
        let may_pair = Firmware::of(port.info()) == Some(Firmware::Field)
            && options.gap.is_zero()
            && !options.field_requests;
        let mut field = Self::with(Endpoints::new(port, options.gap));
        field.pairing = match verdicts.get(Shortcut::Pairing) {
            None if may_pair => Pairing::Untried,
            Some(true) if may_pair => Pairing::after_remembered_trial(),
            _ => Pairing::Off,
        };
        field.journal().verdicts = verdicts;
        clearing::take_over(&mut field.endpoints, &mut field.engine)?;
        Ok(field)
    }

    /// Only XDATA reads and telemetry may be used: they are safe beside the owner's traffic.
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
        Ok(&mut self.endpoints)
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
