//! Choosing for each request whether the driver carries it out or the bridge gets it as it came.

use std::collections::VecDeque;

use super::accesses::Accesses;
use super::flights::{Flights, PIPES, Purpose};
use super::repair::{Armed, join_download, repair};
use crate::asm24::link::xdata::is_safe_to_read_again;
use crate::asm24::protocol::{REQUEST_TIMEOUT, Relayed, repeat};
use crate::asm24::wire::field_request::{
    Arming, FieldRequest, Stream, completion_record, tlp_payload,
};
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::sram_map::is_in_window;
use crate::usb::{Buffer, Completion, Operation, Pipe, Request, Setup};
use crate::{Error, ErrorKind, Layer, Result};

/// Programs arm one transfer ahead at most, so older armings are taken for abandoned.
const MOST_ARMINGS: usize = 32;

/// What has become of a request.
enum Route {
    /// It has been carried out, and the buffer holds the answer.
    Done,
    Pass(Purpose),
}

pub(super) struct Translator {
    pub driver: Box<dyn Relayed>,
    accesses: Accesses,
    /// What is left of the program's stream, of which the bridge knows nothing, and its request.
    stream: Option<(Stream, Setup)>,
    /// What is left of a stream that the bridge has been given.
    passed_stream: Option<Stream>,
    /// The answer to the program's last TLP.
    completion: Option<[u8; 8]>,
    armed: VecDeque<Armed>,
    /// Whether the engine has work that `armed` does not describe.
    is_engine_unknown: bool,
    safe_uploads: bool,
}

impl Translator {
    pub fn new(driver: Box<dyn Relayed>, safe_uploads: bool) -> Self {
        Self {
            driver,
            accesses: Accesses::default(),
            stream: None,
            passed_stream: None,
            completion: None,
            armed: VecDeque::new(),
            is_engine_unknown: false,
            safe_uploads,
        }
    }

    pub fn is_holding(&self) -> bool {
        self.accesses.is_holding()
    }

    pub fn send(&mut self) -> Result<()> {
        self.accesses.send(&mut *self.driver)
    }

    pub fn confirm(&mut self) -> Result<()> {
        self.accesses.confirm(&mut *self.driver)
    }

    /// After an error, the request has been added to no queue.
    pub fn submit(
        &mut self,
        flights: &mut Flights,
        request: Request,
        mut buffer: Buffer,
    ) -> Result<()> {
        let route = match request {
            Request::Control { setup, .. } => self.control(flights, setup, &mut buffer)?,
            Request::BulkOut => self.bulk(flights, true, buffer.len(), &mut buffer)?,
            Request::BulkIn { length } => self.bulk(flights, false, length, &mut buffer)?,
        };
        match route {
            Route::Done => {
                let done = Completion { transferred: buffer.len(), buffer, status: Ok(()) };
                flights.add_ended(request, done);
            }
            Route::Pass(purpose) => flights.pass(self.driver.port(), request, buffer, purpose),
        }
        Ok(())
    }

    /// Deals with the transfers that have just ended.
    pub fn review(&mut self, flights: &mut Flights) -> Result<()> {
        let driver = &mut *self.driver;
        let outcome = repair(driver, flights, &self.armed).and_then(|()| {
            flights.on(Pipe::BulkIn).iter_mut().try_for_each(|it| join_download(driver, it))
        });
        let is_downloading =
            self.armed.iter().any(|armed| !armed.arming.is_upload) || flights.is_busy(Pipe::BulkIn);
        if outcome.is_ok() && !is_downloading {
            driver.after_download();
        }
        outcome
    }

    pub fn perform(&mut self, flights: &mut Flights, operation: Operation) -> Result<()> {
        self.hand_stream_over(flights)?;
        self.passed_stream = None;
        self.step_aside()?;
        PIPES.into_iter().for_each(|pipe| flights.recall(self.driver.port(), pipe));
        flights.give_up();
        flights.loss = None;
        repeat(self.driver.field()?, |field| field.lend()?.perform(operation))?;
        if matches!(operation, Operation::Configure | Operation::Reset) {
            (self.armed, self.is_engine_unknown) = (VecDeque::new(), false);
            self.driver.after_download();
        }
        Ok(())
    }

