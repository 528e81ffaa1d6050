//! Serves one connection, and keeps serving it when a back end stalls.
//!
//! A worker thread reads each request and calls the back end itself, since a hand-over between
//! threads would cost more than a register read. For the length of that call it leaves the
//! connection on a desk. If the call is overdue, the watchdog takes the connection from there,
//! reports the time-out and gives it to a new worker.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::budget::Share;
use super::session::Session;
use super::shared::{Shared, spawn};
use super::wire::{Answer, Wire};
use crate::remote::frame::{CHAINED, Command, DIALECTS, GREETING, Request};
use crate::remote::stream::{Deadline, Stream};
use crate::sync::lock;
use crate::{Error, ErrorKind, Layer, Result};

const LONGEST_WATCH_PAUSE: Duration = Duration::from_millis(250);

struct Desk {
    call: Mutex<Option<(Wire, Request)>>,
    progress: Deadline,
}

struct Call {
    request: Request,
    payload: Vec<u8>,
    _share: Option<Share>,
}

/// A connection that is over, and why, unless the client simply left.
type Ending = (Wire, Result<()>);

enum Shift {
    Ended(Ending),
    Overdue(Wire, Request),
}

pub(super) fn attend(shared: Arc<Shared>, id: u64, stream: Stream) {
    let wire = Wire::new(stream.clone(), shared.options.timeout);
    let session = Arc::new(Session::new(shared, stream));
    match supervise(&session, wire) {
        Ok((mut wire, outcome)) => {
            if let Err(error) = outcome {
                tracing::warn!("closing the connection of client {id}: {error}");
                wire.hang_up(&error);
            }
            // Our client waits for the close, so its successor never meets this clean-up.
            session.release();
            wire.close();
        }
        Err(error) => {
            tracing::warn!("dropping client {id}: {error}");
            session.release();
        }
    }
}

fn supervise(session: &Arc<Session>, mut wire: Wire) -> Result<Ending> {
    loop {
        let request;
        (wire, request) = match watch_one_worker(session, wire)? {
            Shift::Ended(ending) => return Ok(ending),
            Shift::Overdue(wire, request) => (wire, request),
        };
        let timeout = session.shared.options.timeout;
        let message = format!("the back end timed out after {timeout:?}, and may yet carry it out");
        let error = Error::new(Layer::Remote, ErrorKind::Timeout, message)
            .advise("check the card and its cable");
        tracing::warn!("{request}: {}", error.message());
        if let Err(error) = wire.settle(&request, Err(error)) {
            return Ok((wire, Err(error)));
        }
    }
}

fn watch_one_worker(session: &Arc<Session>, wire: Wire) -> Result<Shift> {
    let timeout = session.shared.options.timeout;
    let desk = Arc::new(Desk { call: Mutex::new(None), progress: Deadline::new(timeout) });
    let (report, ended) = mpsc::channel();
    let (its_session, its_desk) = (session.clone(), desk.clone());
    spawn(move || {
        let ending = work(&its_session, &its_desk, wire);
        drop(its_session);
        if let Some(ending) = ending {
            report.send(ending).unwrap_or_default();
        }
    })?;
    loop {
        match ended.recv_timeout((timeout / 4).min(LONGEST_WATCH_PAUSE)) {
            Ok(ending) => return Ok(Shift::Ended(ending)),
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new(Layer::Remote, ErrorKind::Io, "the back end panicked"));
            }
            Err(RecvTimeoutError::Timeout) => {}
        }
        let mut call = lock(&desk.call);
        if let Some((wire, request)) = call.take_if(|_| desk.progress.has_passed()) {
            if let Ok(card) = session.card(request.device) {
                card.overdue_calls.fetch_add(1, SeqCst);
            }
            return Ok(Shift::Overdue(wire, request));
        }
    }
}

/// Serves requests until the connection ends, or gives `None` if the watchdog has taken it.
fn work(session: &Session, desk: &Desk, mut wire: Wire) -> Option<Ending> {
    loop {
        let Call { request, payload, _share } = match next_call(session, &mut wire) {
            Ok(Some(call)) => call,
            ended => return Some((wire, ended.map(drop))),
        };
        let greeted = wire.greeted;
        desk.progress.renew();
        *lock(&desk.call) = Some((wire, request));
        let outcome = session.execute(&request, &payload, greeted, &desk.progress);
        let Some((returned, _)) = lock(&desk.call).take() else {
            if let Ok(card) = session.card(request.device) {
                card.overdue_calls.fetch_sub(1, SeqCst);
            }
            return None;
        };
        wire = returned;
        if let Err(error) = wire.settle(&request, outcome) {
            return Some((wire, Err(error)));
        }
    }
}

/// The next request that needs a back end, with its whole payload. Settles the others on the way.
fn next_call(session: &Session, wire: &mut Wire) -> Result<Option<Call>> {
    while let Some(mut request) = wire.request()? {
        let is_chained = wire.greeted && request.device & CHAINED != 0;
        if is_chained {
            request.device &= !CHAINED;
        }
        let (len, share) = match session.screen(&request) {
            Ok(payload) => payload,
            Err(error) => {
                wire.settle(&request, Err(error.clone()))?;
                return Err(error.context(request));
            }
        };
        let payload = wire.payload(len).map_err(|error| error.context(request))?;
        if is_chained && wire.failed {
            if !request.is_posted() {
                let reason = "skipped, since the request before it failed";
                let error = Error::new(Layer::Remote, ErrorKind::Interrupted, reason);
                wire.settle(&request, Err(error))?;
            }
        } else if request.command == Command::PING {
            let mut answer = Answer::default();
            if request.args[0] == GREETING {
                wire.greeted = true;
                answer.values = [GREETING, DIALECTS.encode(session.shared.options.dialect)];
            }
            wire.settle(&request, Ok(answer))?;
        } else {
            return Ok(Some(Call { request, payload, _share: share }));
        }
    }
    Ok(None)
}
