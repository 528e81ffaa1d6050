#!/bin/bash
# Measures a blocking transfer in the Linux guest: through the system's libusb, and through ours on
# each of two USB stacks. They take turns, so that a change in the host's load strikes all alike.
set -euo pipefail
cd "$(dirname "$0")/../.."

if [[ ${1:-} != --in-guest ]]; then
    cargo build --quiet --locked --release
    cc -O2 -o target/release/run_client tools/guest/usb/run_client.c -lusb-1.0 -pthread
    USBPCI=target/release/usbpci tools/guest/run --sim rx7900xtx --timeout 900 \
        tools/guest/bench.sh --in-guest
    exit
fi

tools/guest/require || exit
rounds=9 client=(target/release/run_client time 2-1)
for _ in $(seq $rounds); do
    "${client[@]}" >>/run/libusb
    for stack in usbfs nusb; do
        target/release/usbpci --usb-stack $stack run -- "${client[@]}" >>/run/$stack
    done
done

# median WAY COLUMN
median() { cut -d ' ' -f "$2" "/run/$1" | sort -n | sed -n "$((rounds / 2 + 1))p"; }
echo "Through  µs a transfer  Of libusb's  µs of processor time"
for way in libusb usbfs nusb; do
    printf '%-7s  %13d  %10d%%  %20d\n' $way "$(median $way 1)" \
        $((100 * $(median $way 1) / $(median libusb 1))) "$(median $way 2)"
done
