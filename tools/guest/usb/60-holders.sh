# shellcheck shell=bash
# The doctor names the process or the driver that holds a dock. It needs step 20's rule.
dock=(usbpci -d "usb:$GPU")

: >/run/held.pcap
is_mid_transfer() { (($(stat -c %s /run/held.pcap) > 300000)); }
"${dock[@]}" --capture /run/held.pcap bar read 0 0 256MiB -o /dev/null &
eventually is_mid_transfer
expect 1 "usbpci \(pid $!\) holds" "${dock[@]}" doctor
expect 1 'another process holds.*sudo' as_user "${dock[@]}" doctor
kill $!
wait $! || true

# The generic serial driver binds to any bulk pair, and sends nothing until it is opened.
modprobe usbserial vendor=0x3801 product=0x0001
expect 1 'the usbserial_generic driver holds' as_user "${dock[@]}" doctor
busybox rmmod usbserial
expect 0 1002:744c as_user "${dock[@]}" doctor
