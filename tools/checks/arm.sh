#!/bin/bash
# Builds the packages for Arm Linux, and runs them and the core tests under qemu-user.
# The system cannot start an Arm program by itself, so each one is given to the emulator.
set -euo pipefail
source tools/package/toolchain.sh

target=aarch64-unknown-linux-gnu
packages=$PWD/target/packages-dev
tools/package.sh --dev aarch64
use_rust_for $target
link_with_zig $target
fetch_system arm64

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
arm() { env -C "$work" HOME="$work" USBPCI_DEVICE=sim:rx7900xtx timeout 300 qemu-aarch64 "$@"; }

(cd "$packages" && sha256sum --check --quiet SHA256SUMS)
[[ $(dpkg-deb --field "$packages"/*.deb Architecture) == arm64 ]]

tar --extract --file "$packages"/*.tar.gz --strip-components 1 -C "$work"
arm "$work/bin/usbpci" up | grep '04:00.0 \[1002:744c\]'
"$linker" -o "$work/client" tests/relay/client.c -idirafter "$QEMU_LD_PREFIX/usr/include" \
  "$QEMU_LD_PREFIX/usr/lib/aarch64-linux-gnu/libusb-1.0.so.0"
for firmware in field usbpci; do
  arm "$work/bin/usbpci" -d sim:rx7900xtx,fw=$firmware --capture capture.pcap \
    run --stats -- qemu-aarch64 "$work/client" everything
done
# This machine's own programs cannot load the library, and the tool must say why.
arm "$work/bin/usbpci" run -- true 2>&1 | grep 'is built for x86-64, and usbpci for 64-bit Arm'
echo "arm: the archive's tool runs a C program"

python=$work/venv/bin/python
arm "$QEMU_LD_PREFIX/usr/bin/python3" -m venv --without-pip "$work/venv"
pip=("$QEMU_LD_PREFIX"/usr/share/python-wheels/pip-*.whl)
arm "$python" "${pip[0]}/pip" --isolated install --quiet --no-index --no-compile "$packages"/*.whl
arm "$work/venv/bin/usbpci" doctor >/dev/null
arm "$work/venv/bin/usbpci" udev print | cmp - udev/70-usbpci.rules
# tinygrad is plain Python, so this machine's copy will do.
mkdir "$work/tinygrad"
python -m pip install --quiet --disable-pip-version-check --target "$work/tinygrad" \
  --constraint tools/requirements.txt tinygrad
PYTHONPATH=$work/tinygrad arm "$work/venv/bin/usbpci" run --route adapter --stats -- qemu-aarch64 "$python" -c '
from tinygrad.runtime import ops_amd
[dock] = ops_amd.USB3.list_devices(0x3801, 1)
memory = ops_amd.USBPCIDevice("AM", *dock).map_bar(0)
memory[0:5] = b"hello"
assert bytes(memory[0:5]) == b"hello"'
echo "arm: the wheel installs, and its adapter runs"

# `cargo test` would compile the benchmarks' dependencies, and then the library once more. These
# suites need only what the wheel's build has left, so they are compiled against that.
crates=()
while read -r file; do
  name=${file##*/lib}
  crates+=(--extern "${name%%[-.]*}=$file")
done < <(cargo build --locked --quiet --message-format json --target $target --bin usbpci \
  --package usbpci --package usbpci-python --no-default-features --features usbpci/cli |
  grep -oP "[^\"]*/$target/[^\"]*\.rlib")
run_suite() {
  local suite=$1
  CARGO_BIN_EXE_usbpci=unused CARGO_MANIFEST_DIR=$PWD rustc --test --edition 2024 --target $target \
    -C linker="$linker" --cfg 'feature="sim"' --cfg 'feature="cli"' "${crates[@]}" \
    -L "$CARGO_TARGET_DIR/$target/debug/deps" -L "$CARGO_TARGET_DIR/debug/deps" \
    -o "$work/$suite" "tests/$suite/main.rs"
  arm "$work/$suite" --quiet "${@:2}" | tee "$work/results"
  grep -q 'ok. [1-9]' "$work/results"
}
# Emulated and unoptimised, the other subjects take minutes.
run_suite conformance bridge_at_usb_3 memory
run_suite sim