    fn control(&mut self, flights: &mut Flights, setup: Setup, data: &mut Buffer) -> Result<Route> {
        let request = FieldRequest::decode(setup, data);
        if let (Some(FieldRequest::Completion), Some(record)) = (request, self.completion) {
            *data = record[..].into();
            return Ok(Route::Done);
        }
        // Compiled tinygrad arms a download between a write's request and its data.
        let spares_writes = matches!(
            request,
            Some(
                FieldRequest::ReadXdata { .. } | FieldRequest::Arm(Arming { is_upload: false, .. })
            )
        );
        if !(spares_writes && self.stream.is_some_and(|(stream, _)| stream.is_write)) {
            self.hand_stream_over(flights)?;
        }
        if request.is_some_and(FieldRequest::ends_stream) {
            self.passed_stream = None;
        }
        if !setup.is_in() {
            self.completion = None;
        }
        let limit = if self.driver.port().speed().is_super() { 255 } else { 64 };
        match request {
            Some(FieldRequest::Stream(stream)) if self.take_over(flights)? => {
                self.stream = Some((stream, setup));
            }
            Some(FieldRequest::Memory(tlp)) if self.take_over(flights)? => {
                let (accesses, driver) = (&mut self.accesses, &mut *self.driver);
                match (tlp.format_type.has_data(), tlp.byte_enables) {
                    (true, 0x0f) => accesses.write(driver, tlp.address, &tlp.data.to_le_bytes())?,
                    (true, _) => accesses.post(driver, tlp)?,
                    (false, _) => {
                        let reply = accesses.read_tlp(driver, tlp)?;
                        self.completion = Some(completion_record(tlp, false, reply));
                    }
                }
            }
            Some(FieldRequest::Config { tlp, function, offset }) if self.take_over(flights)? => {
                let reply = self.accesses.configure(&mut *self.driver, tlp, (function, offset))?;
                self.completion = Some(completion_record(tlp, true, reply));
            }
            Some(FieldRequest::ReadXdata { bank, address, len })
                if len <= limit && is_safe_to_read_again(bank, address, len) =>
            {
                // A pipelined upload reads its fence beside the transfers in flight.
                if !flights.is_quiet() {
                    return self.pass(Purpose::Look { bank, address });
                }
                self.accesses.before_answer(&mut *self.driver)?;
                data.resize(len);
                repeat(&mut *self.driver, |driver| driver.read_xdata(bank, address, data))?;
                if is_in_window(address) {
                    self.accesses.note_fence_read(&mut *self.driver)?;
                }
            }
            Some(FieldRequest::WriteXdata { bank: Bank::Main, address, byte })
                if is_in_window(address) && self.take_over(flights)? =>
            {
                self.accesses.before_answer(&mut *self.driver)?;
                repeat(&mut *self.driver, |it| it.write_xdata(Bank::Main, address, &[byte]))?;
            }
            Some(FieldRequest::Arm(arming)) => return self.arm(flights, setup, arming),
            _ => {
                match request {
                    Some(FieldRequest::Stream(stream)) => self.passed_stream = Some(stream),
                    Some(FieldRequest::OtherArming) => self.is_engine_unknown = true,
                    _ => {}
                }
                return self.pass(Purpose::Unknown);
            }
        }
        Ok(Route::Done)
    }

    fn arm(&mut self, flights: &mut Flights, setup: Setup, arming: Arming) -> Result<Route> {
        let Arming { is_upload, len, .. } = arming;
        self.is_engine_unknown |= self.armed.len() == MOST_ARMINGS;
        if self.is_engine_unknown {
            return self.pass(Purpose::Unknown);
        }
        let is_only = self.armed.is_empty() && !flights.is_busy(Pipe::BulkIn);
        let mut listed = None;
        if is_only && (!is_upload || self.safe_uploads) && self.take_over(flights)? {
            self.accesses.end_run(&mut *self.driver)?;
            match is_upload {
                true => self.driver.field()?.await_idle_engine()?,
                false => listed = self.driver.arm_download_in_order(len).transpose()?,
            }
        }
        let route = if listed.is_some() {
            Route::Done
        } else {
            self.step_aside()?;
            self.driver.field()?.note_arming(is_upload);
            Route::Pass(Purpose::Arming)
        };
        self.armed.push_back(Armed { setup, arming, left: len });
        Ok(route)
    }

