#!/usr/bin/env bash
# Keeps the fuzz targets compiling and clean. `fuzz/run` runs them.
set -euo pipefail

cargo fmt --package usbpci-fuzz --check
cargo clippy --locked --package usbpci-fuzz --no-default-features --no-deps -- -D warnings
shellcheck fuzz/run
