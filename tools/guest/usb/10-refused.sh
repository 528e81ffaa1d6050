# shellcheck shell=bash
# Without a udev rule a user sees the docks, cannot open them, and is told what to do.
expect 0 "usb:$NVME.*usb:$GPU" as_user usbpci list
for stack in usbfs nusb libusb; do
    expect 1 'permission denied.*sudo /usr/local/bin/usbpci udev install' \
        as_user usbpci --usb-stack $stack -d "usb:$NVME" up
done
