#!/bin/bash
# Links the tool, its embedded library and the Python extension for macOS on Apple silicon, and
# inspects them. Nothing is run. zig knows the system library's symbols, and the stubs in
# tools/package/macos stand in for Apple's frameworks.
set -euo pipefail
source tools/package/toolchain.sh

target=aarch64-apple-darwin
use_rust_for $target
link_with_zig $target
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

unset USBPCI_EMBED_LIBUSB
CARGO_TARGET_AARCH64_APPLE_DARWIN_RUSTFLAGS=-Dwarnings build_wheel $target dev "$work"
python tools/package/inspect_macos.py "$work"/*.whl
