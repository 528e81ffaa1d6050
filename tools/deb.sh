#!/usr/bin/env bash
# tools/deb.sh [BINARY [DIRECTORY]]: packs a release build, or BINARY, into a .deb in
# target/debian, or DIRECTORY, and prints its path. Needs dpkg-dev.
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
root=$work/debian/usbpci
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

install -D --strip "$binary" "$tool"
put "$root/usr/lib/udev/rules.d/70-usbpci.rules" <udev/70-usbpci.rules
put "$root/usr/lib/systemd/user/usbpci.service" <systemd/usbpci.service
"$tool" completions bash | put "$share/bash-completion/completions/usbpci"
"$tool" completions fish | put "$share/fish/vendor_completions.d/usbpci.fish"
"$tool" completions zsh | put "$share/zsh/vendor-completions/_usbpci"
"$tool" man-pages "$share/man/man1"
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

# dpkg-shlibdeps insists on a source tree, though it reads nothing from it.
touch "$work/debian/control"
libraries=$(cd "$work" && dpkg-shlibdeps -O "$tool")
read -r _ version < <("$tool" --version)
put "$root/DEBIAN/control" <<EOF
Package: usbpci
Version: ${version/-/\~}
Architecture: $(dpkg --print-architecture)
Maintainer: $(git log -1 --format='%an <%ae>')
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: ${libraries#shlibs:Depends=}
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
package=$directory/usbpci_${version}_$(dpkg --print-architecture).deb
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" >&2
echo "$package"
