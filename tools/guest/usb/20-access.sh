# shellcheck shell=bash
# The doctor leads a user through each obstacle to access, and the rule opens only what it should.
doctor=(usbpci -d "usb:$NVME" doctor)
as_outsider() { setpriv --reuid 1000 --regid 1000 --clear-groups "$@"; }
# The kernel leaves a node at 600, and udev's default is 664.
expect_node() { expect 0 "^$2\$" stat -c '%a %G' "$(node "$1")"; }

rm -f /etc/udev/rules.d/70-usbpci.rules
expect 0 "usb:$NVME \(no access\)" as_user usbpci list
expect 1 udev-not-running as_user "${doctor[@]}"
start-udev
expect 1 'sudo /usr/local/bin/usbpci udev install.*no-rule' as_user "${doctor[@]}"
expect 1 'sudo /usr/local/bin/usbpci udev install --group video --id 1234:5678$' \
    as_user usbpci udev install --id 1234:5678 --group video

# With --root, udev is not told.
usbpci udev install --root / >/dev/null
expect 1 rule-not-applied as_user "${doctor[@]}"
expect 0 'groupadd --system no-such-group' usbpci udev install --group no-such-group
expect 1 no-group as_user "${doctor[@]}"

echo auto >"/sys/bus/usb/devices/$NVME/power/control"
expect 0 replaced usbpci udev install
expect 0 '^on$' cat "/sys/bus/usb/devices/$NVME/power/control"
expect 0 'TAGS=[^ ]*:uaccess:' udevadm info "/sys/bus/usb/devices/$NVME"
expect 0 'up to date' as_user usbpci udev install
expect 1 not-in-group as_outsider "${doctor[@]}"
expect 0 '"accessible": true' as_user usbpci -d "usb:$NVME" list --json
expect 0 1b36:0010 as_user "${doctor[@]}"

expect_node "$NVME" '660 plugdev'
expect_node "$ROM" '660 plugdev'
expect_node "$STOCK" '664 root'
usbpci udev install --enclosures &>/dev/null
expect_node "$STOCK" '660 plugdev'
expect 1 'boot ROM runs' as_user usbpci -d "usb:$ROM" doctor
expect 1 'stock firmware runs' as_user usbpci -d "usb:$STOCK" doctor
