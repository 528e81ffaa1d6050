# shellcheck shell=bash
# Under `run`, programs see a dock and an ordinary device as they do without it, hear of both
# coming and going, and can use two docks at once.
devices=(target/venv/bin/python tools/guest/usb/devices.py)
[[ -e /run/udev/control ]] || start-udev

# same_under_run COMMAND...: it prints the same either way, and opens the dock through us.
same_under_run() {
    "$@" >/run/alone
    usbpci run --stats -- "$@" >/run/ours 2>/run/notes || fail "$*: $(</run/notes)"
    expect 0 'route: library' cat /run/notes
    diff /run/alone /run/ours || fail "$* sees something else under run"
}

list_both() {
    local port
    for port; do lsusb -v -s "${port%%-*}:$(<"/sys/bus/usb/devices/$port/devnum")" 2>&1; done
}
export -f list_both
same_under_run bash -c "list_both $GPU $KEYBOARD"
expect 0 'custom.*Binary Object Store.*QEMU USB Keyboard' cat /run/ours
same_under_run "${devices[@]}" describe "$GPU" "$KEYBOARD"

# A selector hides the other docks, and nothing else.
usbpci -d "usb:$GPU" run -- lsusb >/run/ours 2>/dev/null
expect 0 '^1$' grep -cE '(3801|add1):0001' /run/ours
expect 0 'Keyboard|Tablet' cat /run/ours

# The dock has our firmware, so only our entry for it has this vendor.
: >/run/events
usbpci run --stats -- "${devices[@]}" watch "$OURS_AT_USB_3" "$ROM" 2>/run/notes &
has_events() { (($(wc -l </run/events) == $1)); }
eventually has_events 2
cable unplug ours3
cable unplug rom
eventually has_events 4
cable replug ours3
cable replug rom
wait $! || fail "watching: $(</run/notes)"
expect 0 '^usbpci: 1 requests' cat /run/notes
expect 0 "^(. 3801 arrived).(. 3801 left).(. 3801 arrived)$" grep -o '. 3801.*' /run/events
expect 0 "^$ROM.* arrived.$ROM.* left.$ROM.* arrived$" grep "^$ROM" /run/events

# Fewer transfers than requests show that both docks' writes were joined. The first run also makes
# the relay's trials, whose verdicts are kept.
for _ in 1 2; do
    usbpci --json run --stats -- "$SHARE/run_client" pair "$GPU" "$OURS_AT_USB_3" 2>/run/notes ||
        fail "two docks: $(</run/notes)"
done
expect 0 '"requests":352,"transfers":[12]?[0-9][0-9],"errors":0' cat /run/notes
