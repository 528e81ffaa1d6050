#!/usr/bin/env bash
# tools/deb.sh [BINARY [DIRECTORY]]: packs a release build, or BINARY, into a .deb in
# target/debian, or DIRECTORY, and prints its path. A BINARY for another processor must be
# stripped already, and USBPCI_EMULATOR must name a program that runs it.
set -euo pipefail
umask 022
binary=${1:+$(realpath "$1")}
directory=${2:+$(realpath "$2")}
cd "$(dirname "$0")/.."
: "${directory:=$PWD/target/debian}"

if [[ -z $binary ]]; then
  cargo build --release --locked --target-dir target
  binary=target/release/usbpci
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
share=$root/usr/share
tool=$root/usr/bin/usbpci

put() { install -D -m "${2:-644}" /dev/stdin "$1"; }

# The crates that are linked in, each with its own licence files.
crate_licences() {
  local name version licence file
  cargo tree --locked --package usbpci --edges normal,no-proc-macro --prefix none --format '{p} {l}' |
    sed '1d; s/ (\*)$//' | sort -u | while read -r name version licence; do
    printf '\n===== %s %s: %s\n' "$name" "${version#v}" "$licence"
    for file in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*/"$name-${version#v}"/{LICEN,COPY,NOTICE}*; do
      [[ ! -f $file ]] || printf '\n%s\n' "$(<"$file")"
    done
  done
}

run_tool() { ${USBPCI_EMULATOR:+"$USBPCI_EMULATOR"} "$tool" "$@"; }

# dpkg-shlibdeps would ask for this machine's versions of the libraries, and knows no other processor.
dependencies() {
  local library
  printf 'libc6 (>= %s)' "$(grep -aoP 'GLIBC_\K2\.[0-9]+' "$tool" | sort -V | tail -n 1)"
  for library in $(readelf --dynamic "$tool" | grep -oP 'NEEDED.*\[\K[^]]+'); do
    case $library in
      libgcc_s.*) printf ', libgcc-s1' ;;
      libusb-1.0.*) printf ', libusb-1.0-0' ;;
    esac
  done
}

install -D "$binary" "$tool"
[[ ${USBPCI_EMULATOR:-} ]] || strip "$tool"
case $(LC_ALL=C readelf --file-header "$tool") in
  *X86-64*) architecture=amd64 ;;
  *AArch64*) architecture=arm64 ;;
  *) architecture=$(dpkg --print-architecture) ;;
esac
put "$root/usr/lib/udev/rules.d/70-usbpci.rules" <udev/70-usbpci.rules
put "$root/usr/lib/systemd/user/usbpci.service" <systemd/usbpci.service
run_tool completions bash | put "$share/bash-completion/completions/usbpci"
run_tool completions fish | put "$share/fish/vendor_completions.d/usbpci.fish"
run_tool completions zsh | put "$share/zsh/vendor-completions/_usbpci"
run_tool man-pages "$share/man/man1"
gzip -9n "$share"/man/man1/*
install -D -m 644 -t "$share/doc/usbpci/docs" docs/*.md
install -m 644 -t "$share/doc/usbpci" README.md LICENSE-*
crate_licences | gzip -9n | put "$share/doc/usbpci/crate-licences.gz"
put "$share/doc/usbpci/copyright" <<EOF
usbpci is licensed under the Apache License 2.0 (LICENSE-APACHE) or, at your option, the MIT
licence below. The Rust crates that are linked into it are listed in crate-licences.gz.

$(<LICENSE-MIT)
EOF

vendors=$(grep -oP 'idVendor\}=="\K\w+' udev/70-usbpci.rules | sort -u | xargs)
for script in postinst postrm; do
  sed "s/@VENDORS@/$vendors/" tools/deb/reload-udev | put "$root/DEBIAN/$script" 755
done
(cd "$root" && find usr -type f -print0 | sort -z | xargs -0 md5sum) | put "$root/DEBIAN/md5sums"

read -r _ version < <(run_tool --version)
put "$root/DEBIAN/control" <<EOF
Package: usbpci
Version: ${version/-/\~}
Architecture: $architecture
Maintainer: $(git log -1 --format='%an <%ae>')
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: $(dependencies)
Recommends: udev, pci.ids
Suggests: qemu-system-x86
Section: utils
Priority: optional
Description: drive a PCIe card through an ASM2464PD USB bridge
 The usbpci tool brings up a GPU, an NVMe drive or any other PCIe card behind
 ASMedia's ASM2464PD bridge, reads and writes it from user space, and flashes
 the bridge's firmware. It includes a simulator of the bridge, and a udev rule
 for access without root.
EOF

mkdir -p "$directory"
package=$directory/usbpci_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip -z3 --build "$root" "$package" >&2
echo "$package"
