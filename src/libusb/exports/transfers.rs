//! Blocking and asynchronous transfers.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, Ordering};
use std::thread;
use std::time::Duration;

use super::devices::bulk_pipe;
use super::{bytes, checked, counted, fill, guarded};
use crate::libusb::codes::{Code, Status};
use crate::libusb::hub::Hub;
use crate::libusb::process::{TURN, Turn, enter};
use crate::libusb::queue::{Caller, Ended};
use crate::usb::{Pipe, Request, Setup};

/// What a timeout of zero, which libusb takes for none, becomes.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Linux refuses longer transfers too, unless it has been told otherwise.
const LONGEST_TRANSFER: usize = 16 << 20;
const SETUP_LEN: usize = 8;

const CONTROL: u8 = 0;
const BULK: u8 = 2;

const SHORT_NOT_OK: u8 = 1 << 0;
const FREE_BUFFER: u8 = 1 << 1;
const FREE_TRANSFER: u8 = 1 << 2;

unsafe extern "C" {
    fn free(memory: *mut c_void);
    safe fn _exit(status: c_int) -> !;
}

/// `struct libusb_transfer`, without isochronous packets.
#[repr(C)]
#[derive(Clone, Copy)]
struct Transfer {
    handle: *mut c_void,
    flags: u8,
    endpoint: u8,
    kind: u8,
    timeout: c_uint,
    status: c_int,
    length: c_int,
    actual_length: c_int,
    callback: Option<unsafe extern "C" fn(*mut Transfer)>,
    user_data: *mut c_void,
    buffer: *mut u8,
    iso_packets: c_int,
}

fn duration(milliseconds: c_uint) -> Duration {
    if milliseconds == 0 { LONGEST_TIMEOUT } else { Duration::from_millis(milliseconds.into()) }
}

fn bulk_request(endpoint: u8, length: c_int) -> Result<(Request, usize), Code> {
    // The field firmware takes an empty packet for 65,536 dwords.
    let length = usize::try_from(length).ok().filter(|len| (1..=LONGEST_TRANSFER).contains(len));
    let length = length.ok_or(Code::InvalidParam)?;
    let is_out = bulk_pipe(endpoint)? == Pipe::BulkOut;
    Ok((if is_out { Request::BulkOut } else { Request::BulkIn { length } }, length))
}

/// What `request` sends from the program's `buffer`.
fn outgoing(request: Request, buffer: &[u8]) -> &[u8] {
    if request.is_in() { &[] } else { buffer }
}

