//! Deciding whether a call on a context or a handle is ours to answer, or the system's libusb's.

use super::tokens::{Entry, fallback_context};
use super::{Answer, Pointer, answer};
use crate::libusb::codes::Code;
use crate::libusb::process::{self, LAST_DOCK};
use crate::usb::Pipe;

/// The context to pass to the system's libusb. For null, that is the default context if it was
/// made, and otherwise any live one: tinygrad passes null without having made the default context,
/// which only some versions of libusb put up with.
pub(super) fn of_system(context: Pointer) -> Result<Pointer, Code> {
    if !context.is_null() {
        return if context == fallback_context() { Err(Code::NotSupported) } else { Ok(context) };
    }
    let lowest = process::lock()?.contexts.iter().min().copied();
    lowest.map(|address| address as Pointer).ok_or(Code::NotSupported)
}

/// The body of a function that the system's libusb runs for `context`, and that without it returns
/// `otherwise`.
pub(super) fn on_context<T: Answer>(
    context: Pointer,
    theirs: impl FnOnce(Pointer) -> Result<T, Code>,
    otherwise: T,
) -> T {
    answer(|| of_system(context).and_then(theirs).or(Ok(otherwise)))
}

/// The body of a function on `handle`: `ours` for a dock, and otherwise `theirs`.
pub(super) fn on_handle<T: Answer>(
    handle: Pointer,
    theirs: impl FnOnce() -> Result<T, Code>,
    ours: impl FnOnce(usize) -> Result<T, Code>,
) -> T {
    answer(|| match Entry::of_handle(handle)? {
        Some(Entry { dock, .. }) => ours(dock),
        None => theirs().inspect(|_| LAST_DOCK.set(None)),
    })
}

/// The pipe for an endpoint address, if a dock has such a bulk endpoint.
pub(super) fn bulk_pipe(endpoint: u8) -> Result<Pipe, Code> {
    let pipes = [Pipe::BulkOut, Pipe::BulkIn];
    pipes.into_iter().find(|pipe| pipe.endpoint() == endpoint).ok_or(Code::NotFound)
}
