#!/usr/bin/env bash
# Installs what the tests need (Debian or Ubuntu) and runs every check.
# With arguments, runs only the named steps: lint, cargo, or a script in tools/checks.
set -euo pipefail
cd "$(dirname "$0")/.."

install_packages() {
  local package missing=() sudo=()
  while read -r package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done <tools/packages.txt
  ((EUID == 0)) || sudo=(sudo)
  # The Linux guest downloads its kernel with apt, so the lists must be current in any case.
  if ((${#missing[@]} > 0 || EUID == 0)); then
    "${sudo[@]}" apt-get update -qq || echo "Some package lists are out of date." >&2
  fi
  if ((${#missing[@]} > 0)); then
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get install -y -qq --no-install-recommends "${missing[@]}"
  fi
}

step_lint() {
  cargo fmt --all --check
  cargo clippy --locked --all-targets --features libusb -- -D warnings
  # --all-targets leaves out a test that plain `cargo test` does not run, even if it is named.
  cargo clippy --locked --test guest_pci --features libusb -- -D warnings
  cargo clippy --locked --no-default-features -- -D warnings
  cargo clippy --locked --no-default-features --features libusb-abi,sim -- -D warnings
  git grep -lE '^#!.*\b(ba)?sh\b' -- . ':!*.md' | xargs shellcheck -x
}

step_cargo() {
  local skip=()
  if [[ -z ${USBPCI_CONFIG_DUMPS:-} ]]; then
    echo "SKIPPED: pciutils_dumps_* need pciutils' test dumps; set USBPCI_CONFIG_DUMPS to run them."
    skip=(--skip pciutils_dumps_)
  fi
  cargo test --locked --features libusb --no-fail-fast -- --include-ignored "${skip[@]}"
}

run_step() {
  set -e
  case $1 in
    lint | cargo) "step_$1" ;;
    arm | macos | windows) "tools/checks/$1.sh" ;;
    *)
      cargo build --locked --quiet --features libusb
      "tools/checks/$1.sh"
      ;;
  esac
}

# A failed step does not stop the others. It is not run as a condition, which would turn -e off.
run_steps() {
  local step started status
  set +e
  for step; do
    echo "=== $step"
    started=$SECONDS
    (run_step "$step")
    status=$?
    ((status == 0)) || echo "$step" >>"$work/failed"
    echo "=== $step ended with status $status after $((SECONDS - started)) s"
  done
}

# The steps in $1 build in folders of their own, so they can use the core that the others leave idle.
beside() {
  local aside
  read -ra aside <<<"$1"
  (renice 10 "$BASHPID" >/dev/null; run_steps "${aside[@]}") >"$work/aside" 2>&1 &
  run_steps "${@:2}"
  wait $! || echo "$1" >>"$work/failed"
  cat "$work/aside"
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
install_packages
if (($# > 0)); then
  run_steps "$@"
else
  beside "windows macos" lint cargo
  mapfile -t checks < <(basename -s .sh tools/checks/*.sh | grep -vxE 'arm|macos|promises|windows')
  beside "promises arm" "${checks[@]}"
fi
if [[ -e $work/failed ]]; then
  echo "FAILED: $(xargs <"$work/failed")"
  exit 1
fi
echo "All passed in $SECONDS s."
