#!/bin/bash
# Flashes simulated enclosures from a Linux guest whose usb-storage driver holds them: one with
# stock firmware at USB 3, and one in its ROM at USB 2. A mounted disk must be left alone.
# Then loads firmware into the RAM of a hooked dock, which comes back under other IDs.
set -euo pipefail

usbpci=$PWD/target/debug/usbpci

# Runs a command that must fail and say $1.
refuses() {
    local reason=$1 output
    shift
    if output=$("$@" 2>&1 </dev/null) || [[ $output != *"$reason"* ]]; then
        echo "expected \"$reason\" from: $*" "$output" >&2
        return 1
    fi
}

await() {
    for _ in {1..300}; do
        if "$@"; then return; fi
        sleep 0.1
    done
    echo "timed out: $*" >&2
    return 1
}

# Whether usb-storage holds the device with the product ID $1.
is_bound() {
    grep -qsx "$1" /sys/bus/usb/drivers/usb-storage/*:1.0/../idProduct
}

mount_disk() {
    local disk
    disk=$(grep -ls QEMU /sys/block/sd*/device/vendor | cut -d/ -f4) && mount "/dev/$disk" /mnt
}

in_guest() {
    tools/guest/require
    cd "$1"
    modprobe -a sd_mod ext4
    # The simulator has no UAS.
    modprobe usb-storage quirks=174c:2464:u delay_use=0
    for product in 2464 2463 0001; do await is_bound $product; done

    await mount_disk
    refuses "mounted on /mnt" "$usbpci" -d usb:46f4:0001 firmware flash new.bin --yes --detach
    is_bound 0001

    refuses "--detach" "$usbpci" -d usb:174c:2464 up
    is_bound 2464
    "$usbpci" -d usb:174c:2464 firmware flash new.bin --yes --accept-brick-risk --backup saved.bin
    await is_bound 2464
    "$usbpci" -d usb:174c:2464 up --detach
    "$usbpci" -d usb:174c:2463 firmware restore saved.bin --yes

    "$usbpci" -d usb:3801:0001 firmware load --builtin
    "$usbpci" -d usb:add1:0001 up
}

if [[ ${1-} == guest ]]; then
    in_guest "$2"
    exit
fi

work=$(mktemp -d)
servers=()
trap 'kill "${servers[@]}" 2>/dev/null || true; rm -rf "$work"' EXIT

serve() {
    "$usbpci" -d "sim:$2,flash=$work/$1.flash" sim serve --socket "$work/$1.sock" &
    servers+=($!)
    await test -S "$work/$1.sock"
}

# The zero byte keeps `pack` from refusing this as text.
{ printf 'usbpci-sim:field\0'; seq 15000; } >"$work/code.bin"
"$usbpci" firmware pack "$work/code.bin" -o "$work/new.bin" >/dev/null
PATH=$PATH:/usr/sbin:/sbin mkfs.ext4 -q "$work/disk.img" 8M >/dev/null
serve stock pm174x,fw=stock
serve rom empty,fw=rom,speed=high
"$usbpci" -d "sim:empty,flash=$work/dock.flash" firmware hook --yes --backup-dir "$work" &>/dev/null
serve dock rx9070
cp "$work/stock.flash" "$work/before.flash"

tools/guest/run --usb "$work/stock.sock" --usb "$work/rom.sock" --usb "$work/dock.sock" \
    --share "$work" --timeout 240 \
    --qemu -drive --qemu "if=none,id=stick,format=raw,file=$work/disk.img" \
    --qemu -device --qemu usb-storage,drive=stick \
    -- tools/checks/guest-flash.sh guest "$work"

# A server that has seen a violation exits with a failure.
for server in "${servers[@]}"; do
    kill "$server"
    wait "$server"
done
servers=()
cmp -n 256 "$work/before.flash" "$work/stock.flash"
cmp -n "$(wc -c <"$work/new.bin")" "$work/new.bin" "$work/stock.flash" 0 256
cmp -n 131072 "$work/before.flash" "$work/saved.bin"
cmp "$work/before.flash" "$work/rom.flash"
echo "guest flashing: ok"
