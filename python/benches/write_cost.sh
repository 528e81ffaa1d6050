#!/bin/bash
# Runs write_cost.py on a release build that has the transport which completes at once.
# tinygrad compiles its host runtime with clang, or with $CC.
set -euo pipefail
cd "$(dirname "$0")/../.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python3 -m venv "$work"
USBPCI_EMBED_LIBUSB=0 CARGO_TARGET_DIR=$PWD/target MATURIN_PEP517_ARGS="--features bench" \
  "$work/bin/pip" install --quiet --disable-pip-version-check './python[tinygrad]'
"$work/bin/python" python/benches/write_cost.py
