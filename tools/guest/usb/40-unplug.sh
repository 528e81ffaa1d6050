# shellcheck shell=bash
# During a long read: the bridge has one owner, `status` works beside it, pulling the cable gives
# a "disconnected" error within a second, and the dock works again once it is back.

is_mid_transfer() { (($(stat -c %s /run/read.pcap) > 300000)); }

# Sets `delay` to the milliseconds, on the host's clock, from the unplugging to the tool's exit.
unplug_mid_transfer() {
    local dock=(usbpci --usb-stack "$1" -d "usb:$GPU")
    : >/run/read.pcap
    rm -f "$SHARE/ended"
    {
        expect 1 disconnected "${dock[@]}" --capture /run/read.pcap bar read 0 0 256MiB -o /run/read.bin
        : >"$SHARE/ended"
    } &
    eventually is_mid_transfer
    expect 0 custom "${dock[@]}" status
    expect 1 'another process holds' "${dock[@]}" up
    cable unplug gpu
    wait $!
    delay=$(($(date -r "$SHARE/ended" +%s%3N) - $(date -r "$SHARE/started" +%s%3N)))
    echo "$1: the error came $delay ms after the unplugging"

    cable replug gpu
    eventually test -d "/sys/bus/usb/devices/$GPU:1.0"
    expect 0 1002:744c "${dock[@]}" up
}

for stack in usbfs nusb libusb; do
    # A busy host can stall the whole guest, so a slow result gets two more chances.
    for _ in 1 2 3; do
        unplug_mid_transfer $stack
        ((delay >= 1000)) || continue 2
    done
    fail "$stack took more than a second to notice"
done
