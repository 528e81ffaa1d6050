"""Claims the dock with pyusb, says so, and holds it until its input ends."""

import sys

import usb.core
import usb.util

dock = usb.core.find(idVendor=0x3801)
print("found", flush=True)
if "on-cue" in sys.argv:
    sys.stdin.readline()
usb.util.claim_interface(dock, 0)
print("claimed", flush=True)
sys.stdin.read()
