#!/bin/bash
# Runs clippy for Windows. Nothing is linked or run.
set -euo pipefail
source tools/package/toolchain.sh

use_rust_for x86_64-pc-windows-msvc
# Lets libusb's build script find this machine's library, where it would compile C for the target.
PKG_CONFIG_ALLOW_CROSS=1 cargo clippy --locked --features libusb --target x86_64-pc-windows-msvc -- -D warnings
