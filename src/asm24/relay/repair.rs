//! Making good the SRAM's transfers after a USB error, before the program hears of it.

use std::collections::VecDeque;
use std::time::Duration;

use super::flights::{Flight, Flights, Purpose, State};
use crate::asm24::protocol::{Field, Protocol, RecoveryStep, Relayed, SramEngine, repeat};
use crate::asm24::wire::field_request::Arming;
use crate::asm24::wire::registers::Bank;
use crate::asm24::wire::sram_map::FRONT_PAGE;
use crate::usb::{Buffer, Completion, Fault, Operation, Pipe, Request, Setup};
use crate::{Error, ErrorKind, Layer, Result};

/// Resetting the engine would lose the end of an upload that has only just left the wire.
const LANDING_TIME: Duration = Duration::from_millis(5);
const MOST_DOWNLOAD_ATTEMPTS: u32 = 5;

/// An arming of the SRAM engine whose data the program has yet to start, or to finish.
pub(super) struct Armed {
    pub setup: Setup,
    pub arming: Arming,
    /// The bytes for which no transfer has been submitted.
    pub left: usize,
}

/// Afterwards no flight is spoilt, unless this fails.
pub(super) fn repair(
    driver: &mut dyn Relayed,
    flights: &mut Flights,
    armed: &VecDeque<Armed>,
) -> Result<()> {
    if flights.spoilt().next().is_none() {
        return Ok(());
    }
    flights.drain(driver.port(), Pipe::Control);
    if flights.engine_upset().is_some() {
        flights.recall(driver.port(), Pipe::BulkOut);
    }
    flights.drain(driver.port(), Pipe::BulkOut);
    if let Some((_, error)) = flights.spoilt().find(|(_, error)| !error.is_transient()) {
        return Err(error.clone());
    }
    if let Some(cause) = flights.engine_upset().cloned() {
        start_engine_afresh(driver, flights, armed, &cause)?;
    }
    for pipe in [Pipe::Control, Pipe::BulkOut] {
        flights.on(pipe).iter_mut().try_for_each(|flight| complete(driver, flight))?;
    }
    let is_alone = !flights.is_busy(Pipe::BulkIn);
    let mut downloads = flights.on(Pipe::BulkIn).iter_mut();
    downloads.try_for_each(|flight| resume_download(driver, flight, is_alone))
}

/// Sends the spoilt uploads again, which puts the same bytes in the same place, and then makes
/// the armings that the reset has undone.
fn start_engine_afresh(
    driver: &mut dyn Relayed,
    flights: &mut Flights,
    armed: &VecDeque<Armed>,
    cause: &Error,
) -> Result<()> {
    // More would have to be queued on a busy engine, and a part that has gone is not kept.
    if armed.len() > 1 || armed.iter().any(|it| it.left != it.arming.len) {
        return Err(cause.clone());
    }
    driver.port().clock().sleep(LANDING_TIME);
    let field = driver.field()?;
    field.reset_after(cause);
    for flight in flights.on(Pipe::BulkOut) {
        if let (Purpose::Upload { slot }, State::Spoilt(done, _)) = (&flight.purpose, &flight.state)
        {
            repeat(field, |field| field.upload(*slot, &done.buffer))?;
        }
    }
    armed
        .iter()
        .try_for_each(|it| repeat(field, |field| field.rearm(it.setup, it.arming.is_upload)))
}

/// Ends a spoilt arming or upload, which has been made again, or repeats a read of XDATA.
fn complete(driver: &mut dyn Relayed, flight: &mut Flight) -> Result<()> {
    let State::Spoilt(done, cause) = &mut flight.state else { return Ok(()) };
    if let Purpose::Look { bank, address } = flight.purpose {
        done.buffer.resize(flight.len);
        repeat(driver.field()?, |field| field.read_xdata(bank, address, &mut done.buffer))?;
        driver.journal().record(RecoveryStep::Repeated, cause);
    }
    flight.state = whole(std::mem::take(&mut done.buffer));
    Ok(())
}

/// Only the card can start a download again. What the engine still has is fetched, and what has
/// left it can be read again only from the SRAM's first page.
fn resume_download(driver: &mut dyn Relayed, flight: &mut Flight, is_alone: bool) -> Result<()> {
    let (Purpose::Download { head, attempts }, State::Spoilt(done, cause)) =
        (&mut flight.purpose, &mut flight.state)
    else {
        return Ok(());
    };
    // The card may still be computing, and how long that may take is for the program to say.
    let is_late = cause.kind() == ErrorKind::Timeout;
    let lost = || match is_late {
        true => cause.clone(),
        false => {
            cause.clone().context("downloading from the SRAM").with_kind(ErrorKind::Indeterminate)
        }
    };
    *attempts = if is_late { 1.max(*attempts) } else { *attempts + 1 };
    if !is_alone || *attempts == MOST_DOWNLOAD_ATTEMPTS {
        return Err(lost());
    }
    head.extend_from_slice(&done.buffer);
    let field = driver.field()?;
    if !is_late {
        repeat(field, |field| field.lend()?.perform(Operation::ClearHalt(Pipe::BulkIn)))?;
    }
    let has_more = is_late || field.is_engine_busy()?;
    let port = field.lend()?;
    if has_more && head.len() < flight.len && head.len() % port.speed().bulk_packet() == 0 {
        flight.request = Request::BulkIn { length: flight.len - head.len() };
        port.pass(flight.request, Buffer::default());
        let step = if is_late { RecoveryStep::Repeated } else { RecoveryStep::EndpointsCleared };
        driver.journal().record(step, cause);
        flight.state = State::Flying { deadline: None };
    } else if !has_more && flight.len <= FRONT_PAGE.len {
        let mut data = vec![0; flight.len];
        repeat(field, |field| field.read_xdata(Bank::Main, FRONT_PAGE.xdata, &mut data))?;
        driver.journal().record(RecoveryStep::Repeated, cause);
        head.clear();
        flight.state = whole(data.into());
    } else {
        return Err(lost());
    }
    Ok(())
}

/// Puts the start in front of a download that was resumed and has ended. With the right length
/// and an idle engine, no packet was lost or came twice.
pub(super) fn join_download(driver: &mut dyn Relayed, flight: &mut Flight) -> Result<()> {
    let (Purpose::Download { head, attempts: 1.. }, State::Ended(done)) =
        (&mut flight.purpose, &mut flight.state)
    else {
        return Ok(());
    };
    if done.status.is_err() {
        return Ok(());
    }
    head.extend_from_slice(&done.buffer);
    let outcome = match driver.field().and_then(Field::is_engine_busy) {
        Ok(true) => {
            let message = "part of a download from the SRAM came twice, after a USB error";
            Err(Error::new(Layer::Usb, ErrorKind::Indeterminate, message)
                .advise("if this keeps happening, try a shorter cable or another port"))
        }
        outcome => outcome.map(drop),
    };
    flight.state = match outcome {
        Ok(()) => whole(std::mem::take(head).into()),
        Err(_) => State::Ended(Completion::failed(Buffer::default(), Fault::Io)),
    };
    flight.purpose = Purpose::Unknown;
    outcome
}

fn whole(buffer: Buffer) -> State {
    State::Ended(Completion { transferred: buffer.len(), buffer, status: Ok(()) })
}
