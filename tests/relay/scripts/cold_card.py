"""Switch the slot on and look at the link once, without waiting."""

import sys

import usb.core

dock = usb.core.find(idVendor=0x3801, idProduct=1)
dock.ctrl_transfer(0x40, 0xF3, 1, 0, None, 10_000)
state = dock.ctrl_transfer(0xC0, 0xE4, 0xB450, 0, 1)[0]
print(f"link state {state:#04x}")
sys.exit(state != 0x78)
