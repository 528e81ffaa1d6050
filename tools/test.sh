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
    *)
      cargo build --locked --quiet --features libusb
      "tools/checks/$1.sh"
      ;;
  esac
}

steps=("$@")
if ((${#steps[@]} == 0)); then
  steps=(lint cargo)
  for script in tools/checks/*.sh; do steps+=("$(basename "$script" .sh)"); done
fi
install_packages

# A failed step does not stop the others. It is not run as a condition, which would turn -e off.
set +e
failed=()
for step in "${steps[@]}"; do
  echo "=== $step"
  started=$SECONDS
  (run_step "$step")
  status=$?
  ((status == 0)) || failed+=("$step")
  echo "=== $step ended with status $status after $((SECONDS - started)) s"
done
if ((${#failed[@]} > 0)); then
  echo "FAILED: ${failed[*]}"
  exit 1
fi
echo "All passed in $SECONDS s."
