#!/bin/bash
# The Python package: built from a git URL, installed without Rust, linted and tested.
set -euo pipefail

root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Users get a release build. This one is quicker, and shares the other checks' dependencies.
export CARGO_TARGET_DIR=$root/target MATURIN_PEP517_ARGS="--profile dev"

cargo clippy --quiet --manifest-path python/Cargo.toml --features bench --no-deps -- -D warnings

# The install check shows that the libusb-compatible library builds, so this one borrows it.
USBPCI_EMBED_LIBUSB=$(HOME=$work target/debug/usbpci -d sim:empty run printenv LIBUSB_PATH 2>/dev/null)
export USBPCI_EMBED_LIBUSB

python3 -m venv "$work/venv"
PATH=$work/venv/bin:$PATH
export PIP_DISABLE_PIP_VERSION_CHECK=1
tools/snapshot.sh "$work/repository"
pip wheel --quiet --wheel-dir "$work" "git+file://$work/repository"
pip install --quiet --dry-run './python[tinygrad]'

without_rust() { env -i HOME="$work" PATH="$work/venv/bin" "$@"; }
without_rust pip install --quiet --no-index "$work"/usbpci-*.whl
without_rust usbpci -d sim:rx7900xtx doctor >/dev/null
without_rust usbpci udev print | cmp - udev/70-usbpci.rules
without_rust usbpci --help | cmp - <(env -i target/debug/usbpci --help)

pip install --quiet --requirement tools/requirements.txt
ruff check --no-cache .
ruff format --no-cache --check python examples
MYPYPATH=python mypy --cache-dir target/mypy --explicit-package-bases --exclude /tests/ python tools examples

cd "$work"
timeout 300 python -m mypy.stubtest --concise usbpci._native
CACHEDB=$work/tinygrad.db timeout 600 pytest --quiet -p no:cacheprovider "$root/python/tests"
