# shellcheck shell=bash
# A client that is not ours: tinygrad sets the card up its own way and round-trips BAR data.
# It sizes BARs without switching decoding off, so it gets the card before anyone else.
head -c 64K /dev/urandom >/run/sent.bin
address=$(<"/sys/bus/usb/devices/$GPU/devnum")
# Its default helper device needs clang.
HCQ_RUNTIME_DEV=PYTHON target/venv/bin/python tools/guest/usb/tinygrad_client.py "usb:${GPU%%-*}-$address" /run/sent.bin

# Our driver finds the same bytes in the card.
usbpci -d "usb:$GPU" bar read 0 0x1000 64KiB -o /run/seen.bin
cmp /run/sent.bin /run/seen.bin
