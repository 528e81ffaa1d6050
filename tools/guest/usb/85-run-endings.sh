# shellcheck shell=bash
# Under `run`, each way of failing is explained, no write is lost at an exit, and a real-time
# program is not starved.

# trial STATUS PATTERN TRIAL PORT: as `expect`, and nothing has panicked.
trial() {
    local status=0
    usbpci -d "usb:$4" run -- "$SHARE/run_client" "$3" "$4" &>/run/said || status=$?
    [[ $status == "$1" && $(</run/said) =~ $2 && $(</run/said) != *panicked* ]] ||
        fail "$3 on $4: wanted status $1 and '$2', got $status and: $(</run/said)"
}

# unplugged DOCK STATUS PATTERN TRIAL PORT: pulls the cable once the program is ready.
unplugged() {
    rm -f /run/ready
    trial "${@:2}" &
    eventually test -e /run/ready
    cable unplug "$1"
    wait $!
    cable replug "$1"
    eventually test -d "/sys/bus/usb/devices/$5:1.0"
}

trial 5 'usbpci: .*the slot has no power' dead-link "$GPU"
unplugged gpu 5 'NO_DEVICE, usbpci: .*disconnected.*usbpci: .*disconnected' read "$GPU"
unplugged ours3 1 'disconnected.*last writes were lost' lose "$OURS_AT_USB_3"

for ending in "exit $GPU" "_exit $GPU" "_exit $OURS_AT_USB_3"; do
    read -r how port <<<"$ending"
    trial 0 '^$' "$how" "$port"
    trial 0 "^${how:0:4}\$" show "$port"
done

trial 0 'in real time' real-time "$GPU"
cat /run/said
