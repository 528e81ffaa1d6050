#!/usr/bin/env bash
# Installs the tool from a git URL, from the package archive and as a .deb, and runs each.
set -euo pipefail

checkout=$PWD
work=$(mktemp -d -t usbpci-install-XXXXXX)
repository=$work/${work##*/}
# Cargo keeps its clones under the last part of their URL.
trap 'rm -rf "$work" "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"${work##*/}"-*' EXIT

brings_up_a_card() {
  HOME=$work "$1" -d sim:rx7900xtx up >"$work/tree"
  grep -q '04:00.0 \[1002:744c\]' "$work/tree"
  HOME=$work "$1" -d sim:rx7900xtx run -- python3 -c 'import ctypes, os
libusb = ctypes.CDLL(os.environ["LIBUSB_PATH"])
assert libusb.libusb_init(None) == 0 and libusb.libusb_open_device_with_vid_pid(None, 0x3801, 1)'
  echo "${1#"$work"/}: ok"
}

# Only the compiled dependencies are shared with the checkout.
install_as() {
  CARGO_BUILD_BUILD_DIR=$checkout/target CARGO_INCREMENTAL=0 cargo install --quiet --debug --locked \
    --target-dir "$work/target" --root "$work/$1" "${@:2}" || return
  brings_up_a_card "$work/$1/bin/usbpci"
}

tools/snapshot.sh "$repository"
cargo package --quiet --locked --allow-dirty --no-verify --target-dir "$work/target"
tar -xf "$work"/target/package/usbpci-*.crate -C "$work" --one-top-level=archive --strip-components 1

cd "$work"
# The second install shows that the libusb-compatible library builds, so the first borrows it.
library=$(HOME=$work "$checkout/target/debug/usbpci" -d sim:empty run printenv LIBUSB_PATH 2>/dev/null)
USBPCI_EMBED_LIBUSB=$library install_as from-git --git "file://$repository" usbpci
install_as from-archive --path archive

# Without its library the tool would lack `run`, so that build's failure must fail the install.
echo 'compile_error!("planted");' >>archive/src/libusb/mod.rs
if install_as broken --path archive 2>broken.log; then exit 1; fi
grep -q planted broken.log
grep -q 'USBPCI_EMBED_LIBUSB=0' broken.log

package=$("$checkout/tools/deb.sh" from-archive/bin/usbpci .)
[[ $(dpkg-deb --field "$package" Depends) == *libc6* ]]
# The scratch root has no packages to depend on, and no shell for the maintainer scripts.
scratch_dpkg() {
  PATH=$PATH:/usr/sbin:/sbin dpkg --root "$work/root" --log /dev/null \
    --force-depends,not-root,script-chrootless "$@" >dpkg.log 2>&1 || { cat dpkg.log; false; }
}
mkdir -p root/var/lib/dpkg
scratch_dpkg --install "$package"
brings_up_a_card "$work/root/usr/bin/usbpci"
root/usr/bin/usbpci udev print | cmp - root/usr/lib/udev/rules.d/70-usbpci.rules
cmp "$checkout/systemd/usbpci.service" root/usr/lib/systemd/user/usbpci.service
[[ ! -e root/etc ]] # where an enabled unit would be linked
zgrep -q accept.-brick.-risk root/usr/share/man/man1/usbpci-firmware-flash.1.gz
zgrep -q '^===== nusb ' root/usr/share/doc/usbpci/crate-licences.gz
completed=$(bash -c '. root/usr/share/bash-completion/completions/usbpci
  COMP_WORDS=(usbpci doc) COMP_CWORD=1; _usbpci usbpci doc usbpci; echo "${COMPREPLY[@]}"')
[[ $completed == doctor ]]
scratch_dpkg --purge usbpci
[[ ! -e root/usr ]]
echo "the .deb: ok"
