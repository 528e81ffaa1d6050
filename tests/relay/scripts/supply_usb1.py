"""Read a dock's supply and link state with python-libusb1."""

import struct
import sys

import usb1

with usb1.USBContext() as usb:
    dock = usb.openByVendorIDAndProductID(0x3801, 1, skip_on_error=True)
    if dock is None:
        sys.exit("no dock found")
    millivolts = struct.unpack_from("<H", dock.controlRead(0xC0, 0xC0, 0, 0, 5, 100))[0]
    print(millivolts, "mV, link state", dock.controlRead(0xC0, 0xE4, 0xB450, 0, 1, 100).hex())
