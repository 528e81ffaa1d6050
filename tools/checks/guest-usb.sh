#!/bin/bash
# Runs the tool on Linux's USB stack: one guest, with six simulated docks and a keyboard.
# The steps are tools/guest/usb/NN-NAME.sh, in order. Arguments name the steps to run, if not all.
# It needs a tool that was built with `--features libusb`.
set -euo pipefail

usbpci=$PWD/target/debug/usbpci
tools/venv.sh

work=$(mktemp -d)
# shellcheck disable=SC2317 # called by the trap
clean_up() {
    local pid
    for pid in $(jobs -p); do kill "$pid" 2>/dev/null || true; done
    wait
    rm -rf "$work"
}
trap clean_up EXIT
trap 'exit 130' INT TERM
share=$work/share
mkdir "$share"
head -c 1M /dev/urandom >"$share/disk.img"
cc -Wall -Werror -o "$share/run_client" tools/guest/usb/run_client.c -lusb-1.0 -pthread

servers=()
serve() {
    "$usbpci" -d "sim:$2" sim serve --socket "$work/$1" &
    servers+=($!)
    until [[ -S $work/$1 ]]; do
        kill -0 $!
        sleep 0.05
    done
}
serve nvme "qemu-nvme,disk=$share/disk.img"
serve gpu rx7900xtx
serve rom empty,fw=rom
serve stock empty,fw=stock
serve ours2 rx7900xtx,fw=usbpci,speed=high
serve ours3 rx7900xtx,fw=usbpci,speed=super

# The guest asks for `unplug DOCK` or `replug DOCK` in a file; see `cable` in its job.
while sleep 0.05; do
    [[ -e $share/request ]] || continue
    read -r action dock <"$share/request"
    touch "$share/started"
    "$usbpci" sim "$action" --socket "$work/$dock"
    rm "$share/request"
done &

# QEMU would put a hub on the last free port.
tools/guest/run --usb "$work/nvme" --usb "$work/gpu" --usb "$work/rom" --usb "$work/stock" \
    --usb "$work/ours2" --usb "$work/ours3" \
    --qemu -global --qemu qemu-xhci.p2=8 --qemu -global --qemu qemu-xhci.p3=8 \
    --qemu -device --qemu usb-kbd,bus=xhci.0,port=7 --share "$share" --timeout 600 \
    env SHARE="$share" tools/guest/usb/job "$@"

# A server fails if it saw a violation.
for server in "${servers[@]}"; do
    kill "$server"
    wait "$server"
done
