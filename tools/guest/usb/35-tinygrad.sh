# shellcheck shell=bash
# A client that is not ours: tinygrad sets the card up its own way and round-trips BAR data, on the
# field firmware and on the usbpci firmware.
# It sizes BARs without switching decoding off, so it gets the cards before anyone else.
head -c 64K /dev/urandom >/run/sent.bin
ports=("$GPU" "$OURS_AT_USB_2" "$OURS_AT_USB_3")
names=()
for port in "${ports[@]}"; do
    names+=("usb:${port%%-*}-$(<"/sys/bus/usb/devices/$port/devnum")")
done
# Its default helper device needs clang.
HCQ_RUNTIME_DEV=PYTHON target/venv/bin/python tools/guest/usb/tinygrad_client.py /run/sent.bin "${names[@]}"

# Our driver finds the same bytes in the card.
for port in "${ports[@]}"; do
    usbpci -d "usb:$port" bar read 0 0x1000 64KiB -o /run/seen.bin
    cmp /run/sent.bin /run/seen.bin
done
expect 0 'usbpci firmware.*480 Mbit.* 0 bad packets' usbpci -d "usb:$OURS_AT_USB_2" status
expect 0 'usbpci firmware.*5 Gbit.* 0 bad packets' usbpci -d "usb:$OURS_AT_USB_3" status

# The same client on our libusb-compatible library, each time with a card fresh from a power cycle.
head -c 64K /dev/urandom >/run/sent.bin
for port in "$GPU" "$OURS_AT_USB_3"; do
    usbpci -d "usb:$port" power off
    HCQ_RUNTIME_DEV=PYTHON expect 0 ' 0 USB errors' usbpci -d "usb:$port" run --stats -- \
        target/venv/bin/python tools/guest/usb/tinygrad_client.py /run/sent.bin
    usbpci -d "usb:$port" bar read 0 0x1000 64KiB -o /run/seen.bin
    cmp /run/sent.bin /run/seen.bin
done
