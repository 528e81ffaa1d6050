"""Reads a dock's link state with pyusb, and takes the usual steps to claim it."""

import usb.core
import usb.util

dock = usb.core.find(idVendor=0x3801, idProduct=1)
print("control read ->", bytes(dock.ctrl_transfer(0xC0, 0xE4, 0xB450, 0, 1)).hex())
print("product ->", dock.product)
dock.set_configuration()
print("endpoints ->", [hex(it.bEndpointAddress) for it in dock.get_active_configuration()[0, 0]])
usb.util.claim_interface(dock, 0)
