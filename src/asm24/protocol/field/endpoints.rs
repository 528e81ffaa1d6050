//! Blocking transfers to the field firmware, and the record of what a failed one has left behind.

use std::collections::VecDeque;
use std::time::Duration;

use crate::asm24::protocol::journal::{Journal, RecoveryStep};
use crate::asm24::protocol::repeat::Connection;
use crate::asm24::wire::field_request::{
    VENDOR_IN, VENDOR_OUT, longest_xdata_read, xdata_request, xdata_writes,
};
use crate::asm24::wire::registers::Bank;
use crate::usb::{Operation, Pipe, Port, Setup};
use crate::{Error, ErrorKind, Layer, Result};

const READ_XDATA: u8 = 0xe4;
pub(super) const POWER: u8 = 0xf3;

pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);
/// Switching on blocks the firmware for up to 2.1 s.
const POWER_TIMEOUT: Duration = Duration::from_secs(10);
/// For the read that checks whether the firmware lives. Added to the `REQUEST_TIMEOUT` that has
/// already passed, it outlasts the firmware's longest request.
const PROBE_TIMEOUT: Duration = Duration::from_millis(300);
const PROBES: usize = 3;

/// What a transfer that did not finish may have left behind, mildest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Leftover {
    /// Part of a TLP stream that wrote.
    WriteStream,
    /// Part of any TLP stream. The SRAM engine had no part in it.
    Stream,
    /// An armed endpoint or SRAM engine.
    Anything,
}

/// The bridge's endpoints. Get them from `Field::ready`, which first waits for the SRAM engine and
/// clears leftovers. The methods here do neither.
pub(crate) struct Endpoints {
    pub port: Port,
    journal: Journal,
    gap: Duration,
    /// The time before which the firmware may still be busy with the last request.
    quiet_until: Duration,
    leftover: Option<Leftover>,
    /// The failure behind the leftover, for the journal.
    cause: Option<Error>,
}

impl Connection for Endpoints {
    fn port(&mut self) -> &mut Port {
        &mut self.port
    }

    fn journal(&mut self) -> &mut Journal {
        &mut self.journal
    }
}

impl Endpoints {
    pub(super) fn new(port: Port, gap: Duration) -> Self {
        let journal = Journal::default();
        Self { port, journal, gap, quiet_until: Duration::ZERO, leftover: None, cause: None }
    }

    /// Has the endpoints cleared before their next use.
    pub fn note_leftover(&mut self, leftover: Leftover, cause: Option<&Error>) {
        self.leftover = self.leftover.max(Some(leftover));
        self.cause = cause.cloned().or(self.cause.take());
    }

    /// Hands what is left over to the caller, who clears it.
    pub(super) fn take_leftover(&mut self) -> Option<Leftover> {
        self.leftover.take()
    }

    /// Whether the leftover comes from a failure, and not from a cancelled arming.
    pub(super) fn has_cause(&self) -> bool {
        self.cause.is_some()
    }

    pub(super) fn record_clearing(&mut self, step: RecoveryStep) {
        if let Some(cause) = self.cause.take() {
            self.journal.record(step, &cause);
        }
    }

    pub fn abandon_transfers(&mut self) {
        for pipe in [Pipe::Control, Pipe::BulkOut, Pipe::BulkIn] {
            self.port.abandon(pipe);
        }
    }

    pub(super) fn start_gap(&mut self) {
        self.quiet_until = self.port.clock().now().saturating_add(self.gap);
    }

    pub(super) fn wait_out_gap(&self) {
        let clock = self.port.clock();
        clock.sleep(self.quiet_until.saturating_sub(clock.now()));
    }

    pub fn command(&mut self, request: u8, value: u16, index: u16, data: &[u8]) -> Result<()> {
        let length = data.len() as u16;
        let setup = Setup { request_type: VENDOR_OUT, request, value, index, length };
        let timeout = if request == POWER { POWER_TIMEOUT } else { REQUEST_TIMEOUT };
        self.port.control_out(setup, data, timeout).map_err(|error| self.explain_silence(error))
    }

    pub(super) fn query(
        &mut self,
        request: u8,
        value: u16,
        index: u16,
        data: &mut [u8],
    ) -> Result<()> {
        let length = data.len() as u16;
        let setup = Setup { request_type: VENDOR_IN, request, value, index, length };
        let received = self.port.control_in(setup, data, REQUEST_TIMEOUT);
        let received = received.map_err(|error| self.explain_silence(error))?;
        self.port.require_whole(received, data.len())
    }

    /// Makes `requests`, which send no data, in one round trip, and returns their answers end to
    /// end. After an error, those are left that are not known to have succeeded.
    pub fn request_together(&mut self, requests: &mut VecDeque<Setup>) -> Result<Vec<u8>> {
        let mut answers = Vec::new();
        for &setup in &*requests {
            self.port.start_control(setup, &[], REQUEST_TIMEOUT)?;
        }
        while let Some(setup) = requests.front() {
            let start = answers.len();
            answers.resize(start + usize::from(setup.length), 0);
            if let Err(error) = self.port.finish_into(Pipe::Control, &mut answers[start..]) {
                self.port.abandon(Pipe::Control);
                return Err(self.explain_silence(error));
            }
            requests.pop_front();
        }
        Ok(answers)
    }

    pub(super) fn receive(&mut self, data: &mut [u8], timeout: Duration) -> Result<()> {
        let received = self.port.bulk_in(data, timeout);
        let received = received.map_err(|error| self.explain_silence(error))?;
        self.port.require_whole(received, data.len())
    }

    pub(super) fn read_xdata(&mut self, bank: Bank, address: u16, data: &mut [u8]) -> Result<()> {
        let limit = longest_xdata_read(self.port.speed());
        for (index, piece) in data.chunks_mut(limit).enumerate() {
            let at = address + (index * limit) as u16;
            self.query(READ_XDATA, at, (bank as u16) << 8, piece)
                .map_err(|error| error.context(format_args!("reading XDATA {at:#06x}")))?;
        }
        Ok(())
    }

    pub(super) fn write_xdata(&mut self, bank: Bank, address: u16, data: &[u8]) -> Result<()> {
        for setup in xdata_writes(bank, address, data) {
            self.command(setup.request, setup.value, setup.index, &[]).map_err(|error| {
                error.context(format_args!("writing XDATA {:#06x}", setup.value))
            })?;
        }
        Ok(())
    }

    pub(super) fn standard(&mut self, operation: Operation) -> Result<()> {
        self.port.perform(operation).map_err(|error| self.explain_silence(error))
    }

    /// After a timeout, tells a lost transfer from a firmware or host controller that is dead.
    pub(super) fn explain_silence(&mut self, error: Error) -> Error {
        if error.kind() != ErrorKind::Timeout || !error.is_transient() {
            return error;
        }
        self.port.abandon(Pipe::Control);
        for _ in 0..PROBES {
            self.port.clock().sleep(self.gap);
            match self.port.control_in(xdata_request(0, 1), &mut [0], PROBE_TIMEOUT) {
                Ok(_) => return error,
                Err(worse) if !worse.is_transient() => return worse.context(error.message()),
                Err(other) if other.kind() != ErrorKind::Timeout => return error,
                Err(_) => {}
            }
        }
        let message = "the firmware has hung, as it does when the TLP engine stops during a read";
        Error::new(Layer::Bridge, ErrorKind::Timeout, message).context(error.message()).advise(
            "no request can free it: remove all power from the dock, its own supply included",
        )
    }
}
