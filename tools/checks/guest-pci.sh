#!/bin/bash
# The native back ends, and the remote ones serving a native card, against a real kernel.
set -euo pipefail

test_binary() {
    cargo test --quiet --no-run --message-format=json --locked --features libusb --test "$1" |
        sed -n "s/.*\"executable\":\"\([^\"]*\/$1-[^\"]*\)\".*/\1/p"
}

conformance=$(test_binary conformance)
guest_pci=$(test_binary guest_pci)

# The Python package, for its example.
USBPCI_EMBED_LIBUSB=0 CARGO_TARGET_DIR=$PWD/target cargo build --quiet --locked --manifest-path python/Cargo.toml
package=target/guest-python/usbpci
mkdir -p $package
cp python/usbpci/*.py $package
cp target/debug/lib_native.so $package/_native.abi3.so
python=$(python3 -c 'import sys; print(sys.executable)')

# One image of 64 KiB, marked as the last.
rom=$PWD/target/guest.rom
python3 -c 'import sys; sys.stdout.buffer.write((
    b"\x55\xaa".ljust(0x18, b"\0") + b"\x20".ljust(8, b"\0") + b"PCIR\0\0\0\0\0\0\x18".ljust(16, b"\0") + b"\x80\0\0\0\3\x80"
).ljust(65536, b"\x5a"))' >"$rom"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
wire=$work/wire

# Beside the usual cards: a switch with edu at 06:00.0; a device of two functions at 07:00, the second with that ROM; and at
# 08:00.0 a network card that sends its frames to its own Unix socket.
cards=()
for argument in \
    -device pcie-root-port,id=slot4,chassis=1,slot=4 \
    -device x3130-upstream,id=switch,bus=slot4 \
    -device xio3130-downstream,id=port0,bus=switch,chassis=2,slot=0 \
    -device xio3130-downstream,id=port1,bus=switch,chassis=2,slot=1 \
    -device edu,bus=port0,dma_mask=0xffffffffffffffff \
    -object memory-backend-ram,id=peer,size=1M \
    -device ivshmem-plain,bus=port1,addr=0.0,multifunction=on,memdev=peer \
    -device "pci-testdev,bus=port1,addr=0.1,romfile=$rom" \
    -device pcie-root-port,id=slot5,chassis=1,slot=5 \
    -netdev "dgram,id=wire,local.type=unix,local.path=$wire,remote.type=unix,remote.path=$wire" \
    -device virtio-net-pci,bus=slot5,netdev=wire,disable-legacy=on,iommu_platform=on,romfile=; do
    cards+=(--qemu "$argument")
done

tools/guest/run --pci --module vfio-pci --module vfio_iommu_type1 --timeout 400 "${cards[@]}" \
    tests/guest_pci/job.sh "$PWD/target/debug/usbpci" "$conformance" "$guest_pci" "$python"
