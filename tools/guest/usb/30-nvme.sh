# shellcheck shell=bash
# The user brings QEMU's NVMe drive up and reads all of it, by DMA, through each USB library.
blocks=$(($(stat -c %s "$SHARE/disk.img") / 512))
for stack in usbfs nusb libusb; do
    expect 0 1b36:0010 as_user usbpci --usb-stack $stack -d "usb:$NVME" up --force
    as_user usbpci --usb-stack $stack -d "usb:$NVME" nvme read --lba 0 --blocks $blocks -o $stack.img
    cmp "$SHARE/disk.img" /run/user-home/$stack.img
done
