#!/bin/bash
# The guest's half of tools/checks/guest-pci.sh. Arguments: the tool, the two test binaries and Python.
set -Eeuo pipefail
tools/guest/require
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2' ERR

tool=$1 conformance=$2 guest_pci=$3 python=$4 root=$PWD
nvme=0000:01:00.0 edu=0000:02:00.0 memory=0000:03:00.0
cd "$(mktemp -d)"

usbpci() { "$tool" "$@"; }
step() { echo "[${SECONDS}s] $*"; }
prints() { [[ $("${@:2}") == *$1* ]]; }
refused() {
    local status=0
    "${@:2}" 2>refusal || status=$?
    ((status == 1)) && grep -q "$1" refusal && return
    cat refusal >&2
    return 1
}

# Runs a test binary, shows its output only if it fails, and insists that some test ran.
passes() {
    "$@" --test-threads 1 >output 2>&1 && grep -q 'test result: ok. [1-9]' output && return
    cat output >&2
    return 1
}

conforms() { passes env "USBPCI_TEST_DEVICE=$1" "${@:2}" "$conformance" environment; }

commands_work() {
    step "lspci, bar, nvme and bench on $*"
    prints 1b36 usbpci "$@" lspci --json
    usbpci "$@" bar read 0 8 4 -o version
    cmp version <(printf '\0\4\1\0')
    head -c 256K /dev/urandom >written
    usbpci "$@" nvme write --lba 64 -i written --yes
    usbpci "$@" nvme read --lba 64 --blocks 512 -o fetched
    cmp written fetched
    prints dma-upload usbpci "$@" bench --size 16KiB --scratch-lba 4096 --json
}

step "interrupts, peers, resets and the pin cache"
passes "$guest_pci" --skip small_lock_limit
passes prlimit --memlock=65536 setpriv --bounding-set -ipc_lock "$guest_pci" small_lock_limit
echo 32 >/proc/sys/vm/nr_hugepages

for way in unbind=pci bind=vfio; do
    scheme=${way#*=}
    for card in $nvme $edu $memory; do usbpci "${way%=*}" "$scheme:$card" >/dev/null; done
    step "conformance on $scheme:"
    conforms "$scheme:$nvme" USBPCI_TEST_CARD=nvme
    conforms "$scheme:$edu" USBPCI_TEST_CARD=edu
    conforms "$scheme:$memory" USBPCI_TEST_SCRATCH_BAR=2
    commands_work -d "$scheme:$nvme"
done

step "links, errors, named registers and the ROM"
prints 0000:05:00.0 usbpci -d pci:06:00.0 link
prints 0000:00:0 usbpci -d "pci:$nvme" link retrain
prints 0000:04:00.0 usbpci -d pci:06:00.0 errors --clear
prints LnkSta usbpci -d "vfio:$nvme" lspci -vvv
prints 'Kernel driver in use: vfio-pci' usbpci -d "pci:$nvme" lspci -k
usbpci -d "pci:$nvme" config write --as-is INTERRUPT_LINE=2a
prints 0x2a usbpci -d "pci:$nvme" config read --as-is 3c.b
refused 'no expansion ROM' usbpci -d "vfio:$nvme" rom read
prints efi usbpci -d pci:07:00.1 rom read -o sysfs.rom
cmp sysfs.rom "$root/target/guest.rom"
for function in 0 1; do usbpci bind vfio:07:00.$function >/dev/null; done
prints efi usbpci -d vfio:07:00.1 rom read -o vfio.rom
cmp vfio.rom "$root/target/guest.rom"

step "the Python example takes an interrupt"
prints $'back again\n10! = 3628800' \
    env "PYTHONPATH=$root/target/guest-python" "$python" "$root/examples/edu.py" "vfio:$edu"

for dialect in handles addresses; do
    step "conformance through a server that speaks $dialect"
    conforms "vfio:$nvme" USBPCI_TEST_CARD=nvme "USBPCI_TEST_SERVE=$dialect"
    conforms "vfio:$memory" USBPCI_TEST_SCRATCH_BAR=2 "USBPCI_TEST_SERVE=$dialect"
    "$tool" -d "vfio:$nvme" serve --socket "$dialect" --dialect "$dialect" >/dev/null &
    server=$!
    until [[ -S $dialect ]]; do
        kill -0 $server
        sleep 0.1
    done
    commands_work -d "unix:$dialect,dialect=$dialect"
    refused 'may not change the bridges' usbpci -d "unix:$dialect,dialect=$dialect" link retrain
    refused 'is already open' usbpci -d "vfio:$nvme" nvme identify
    kill -KILL $server
    wait $server 2>/dev/null || true
done

step "a crash frees the card, and VFIO needs no root"
cp "$tool" /run/usbpci
chown 1000 "/dev/vfio/$(basename "$(readlink "/sys/bus/pci/devices/$nvme/iommu_group")")"
as_user() { setpriv --reuid 1000 --regid 1000 --clear-groups /run/usbpci "$@"; }
prints guest as_user -d "vfio:$nvme" nvme identify
prints '"capabilities": null' as_user -d "vfio:$nvme" lspci --json
refused 'run as root' as_user unbind $nvme

step "the kernel's driver gets the disk back, with what was written"
modprobe -a nvme ext4
prints 'vfio-pci -> nvme' usbpci bind $nvme
until [[ -b /dev/nvme0n1 ]]; do sleep 0.1; done
cmp -n 256K written /dev/nvme0n1 0 32K
prints nvme usbpci list --native
prints 1b36 usbpci -d "pci:$nvme" lspci --json
refused 'usbpci unbind' usbpci -d "pci:$nvme" nvme identify

step "a disk in use is not taken"
printf 'n\np\n1\n\n+16M\nw\n' | busybox fdisk /dev/nvme0n1 &>/dev/null
mkfs.ext4 -qF /dev/nvme0n1p1
mkdir disk
mount /dev/nvme0n1p1 disk
refused "nvme0n1p1, which is mounted on $PWD/disk" usbpci unbind $nvme
refused 'is mounted' usbpci bind "vfio:$nvme"
refused 'another namespace' unshare --mount sh -c "umount disk && exec '$tool' unbind $nvme"
umount disk
mkswap /dev/nvme0n1p1 &>/dev/null
swapon /dev/nvme0n1p1
refused 'in use as swap' usbpci unbind $nvme
swapoff /dev/nvme0n1p1
prints 'nvme -> no driver' usbpci unbind $nvme
step "done"
