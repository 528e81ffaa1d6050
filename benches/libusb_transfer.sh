#!/bin/bash
# Measures a blocking transfer through our libusb and through the system's, in the Linux guest.
# It makes a release build of our library, unless its argument is a finished one.
set -euo pipefail
cd "$(dirname "$0")/.."

library=${1:-$PWD/target/release/libusbpci.so}
if (($# == 0)); then
    cargo build --quiet
    cargo rustc --quiet --release --lib --crate-type=cdylib --no-default-features --features libusb-abi
fi
cc -O2 -Wall -Werror -o target/libusb_transfer benches/libusb_transfer.c -ldl
tools/guest/run --sim rx7900xtx --timeout 600 env LIBUSB_PATH="$library" \
    target/libusb_transfer "$(pkg-config --variable=libdir libusb-1.0)/libusb-1.0.so.0"
