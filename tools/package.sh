#!/bin/bash
# tools/package.sh [--dev] [x86_64] [aarch64]: builds a wheel, an archive and a .deb for Linux on
# each of these processors, or on both, into target/packages, with their checksums.
# --dev makes a quick, unoptimised build in target/packages-dev, to try the packaging itself.
# It runs on Debian, in a git checkout, and needs python3-venv and qemu-user.
set -euo pipefail
umask 022
cd "$(dirname "$0")/.."
source tools/package/toolchain.sh

profile=release folder=release packages=target/packages processors=()
for argument; do
  case $argument in
    --dev) profile=dev folder=debug packages=target/packages-dev ;;
    x86_64 | aarch64) processors+=("$argument") ;;
    *) echo "usage: tools/package.sh [--dev] [x86_64] [aarch64]" >&2 && exit 2 ;;
  esac
done
((${#processors[@]} > 0)) || processors=(x86_64 aarch64)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/packages"

package() {
  local target=$1-unknown-linux-gnu tool needed deb name
  tool=$CARGO_TARGET_DIR/$target/$folder/usbpci
  link_with_zig "$target"
  build_wheel "$target" "$profile" "$work/packages" --compatibility "manylinux_${glibc/./_}"

  # maturin checks only the extension. This finds what the tool and its embedded library need.
  needed=$(grep -aoE 'GLIBC_2\.[0-9]+' "$tool" | sort -V | tail -n 1)
  if ! printf '%s\n' "$needed" "GLIBC_$glibc" | sort -V --check=quiet; then
    echo "error: the tool for $1 needs $needed, which is newer than $glibc" >&2
    return 1
  fi

  if [[ $1 != "$(uname -m)" ]]; then
    case $1 in aarch64) fetch_system arm64 ;; x86_64) fetch_system amd64 ;; esac
    export USBPCI_EMULATOR=qemu-$1
  fi
  deb=$(tools/deb.sh "$tool" "$work/packages")
  # The archive has the same files, laid out for /usr/local or ~/.local.
  name=usbpci-$(dpkg-deb --field "$deb" Version)-$1-linux
  dpkg-deb --extract "$deb" "$work/$1"
  mv "$work/$1/usr" "$work/$name"
  tar --create --gzip --owner 0 --group 0 --file "$work/packages/$name.tar.gz" -C "$work" "$name"
}

use_rust_for "${processors[@]/%/-unknown-linux-gnu}"
# A package must have a library of its own processor and source.
unset USBPCI_EMBED_LIBUSB
export CARGO_PROFILE_RELEASE_STRIP=symbols
for processor in "${processors[@]}"; do (package "$processor"); done

(cd "$work/packages" && sha256sum usbpci* >SHA256SUMS)
rm -rf "$packages"
mv "$work/packages" "$packages"
ls -1 "$packages"/*
