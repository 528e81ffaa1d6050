//! Blocking and asynchronous transfers.
//!
//! An asynchronous transfer that has ended waits in [`Dock::ended`] until it is *delivered*: its
//! outcome is stored in the program's `libusb_transfer`, and its callback runs. Any thread of the
//! program delivers while it handles events or makes a blocking transfer. The dock's background
//! thread delivers only transfers that have no callback, whose status the program polls.

use std::cell::Cell;
use std::ffi::{c_int, c_uint};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::Duration;

use super::dispatch::{bulk_pipe, on_handle};
use super::tokens::Entry;
use super::{Out, Pointer, answer, bytes, fill, guarded, wakeups};
use crate::libusb::codes::{Code, Status};
use crate::libusb::dock::Dock;
use crate::libusb::process::{self, enter};
use crate::libusb::queue::{Caller, Ended};
use crate::libusb::turns::{LONGEST_TURN, Turn};
use crate::usb::{Pipe, Request, Setup};

/// Stands in for a timeout of zero, which in libusb means no timeout.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Linux refuses longer transfers too, unless it has been told otherwise.
const LONGEST_TRANSFER: usize = 16 << 20;
const SETUP_LEN: usize = 8;

const CONTROL: u8 = 0;
const BULK: u8 = 2;

const SHORT_NOT_OK: u8 = 1 << 0;
const FREE_BUFFER: u8 = 1 << 1;
const FREE_TRANSFER: u8 = 1 << 2;

/// Set while a thread runs callbacks. Programs count on those running one at a time, and in order.
static SOME_THREAD_CALLS_BACK: AtomicBool = AtomicBool::new(false);

thread_local!(static THIS_THREAD_CALLS_BACK: Cell<bool> = const { Cell::new(false) });

