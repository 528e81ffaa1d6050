# shellcheck shell=bash
# `list --watch` sees a dock leave and come back, and step 20's rule gives it to the user again.
usbpci list --watch --json >/run/events &
watcher=$!
events() { (($(grep "\"usb:$NVME\"" /run/events | grep -c "\"event\":\"$1\"") == $2)); }

trap '(($? == 0)) || cat /run/events >&2' EXIT
eventually events attached 1
cable unplug nvme
eventually events detached 1
cable replug nvme
eventually events attached 2
kill $watcher

udevadm settle
expect 0 '3 passed, 0 failed' as_user usbpci -d "usb:$NVME" selftest --only second-reader,type-1,dma
expect 0 removed usbpci udev uninstall
