#!/bin/bash
# Compiles with the oldest Rust that Cargo.toml allows, and checks that the Rust API, the Python
# API, the flags and the JSON keys of every release still hold. That compiler also fixes the
# format of rustdoc's JSON. Unless it is the default one, it comes from micromamba and is kept in
# $USBPCI_OLDEST_RUST (default: ~/.cache/usbpci/rust-VERSION).
# `--record RELEASE` first writes the listings of tests/fixtures/RELEASE: do that only on its commit.
set -euo pipefail

version=$(sed -n 's/^rust-version = "\(.*\)"/\1.0/p' Cargo.toml)
# A copy, since the checks beside this one may link the tool anew.
tool=${CARGO_TARGET_DIR:-target}/oldest/usbpci
install -D "${CARGO_TARGET_DIR:-target}/debug/usbpci" "$tool"

is_oldest() { [[ $(rustc --version) == "rustc $version "* ]]; }

toolchain=${USBPCI_OLDEST_RUST:-${XDG_CACHE_HOME:-$HOME/.cache}/usbpci/rust-$version}
is_oldest || PATH=$toolchain/bin:$PATH
if ! is_oldest; then
    if ! command -v micromamba >/dev/null; then
        echo "promises: install micromamba, or set USBPCI_OLDEST_RUST to the folder of Rust $version" >&2
        exit 1
    fi
    micromamba create --yes --quiet --prefix "$toolchain" --channel conda-forge "rust=$version"
    hash -r
fi

export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}/oldest CARGO_INCREMENTAL=0 USBPCI_EMBED_LIBUSB=0
cargo check --quiet --locked --features libusb
cargo check --quiet --locked --no-default-features --features libusb-abi,sim
echo "promises: $(rustc --version) compiles the library and the tool"

# Naming the crates leaves the dependencies as they were just compiled.
export RUSTC_BOOTSTRAP=usbpci,sample
python3 -B -m tools.promises.check "$@" tests/fixtures . "$CARGO_TARGET_DIR" "$tool"
