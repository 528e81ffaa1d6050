#!/bin/bash
# Runs clippy for macOS, Windows and Arm Linux. Nothing is linked or run.
# It uses rustup's targets if they are installed, and otherwise a toolchain from micromamba,
# which it keeps in $USBPCI_CROSS_RUST (default: ~/.cache/usbpci/cross-rust-VERSION).
set -euo pipefail

targets=(aarch64-apple-darwin x86_64-pc-windows-msvc aarch64-unknown-linux-gnu)
# The compiler and every standard library must be of one version.
version=1.94.0

has_targets() {
    local target sysroot
    sysroot=$(rustc --print sysroot)
    for target in "${targets[@]}"; do [[ -d $sysroot/lib/rustlib/$target ]] || return 1; done
}

if ! has_targets; then
    toolchain=${USBPCI_CROSS_RUST:-${XDG_CACHE_HOME:-$HOME/.cache}/usbpci/cross-rust-$version}
    PATH=$toolchain/bin:$PATH
fi
if ! has_targets; then
    if ! command -v micromamba >/dev/null; then
        echo "cross: run 'rustup target add ${targets[*]}', or install micromamba" >&2
        exit 1
    fi
    packages=("rust=$version")
    for target in "${targets[@]}"; do packages+=("rust-std-$target=$version"); done
    micromamba create --yes --quiet --prefix "$toolchain" --channel conda-forge "${packages[@]}"
    hash -r
fi

# Lets libusb's build script find this machine's library, where it would compile C for the target.
export PKG_CONFIG_ALLOW_CROSS=1
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target/cross}
cargo clippy --locked --keep-going --features libusb "${targets[@]/#/--target=}" -- -D warnings
cargo clippy --locked --no-default-features --features libusb-abi,sim \
    --target=aarch64-apple-darwin --target=aarch64-unknown-linux-gnu -- -D warnings