    fn bulk(
        &mut self,
        flights: &mut Flights,
        is_out: bool,
        len: usize,
        data: &mut Buffer,
    ) -> Result<Route> {
        if len == 0 {
            return Err(Error::invalid(Layer::Usb, "a bulk transfer must not be empty"));
        }
        let share = self.stream_share(is_out, len);
        if let Some(((Stream { address, len, .. }, setup), moved)) = self.stream.zip(share)
            && self.take_over(flights)?
        {
            let (address_after, left) = (address + moved as u64, len - moved as u64);
            let rest = Stream { is_write: is_out, address: address_after, len: left };
            self.stream = (left > 0).then_some((rest, setup));
            if is_out {
                self.accesses.write(&mut *self.driver, address, data)?;
            } else {
                data.resize(moved);
                self.accesses.read(&mut *self.driver, address, data)?;
            }
            return Ok(Route::Done);
        }
        self.hand_stream_over(flights)?;
        if let Some(stream) = self.passed_stream.as_mut().filter(|it| it.is_write == is_out) {
            stream.len = stream.len.saturating_sub(len as u64);
            self.passed_stream.take_if(|stream| stream.len == 0);
            return self.pass(Purpose::Unknown);
        }
        let Some(armed) = self.armed.front().filter(|it| it.arming.is_upload == is_out) else {
            return self.pass(Purpose::Unknown);
        };
        let (Arming { slot, len: armed_len, .. }, left) = (armed.arming, armed.left);
        let route = match (left == armed_len && len == left, is_out) {
            (false, _) => self.pass(Purpose::Unknown)?,
            (true, true) => self.pass(Purpose::Upload { slot })?,
            (true, false) => {
                if self.take_over(flights)? {
                    self.send()?;
                    self.driver.before_download()?;
                }
                Route::Pass(Purpose::Download { head: Vec::new(), attempts: 0 })
            }
        };
        self.is_engine_unknown |= is_out && len > left;
        self.armed[0].left = left.saturating_sub(len);
        self.armed.retain(|armed| armed.left > 0);
        Ok(route)
    }

    /// How many bytes a bulk transfer of `len` takes from the stream, if it fits that stream.
    fn stream_share(&mut self, is_out: bool, len: usize) -> Option<usize> {
        let (stream, _) = self.stream.filter(|(stream, _)| stream.is_write == is_out)?;
        let packet = self.driver.port().speed().bulk_packet();
        let moved = usize::try_from(stream.len).map_or(len, |left| left.min(len));
        let fits = match is_out {
            true => moved == len && len.is_multiple_of(4),
            // Otherwise the transfer would cut a packet, or wait for one more.
            false if moved == len => stream.len == len as u64 || len.is_multiple_of(packet),
            false => !moved.is_multiple_of(packet),
        };
        fits.then_some(moved)
    }

    /// Starts the rest of the program's stream on the bridge, since something else comes first.
    fn hand_stream_over(&mut self, flights: &mut Flights) -> Result<()> {
        let Some((stream, setup)) = self.stream.take() else { return Ok(()) };
        let Stream { address, len, .. } = *self.passed_stream.insert(stream);
        flights.drain(self.driver.port(), Pipe::Control);
        self.review(flights)?;
        self.step_aside()?;
        let payload = tlp_payload(address, (len / 4) as u32);
        let outcome = self.driver.port().control_out(setup, &payload, REQUEST_TIMEOUT);
        outcome.map_err(|error| error.with_kind(ErrorKind::Indeterminate))
    }

    /// Whether the driver may have the endpoints. If so, the transfers in its way have ended.
    fn take_over(&mut self, flights: &mut Flights) -> Result<bool> {
        let awaits_upload = self.armed.iter().any(|armed| armed.arming.is_upload);
        let is_in_use = self.passed_stream.is_some() || flights.has_unknown_bulk();
        if awaits_upload || self.is_engine_unknown || is_in_use {
            return Ok(false);
        }
        let in_the_way = [Pipe::Control, Pipe::BulkOut];
        if in_the_way.iter().any(|&pipe| flights.is_busy(pipe)) {
            in_the_way.into_iter().for_each(|pipe| flights.drain(self.driver.port(), pipe));
            self.review(flights)?;
        }
        Ok(true)
    }

    /// Has everything before the next request done, and the endpoints as the program expects.
    fn step_aside(&mut self) -> Result<()> {
        self.accesses.before_answer(&mut *self.driver)?;
        self.driver.field()?.lend().map(drop)
    }

    fn pass(&mut self, purpose: Purpose) -> Result<Route> {
        self.step_aside().map(|()| Route::Pass(purpose))
    }
}
