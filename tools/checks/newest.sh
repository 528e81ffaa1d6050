#!/bin/bash
# The stand-in for the newest tinygrad drives its computing card through `usbpci run`. The rig
# fails on a wrong byte, a run that ends early or a violation.
set -euo pipefail

rig() {
  python3 -B -m tools.softgpu.rig --tinygrad newest --tool "${TOOL:-target/debug/usbpci}" \
    --jobs 2 --timeout 200 "$@"
}

rig
relayed=(--route library --work streams --work frames --work recovery)
rig "${relayed[@]}" --sim hazards=on
for chip in dropped misdirected; do
  rig "${relayed[@]}" --firmware field --sim "early-stream=$chip"
done

# An error may end a run in one way alone, which docs/libusb.md explains: by losing a download.
table=$(rig --route library --work frames --frames 30 --sim errors=0.01 --seeds 1-4) || true
echo "$table"
if grep '^FAILED' <<<"$table" | grep -qv 'a download of [0-9]* bytes from the SRAM is lost'; then
  exit 1
fi
# On both firmwares, no result was wrong, and many errors were survived. How many runs end varies.
[[ $(awk -F '|' '/^\| Stand-in/ && $5 == 0 && $6 >= 25' <<<"$table" | wc -l) == 2 ]]
