"""Look for a dock under the ID that older scripts use."""

import sys

import usb.core

sys.exit(0 if usb.core.find(idVendor=0xADD1, idProduct=1) else "no add1:0001")
