"""The few calls of libusb that the stand-in makes, on the library that `usbpci run` provides."""

import ctypes
import os
from ctypes import byref, c_int, c_long, c_uint, c_uint8, c_void_p

DOCK = 0x3801, 0x0001
VENDOR_OUT, VENDOR_IN = 0x40, 0xC0
BULK_OUT, BULK_IN, BULK_TYPE = 0x02, 0x81, 2
# Not a status of libusb's, so it stays until the transfer ends.
PENDING = 0xFF

library = ctypes.CDLL(os.environ["LIBUSB_PATH"])
library.libusb_strerror.restype = ctypes.c_char_p
library.libusb_open_device_with_vid_pid.restype = c_void_p
library.libusb_alloc_transfer.restype = c_void_p


class UsbError(Exception):
    pass


class Transfer(ctypes.Structure):
    _fields_ = (
        ("handle", c_void_p),
        ("flags", c_uint8),
        ("endpoint", c_uint8),
        ("type", c_uint8),
        ("timeout", c_uint),
        ("status", c_int),
        ("length", c_int),
        ("actual_length", c_int),
        ("callback", c_void_p),
        ("user_data", c_void_p),
        ("buffer", c_void_p),
    )


def checked(code: int) -> int:
    if code < 0:
        raise UsbError(library.libusb_strerror(code).decode())
    return code


def require_whole(moved: int, length: int) -> None:
    if moved != length:
        raise UsbError(f"a transfer moved {moved} of {length} bytes")


class Handle:
    """Timeouts are in milliseconds."""

    def __init__(self) -> None:
        self.context = c_void_p()
        checked(library.libusb_init(byref(self.context)))
        self.handle = c_void_p(library.libusb_open_device_with_vid_pid(self.context, *DOCK))
        if not self.handle:
            raise UsbError("no dock could be opened")
        checked(library.libusb_set_configuration(self.handle, 1))
        checked(library.libusb_claim_interface(self.handle, 0))
        checked(library.libusb_set_interface_alt_setting(self.handle, 0, 0))

    def control(
        self,
        kind: int,
        request: int,
        value: int,
        index: int,
        data: bytes = b"",
        timeout: int = 1000,
    ) -> bytes:
        buffer, setup = ctypes.create_string_buffer(data, len(data)), (kind, request, value, index)
        moved = library.libusb_control_transfer(self.handle, *setup, buffer, len(data), timeout)
        require_whole(checked(moved), len(data))
        return buffer.raw

    def bulk(self, endpoint: int, data: bytes, timeout: int = 10_000) -> bytes:
        """Compiled tinygrad does not ask how much has moved."""
        buffer = ctypes.create_string_buffer(data, len(data))
        checked(
            library.libusb_bulk_transfer(self.handle, endpoint, buffer, len(data), None, timeout)
        )
        return buffer.raw


class Sender:
    """A bulk OUT transfer with no callback, which is used again and again."""

    def __init__(self, usb: Handle) -> None:
        self.usb, self.transfer = usb, Transfer.from_address(library.libusb_alloc_transfer(0))
        self.transfer.handle, self.transfer.timeout = usb.handle, 10_000
        self.transfer.endpoint, self.transfer.type = BULK_OUT, BULK_TYPE

    def submit(self, data: bytes) -> None:
        self.buffer = ctypes.create_string_buffer(data, len(data))
        self.transfer.buffer, self.transfer.length = ctypes.addressof(self.buffer), len(data)
        self.transfer.status = PENDING
        if (code := library.libusb_submit_transfer(byref(self.transfer))) < 0:
            self.transfer.status = 0
            checked(code)

    def reap(self) -> None:
        no_time = (c_long * 2)()
        while self.transfer.status == PENDING:
            checked(library.libusb_handle_events_timeout(self.usb.context, no_time))
        if status := self.transfer.status:
            raise UsbError(f"an upload ended with status {status}")

    def forget_failure(self) -> None:
        if self.transfer.status != PENDING:
            self.transfer.status = 0
