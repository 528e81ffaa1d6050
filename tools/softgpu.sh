#!/bin/bash
# Runs tinygrad on its own software GPU, behind the simulated dock, and prints what its work costs.
# Usage: tools/softgpu.sh TINYGRAD_CHECKOUT [SCRIPT] [OPTION...]; see --help and docs/performance.md.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

if [ -z "${PYTHON:-}" ]; then
    venv=$root/target/softgpu/venv
    wanted=$(cat "$root/tools/softgpu/requirements.txt" "$root/tools/requirements.txt")
    if [ "$wanted" != "$(cat "$venv/requirements.txt" 2>/dev/null)" ]; then
        python3 -m venv "$venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check \
            --requirement "$root/tools/softgpu/requirements.txt"
        echo "$wanted" >"$venv/requirements.txt"
    fi
    PYTHON=$venv/bin/python
fi
PYTHONPATH=$root exec "$PYTHON" -P -m tools.softgpu.rig "$@"
