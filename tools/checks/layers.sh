#!/bin/bash
# Imports go down the layers of src/, and form no circle in any folder of src/, python/src,
# python/usbpci or firmware/.
set -euo pipefail

# The object files show what the firmware's modules use of each other without an include.
build=$(mktemp -d)
trap 'rm -rf "$build"' EXIT
make --silent -C firmware BUILD="$build" IMAGE="$build/usbpci.bin"
python3 -B -m tools.layers.check "$build"
