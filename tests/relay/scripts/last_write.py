"""Workers of `multiprocessing`, which end by `os._exit`, write to a card and read it back.

With the argument `list`, the parent first lists the devices.
"""

import multiprocessing
import struct
import sys

import usb1

MEMORY = 0x8_0000_0000
# A context that is dropped would close the dock, and so send what is held back.
kept = []


def start_stream(is_write):
    kept.append(usb1.USBContext().open())
    dock = kept[-1].openByVendorIDAndProductID(0x3801, 1, skip_on_error=True)
    kept.append(dock)
    dock.claimInterface(0)
    kind, mode = (0x60, 1) if is_write else (0x20, 2)
    dock.controlWrite(0x40, 0xF0, 0xF00 | kind, mode, struct.pack("<QI", MEMORY, 1), 5000)
    return dock


def write(value):
    start_stream(True).bulkWrite(2, value, 5000)


def read(value):
    found = start_stream(False).bulkRead(1, 4, 5000)
    assert found == value, found


if "list" in sys.argv:
    kept.append(usb1.USBContext().open())
    assert any(device.getVendorID() == 0x3801 for device in kept[-1].getDeviceList())
for value in (b"AAAA", b"BBBB", b"CCCC"):
    for job in (write, read):
        worker = multiprocessing.get_context("fork").Process(target=job, args=(value,))
        worker.start()
        worker.join()
        assert worker.exitcode == 0
