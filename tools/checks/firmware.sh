#!/bin/bash
# Rebuilds the firmware from nothing, and compares it with the image that is checked in.
set -euo pipefail

build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
make --silent -C firmware BUILD="$build" IMAGE="$build/usbpci.bin"
if ! cmp firmware/usbpci.bin "$build/usbpci.bin"; then
    echo "firmware/usbpci.bin is not what its source builds: run 'make -B -C firmware' with SDCC 4.2.0" >&2
    sdcc --version >&2
    exit 1
fi
make --silent -C firmware/hook BUILD="$build/hook" OUT="$build"
for piece in stub warm; do cmp "firmware/hook/$piece.bin" "$build/$piece.bin"; done
echo "firmware: $(wc -c <firmware/usbpci.bin) bytes, the same as rebuilt"