/// Runs `request` on the `len` bytes at `data`, and returns how many moved and how it ended.
///
/// # Safety
/// They must be readable, and for an IN request writable.
unsafe fn run(
    handle: *mut c_void,
    request: Request,
    (data, len): (*mut u8, usize),
    timeout: Duration,
) -> Result<(usize, Status), Code> {
    if handle.is_null() {
        return Err(Code::InvalidParam);
    }
    // SAFETY: the caller vouches for the memory.
    let sent = outgoing(request, unsafe { bytes(data, len) }?);
    let mut hub = enter()?;
    let caller = hub.new_blocking_call();
    hub.submit(caller, request, sent, timeout)?;
    let ended = loop {
        let place = hub.ended.iter().position(|ended| ended.caller == caller);
        if let Some(ended) = place.and_then(|place| hub.ended.remove(place)) {
            break ended;
        }
        if !hub.reap(request.pipe(), TURN) {
            hub.reap_any(Duration::ZERO);
            deliver(hub);
            hub = enter()?.share()?;
        }
    };
    // As in libusb, a blocking call sees to the other transfers too.
    while hub.reap_any(Duration::ZERO) {}
    if request.is_in() {
        // SAFETY: the caller vouches for the memory.
        unsafe { fill(data, len, &ended.buffer) };
    }
    deliver(hub);
    Ok((ended.transferred, ended.status))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_control_transfer(
    handle: *mut c_void,
    request_type: u8,
    request: u8,
    value: u16,
    index: u16,
    data: *mut u8,
    length: u16,
    timeout: c_uint,
) -> c_int {
    counted(|| {
        let (setup, timeout) =
            (Setup { request_type, request, value, index, length }, duration(timeout));
        let request = Request::Control { setup, timeout };
        // SAFETY: the caller has `length` bytes at `data`.
        let (moved, status) = unsafe { run(handle, request, (data, length.into()), timeout) }?;
        status.result().map(|()| moved)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_bulk_transfer(
    handle: *mut c_void,
    endpoint: u8,
    data: *mut u8,
    length: c_int,
    transferred: Option<&mut c_int>,
    timeout: c_uint,
) -> c_int {
    checked(|| {
        let (request, len) = bulk_request(endpoint, length)?;
        // SAFETY: the caller has `length` bytes at `data`.
        let (moved, status) = unsafe { run(handle, request, (data, len), duration(timeout)) }?;
        transferred.into_iter().for_each(|transferred| *transferred = moved as c_int);
        status.result()
    })
}

#[unsafe(no_mangle)]
extern "C" fn libusb_alloc_transfer(iso_packets: c_int) -> *mut Transfer {
    if iso_packets != 0 {
        return null_mut();
    }
    // SAFETY: every field is a number, a raw pointer or an optional function.
    Box::into_raw(Box::new(unsafe { std::mem::zeroed() }))
}

/// One that is still in flight is leaked, since its end will be written to it.
#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_free_transfer(transfer: *mut Transfer) {
    let is_in_flight = guarded(|| Ok(enter()?.is_in_flight(Caller::Transfer(transfer as usize))));
    if transfer.is_null() || matches!(is_in_flight, Ok(true) | Err(Code::Busy)) {
        return;
    }
    // SAFETY: it came from `libusb_alloc_transfer`.
    let transfer = unsafe { Box::from_raw(transfer) };
    if transfer.flags & FREE_BUFFER != 0 {
        // SAFETY: that flag says that the buffer came from `malloc`.
        unsafe { free(transfer.buffer.cast()) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_submit_transfer(transfer: *mut Transfer) -> c_int {
    checked(|| {
        // SAFETY: the caller passes a transfer that it has filled in.
        let fields = unsafe { transfer.as_ref() }.filter(|fields| !fields.handle.is_null());
        let &Transfer { endpoint, kind, timeout, length, buffer, .. } =
            fields.ok_or(Code::InvalidParam)?;
        // SAFETY: the transfer has `length` bytes at `buffer`.
        let buffer = unsafe { bytes(buffer, length.try_into().or(Err(Code::InvalidParam))?) }?;
        let timeout = duration(timeout);
        let (request, data) = match kind {
            BULK => (bulk_request(endpoint, length)?.0, buffer),
            CONTROL => {
                let (setup, data) = buffer.split_first_chunk().ok_or(Code::InvalidParam)?;
                let setup = Setup::from_bytes(*setup);
                let data = data.get(..setup.length.into()).ok_or(Code::InvalidParam)?;
                (Request::Control { setup, timeout }, data)
            }
            _ => return Err(Code::NotSupported),
        };
        let (caller, mut hub) = (Caller::Transfer(transfer as usize), enter()?);
        if hub.is_in_flight(caller) {
            return Err(Code::Busy);
        }
        hub.submit(caller, request, outgoing(request, data), timeout)
    })
}

/// This also cancels the other transfers on the same endpoint.
#[unsafe(no_mangle)]
extern "C" fn libusb_cancel_transfer(transfer: *mut Transfer) -> c_int {
    checked(|| enter()?.cancel(Caller::Transfer(transfer as usize)))
}

/// Takes the first asynchronous transfer that has ended and is `wanted`, and stores its outcome.
/// Returns it with a copy, since a program that polls its status may free it at once.
fn finish(hub: &mut Hub, wanted: fn(&Transfer) -> bool) -> Option<(*mut Transfer, Transfer)> {
    let (place, transfer, fields) = hub.ended.iter().enumerate().find_map(|(place, ended)| {
        let Caller::Transfer(address) = ended.caller else { return None };
        let transfer = address as *mut Transfer;
        // SAFETY: a transfer is ours from its submission until its end is told.
        Some((place, transfer, unsafe { transfer.read() })).filter(|it| wanted(&it.2))
    })?;
    let Ended { mut status, transferred, buffer, pipe, .. } = hub.ended.remove(place)?;
    let skip = if pipe == Pipe::Control { SETUP_LEN } else { 0 };
    let room = usize::try_from(fields.length).unwrap_or(0).saturating_sub(skip);
    if status == Status::Completed && fields.flags & SHORT_NOT_OK != 0 && transferred < room {
        status = Status::Error;
    }
    // SAFETY: as above, and its buffer has `length` bytes, of which a control transfer's first are
    // its setup packet. The status comes last and atomically, for a thread that polls it.
    unsafe {
        if pipe == Pipe::BulkIn || (pipe == Pipe::Control && *fields.buffer & 0x80 != 0) {
            fill(fields.buffer.add(skip), room, &buffer);
        }
        (*transfer).actual_length = transferred as c_int;
        AtomicI32::from_ptr(&raw mut (*transfer).status).store(status as c_int, Ordering::Release);
    }
    Some((transfer, fields))
}

fn is_only_polled(transfer: &Transfer) -> bool {
    transfer.callback.is_none() && transfer.flags & FREE_TRANSFER == 0
}

/// Only the program's own threads may run its callbacks.
pub(super) fn deliver_without_callbacks(hub: &mut Hub) {
    while finish(hub, is_only_polled).is_some() {}
}

/// Tells the program of the transfers that have ended, and returns whether there were any.
pub(super) fn deliver(mut hub: Turn) -> bool {
    if hub.is_program_deaf() {
        hub.disconnect();
        _exit(1);
    }
    // Programs count on callbacks running one at a time, and in order.
    let (earlier, this) = (hub.calling_back, thread::current().id());
    let wanted = if earlier.is_none_or(|it| it == this) { |_: &_| true } else { is_only_polled };
    let finished = Vec::from_iter(std::iter::from_fn(|| finish(&mut hub, wanted)));
    if finished.iter().all(|(_, fields)| is_only_polled(fields)) {
        return !finished.is_empty();
    }
    hub.calling_back = Some(this);
    // A callback may call us again.
    drop(hub);
    for &(transfer, Transfer { callback, flags, .. }) in &finished {
        // SAFETY: the program gave this function for this transfer, and with that flag leaves the
        // transfer for us to free.
        unsafe {
            callback.into_iter().for_each(|callback| callback(transfer));
            if flags & FREE_TRANSFER != 0 {
                libusb_free_transfer(transfer);
            }
        }
    }
    _ = enter().map(|mut hub| hub.calling_back = earlier);
    true
}
