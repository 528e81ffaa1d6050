#!/bin/bash
# The Python package: installed into a fresh environment outside the checkout, linted and tested.
set -euo pipefail

root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Users get a release build. This one is quicker, and shares the other checks' dependencies.
export CARGO_TARGET_DIR=$root/target MATURIN_PEP517_ARGS="--profile dev"

cargo fmt --manifest-path python/Cargo.toml --check
cargo clippy --quiet --manifest-path python/Cargo.toml --features bench --no-deps -- -D warnings

# The install check shows that the libusb-compatible library builds, so this one borrows it.
USBPCI_EMBED_LIBUSB=$(HOME=$work target/debug/usbpci -d sim:empty run printenv LIBUSB_PATH 2>/dev/null)
export USBPCI_EMBED_LIBUSB

python3 -m venv "$work/venv"
PATH=$work/venv/bin:$PATH
pip install --quiet --disable-pip-version-check --requirement tools/requirements.txt .

ruff check --no-cache .
ruff format --no-cache --check python examples
MYPYPATH=python mypy --cache-dir target/mypy --explicit-package-bases --exclude /tests/ python tools examples

cd "$work"
timeout 300 python -m mypy.stubtest --concise usbpci._native
CACHEDB=$work/tinygrad.db timeout 600 pytest --quiet -p no:cacheprovider "$root/python/tests"