/// `struct libusb_transfer`, without isochronous packets.
#[repr(C)]
#[derive(Clone, Copy)]
struct Transfer {
    handle: Pointer,
    flags: u8,
    endpoint: u8,
    kind: u8,
    timeout: c_uint,
    status: c_int,
    length: c_int,
    actual_length: c_int,
    callback: Option<unsafe extern "C" fn(*mut Transfer)>,
    user_data: Pointer,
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
    dock: usize,
    request: Request,
    (data, len): (*mut u8, usize),
    timeout: Duration,
) -> Result<(usize, Status), Code> {
    // SAFETY: the caller vouches for the memory.
    let sent = outgoing(request, unsafe { bytes(data, len) }?);
    let mut dock = enter(dock)?;
    let (caller, shared) = (dock.new_blocking_call(), dock.shared);
    dock.submit(caller, request, sent, timeout)?;
    let ended = loop {
        let place = dock.ended.iter().position(|ended| ended.caller == caller);
        if let Some(ended) = place.and_then(|place| dock.ended.remove(place)) {
            break ended;
        }
        if !dock.reap(request.pipe(), LONGEST_TURN) {
            dock.reap_any(Duration::ZERO);
            deliver(dock);
            dock = shared.enter()?.let_others_in()?;
        }
    };
    // As in libusb, a blocking call also delivers the asynchronous transfers that have ended.
    while dock.reap_any(Duration::ZERO) {}
    if request.is_in() {
        // SAFETY: the caller vouches for the memory.
        unsafe { fill(data, len, &ended.buffer) };
    }
    dock.recycle(ended.buffer);
    deliver(dock);
    Ok((ended.transferred, ended.status))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_control_transfer(
    handle: Pointer,
    request_type: u8,
    request: u8,
    value: u16,
    index: u16,
    data: *mut u8,
    length: u16,
    timeout: c_uint,
) -> c_int {
    let theirs = || {
        system!(libusb_control_transfer(
            handle,
            request_type,
            request,
            value,
            index,
            data,
            length,
            timeout
        ))
    };
    on_handle(handle, theirs, |dock| {
        let (setup, timeout) =
            (Setup { request_type, request, value, index, length }, duration(timeout));
        let request = Request::Control { setup, timeout };
        // SAFETY: the caller has `length` bytes at `data`.
        let (moved, status) = unsafe { run(dock, request, (data, length.into()), timeout) }?;
        // libusb happens to leave EAGAIN in `errno`, and `lsusb` complains of any other value.
        #[cfg(target_os = "linux")]
        // SAFETY: it is this thread's own `errno`.
        unsafe {
            *libc::__errno_location() = libc::EAGAIN;
        }
        status.result().map(|()| moved as c_int)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_bulk_transfer(
    handle: Pointer,
    endpoint: u8,
    data: *mut u8,
    length: c_int,
    transferred: Out<c_int>,
    timeout: c_uint,
) -> c_int {
    let theirs =
        || system!(libusb_bulk_transfer(handle, endpoint, data, length, transferred, timeout));
    on_handle(handle, theirs, |dock| {
        let (request, len) = bulk_request(endpoint, length)?;
        // SAFETY: the caller has `length` bytes at `data`.
        let (moved, status) = unsafe { run(dock, request, (data, len), duration(timeout)) }?;
        _ = transferred.store(moved as c_int);
        status.result().map(|()| 0)
    })
}

/// The system's libusb allocates every transfer if it can, since the program may submit any of them
/// to a device that is not a dock.
#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_alloc_transfer(iso_packets: c_int) -> *mut Transfer {
    answer(|| {
        system!(libusb_alloc_transfer(iso_packets)).or_else(|unsupported| match iso_packets {
            // SAFETY: every field is a number, a raw pointer or an optional function.
            0 => Ok(Box::into_raw(Box::new(unsafe { std::mem::zeroed() }))),
            _ => Err(unsupported),
        })
    })
}

/// A dock's transfer may still be in flight, as when one callback frees the transfers that have
/// ended with its own. It then gets no callback.
#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_free_transfer(transfer: *mut Transfer) {
    // SAFETY: it is null, or came from `libusb_alloc_transfer`.
    let Some(handle) = (unsafe { transfer.as_ref() }).map(|fields| fields.handle) else { return };
    if let Ok(Some(Entry { dock, .. })) = Entry::of(handle) {
        let caller = Caller::Transfer(transfer as usize);
        // In a signal's handler the dock may be out of reach, and may still write to the transfer.
        // Leaking it is then the only safe course.
        if guarded(|| enter(dock).map(|mut dock| dock.disown(caller))) == Err(Code::Busy) {
            return;
        }
        // SAFETY: no dock has it any more. Some versions of libusb would look into our handle.
        unsafe { (*transfer).handle = std::ptr::null_mut() };
    }
    if system!(libusb_free_transfer(transfer)).is_err() {
        // SAFETY: without the system's libusb we have made it, and `FREE_BUFFER` says that its
        // buffer came from `malloc`.
        unsafe {
            let transfer = Box::from_raw(transfer);
            if transfer.flags & FREE_BUFFER != 0 {
                libc::free(transfer.buffer.cast());
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_submit_transfer(transfer: *mut Transfer) -> c_int {
    // SAFETY: the caller passes a transfer that it has filled in.
    let Some(&Transfer { handle, endpoint, kind, timeout, length, buffer, .. }) =
        (unsafe { transfer.as_ref() })
    else {
        return Code::InvalidParam as c_int;
    };
    let theirs = || {
        wakeups::expect_from_system();
        system!(libusb_submit_transfer(transfer))
    };
    on_handle(handle, theirs, |dock| {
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
        let (caller, mut dock) = (Caller::Transfer(transfer as usize), enter(dock)?);
        if dock.is_in_flight(caller) {
            return Err(Code::Busy);
        }
        dock.submit(caller, request, outgoing(request, data), timeout)?;
        drop(dock);
        wakeups::wake_sleepers();
        Ok(0)
    })
}

/// On a dock, this also cancels the other transfers on the same endpoint.
#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_cancel_transfer(transfer: *mut Transfer) -> c_int {
    // SAFETY: it is null, or came from `libusb_alloc_transfer`.
    let handle = unsafe { transfer.as_ref() }.map(|fields| fields.handle);
    let Some(handle) = handle.filter(|it| !it.is_null()) else { return Code::NotFound as c_int };
    let ours = |dock| enter(dock)?.cancel(Caller::Transfer(transfer as usize)).map(|()| 0);
    on_handle(handle, || system!(libusb_cancel_transfer(transfer)), ours)
}

/// Takes the first asynchronous transfer that has ended and is `wanted`, and stores its outcome.
/// Returns it with a copy, since a program that polls its status may free it at once.
fn finish(dock: &mut Dock, wanted: fn(&Transfer) -> bool) -> Option<(*mut Transfer, Transfer)> {
    let (place, transfer, fields) = dock.ended.iter().enumerate().find_map(|(place, ended)| {
        let Caller::Transfer(address) = ended.caller else { return None };
        let transfer = address as *mut Transfer;
        // SAFETY: a transfer is ours from its submission until its end is told.
        Some((place, transfer, unsafe { transfer.read() })).filter(|it| wanted(&it.2))
    })?;
    let Ended { mut status, transferred, buffer, pipe, .. } = dock.ended.remove(place)?;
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
    dock.recycle(buffer);
    Some((transfer, fields))
}

fn is_only_polled(transfer: &Transfer) -> bool {
    transfer.callback.is_none() && transfer.flags & FREE_TRANSFER == 0
}

/// Delivers the transfers that need no callback. Only the program's own threads may run callbacks,
/// so they are woken for the rest.
pub(super) fn deliver_from_background(mut dock: Turn) {
    if !dock.ended.is_empty() {
        while finish(&mut dock, is_only_polled).is_some() {}
        drop(dock);
        wakeups::wake_all();
    }
}

/// Delivers the transfers that have ended, and returns whether it delivered any. It ends a program
/// that keeps ignoring errors, which would otherwise poll a dead dock for ever.
pub(super) fn deliver(mut dock: Turn) -> bool {
    if dock.is_ignoring_errors() {
        drop(dock);
        process::finish();
        // SAFETY: it only ends the process.
        unsafe { libc::_exit(1) };
    }
    if dock.ended.is_empty() {
        return false;
    }
    // A callback that makes a blocking transfer comes back here, and may run further callbacks.
    let is_nested = THIS_THREAD_CALLS_BACK.get();
    let may_call = is_nested || !SOME_THREAD_CALLS_BACK.swap(true, Ordering::SeqCst);
    THIS_THREAD_CALLS_BACK.set(may_call);
    let has_told = tell(dock, if may_call { |_| true } else { is_only_polled });
    if may_call && !is_nested {
        THIS_THREAD_CALLS_BACK.set(false);
        SOME_THREAD_CALLS_BACK.store(false, Ordering::SeqCst);
    }
    if has_told {
        wakeups::wake_sleepers();
    }
    has_told
}

/// Delivers the `wanted` transfers one at a time, since a callback may free the next. The count is
/// fixed beforehand, or callbacks that resubmit could keep this call from ever returning.
fn tell(mut dock: Turn, wanted: fn(&Transfer) -> bool) -> bool {
    let (shared, mut has_told) = (dock.shared, false);
    for _ in 0..dock.ended.len() {
        let Some((transfer, fields)) = finish(&mut dock, wanted) else { break };
        has_told = true;
        if !is_only_polled(&fields) {
            // The dock is unlocked meanwhile, since a callback may call us again.
            drop(dock);
            // SAFETY: the program gave this function for this transfer, and with that flag leaves
            // the transfer for us to free.
            unsafe {
                fields.callback.into_iter().for_each(|callback| callback(transfer));
                if fields.flags & FREE_TRANSFER != 0 {
                    libusb_free_transfer(transfer);
                }
            }
            let Ok(next) = shared.enter() else { break };
            dock = next;
        }
    }
    has_told
}

/// In a forked child, no other thread is in a callback.
pub(super) fn forget_other_threads() {
    SOME_THREAD_CALLS_BACK.store(THIS_THREAD_CALLS_BACK.get(), Ordering::SeqCst);
}
