//! A transfer's bytes as usbfs and libusb want them: all the room that the data may take, and for
//! a control transfer the setup packet in front of it.

use crate::usb::{Buffer, Completion, Fault, Pipe, Request};

const SETUP_LENGTH: usize = 8;

/// Gives `buffer` back if its length is not the one that `request` announces.
pub(super) fn pack(request: Request, mut buffer: Buffer) -> Result<Buffer, Buffer> {
    let length = request.length(&buffer);
    if !request.is_in() && buffer.len() != length {
        return Err(buffer);
    }
    buffer.resize(length);
    if let Request::Control { setup, .. } = request {
        buffer.extend_from_slice(&setup.to_bytes());
        buffer.rotate_right(SETUP_LENGTH);
    }
    Ok(buffer)
}

/// Undoes [`pack`] for a transfer that has ended.
pub(super) fn unpack(
    request: Request,
    mut buffer: Buffer,
    transferred: usize,
    status: Result<(), Fault>,
) -> Completion {
    if request.pipe() == Pipe::Control {
        buffer.rotate_left(SETUP_LENGTH);
        buffer.resize(buffer.len() - SETUP_LENGTH);
    }
    if request.is_in() {
        buffer.resize(transferred.min(buffer.len()));
    }
    Completion { buffer, transferred, status }
}
