#!/bin/bash
# Functions for building for other systems. Source this file in the root of the checkout.
# What they download is kept in ~/.cache/usbpci.

cache=${XDG_CACHE_HOME:-$HOME/.cache}/usbpci
export CARGO_TARGET_DIR=$PWD/target/cross CARGO_INCREMENTAL=0
# The oldest C library that the packages run on: that of Debian 10 and its Raspberry Pi OS.
glibc=2.28

has_rust_for() {
  local target sysroot
  sysroot=$(rustc --print sysroot)
  for target; do [[ -d $sysroot/lib/rustlib/$target ]] || return 1; done
}

# Uses rustup's targets if they are installed, and otherwise a toolchain from micromamba, which is
# kept in $USBPCI_CROSS_RUST if that is set.
use_rust_for() {
  # The compiler and every standard library must be of one version.
  local version=1.94.0 toolchain target wanted
  has_rust_for "$@" && return
  toolchain=${USBPCI_CROSS_RUST:-$cache/cross-rust-$version}
  PATH=$toolchain/bin:$PATH
  has_rust_for "$@" && return
  if ! command -v micromamba >/dev/null; then
    echo "error: run 'rustup target add $*', or install micromamba" >&2
    return 1
  fi
  wanted=("rust=$version")
  for target in aarch64-apple-darwin aarch64-unknown-linux-gnu x86_64-pc-windows-msvc; do
    wanted+=("rust-std-$target=$version")
  done
  micromamba create --yes --quiet --prefix "$toolchain" --channel conda-forge "${wanted[@]}"
  hash -r
}

# Has cargo link for the Rust target $1 with zig, which brings each system's C library along.
# It sets $linker to a script that also compiles C for that target.
link_with_zig() {
  local tools=$CARGO_TARGET_DIR/venv options variable=CARGO_TARGET_${1^^}_LINKER
  tools/venv.sh "$tools" tools/package/requirements.txt
  PATH=$tools/bin:$PATH
  case $1 in
    *-linux-gnu) options=(-target "${1%%-*}-linux-gnu.$glibc") ;;
    *-darwin) options=(-target "${1%%-*}-macos.11.0" -F"$PWD/tools/package/macos") ;;
  esac
  linker=$tools/bin/cc-$1
  # cargo-zigbuild rewrites those of rustc's options that zig does not know.
  printf '#!/bin/bash\nexec cargo-zigbuild zig cc -- %s "$@"\n' "${options[*]@Q}" >"$linker"
  chmod +x "$linker"
  export "${variable//-/_}=$linker" ZIG_GLOBAL_CACHE_DIR=$cache/zig ZIG_LOCAL_CACHE_DIR=$cache/zig
}

# Builds the wheel for the Rust target $1 with the profile $2, into the directory $3. The tool stays
# in $CARGO_TARGET_DIR. Further arguments go to maturin.
build_wheel() {
  MATURIN_PEP517_ARGS="--quiet --target $1 --profile $2 ${*:4}" MATURIN_NO_MISSING_BUILD_BACKEND_WARNING=1 \
    PYTHONPATH=python python -B -c 'import sys, build_backend; build_backend.build_wheel(sys.argv[1])' "$3" >&2
}

# Lets qemu-user run programs for the Debian architecture $1. It unpacks that architecture's C
# library, libusb and Python into $QEMU_LD_PREFIX, with an apt state of its own.
fetch_system() {
  local work options package
  export QEMU_LD_PREFIX=$cache/system-$1
  [[ -d $QEMU_LD_PREFIX ]] && return
  mkdir -p "$cache"
  work=$(mktemp -d "$cache/fetching-XXXXXX")
  mkdir -p "$work"/{lists,archives}/partial
  touch "$work/status"
  options=(-qq -o APT::Architecture="$1" -o APT::Architectures="$1" -o APT::Sandbox::User=root
    -o Dir::State="$work" -o Dir::State::status="$work/status" -o Dir::Cache="$work" -o Debug::NoLocking=1)
  apt-get "${options[@]}" update || echo "Some package lists are out of date." >&2
  apt-get "${options[@]}" install --yes --download-only --no-install-recommends \
    libgcc-s1 libusb-1.0-0-dev python3 python3-pip-whl
  for package in "$work"/archives/*.deb; do dpkg-deb --extract "$package" "$work/root"; done
  mv "$work/root" "$QEMU_LD_PREFIX"
  rm -r "$work"
}
