#!/bin/bash
# Runs tinygrad on its own software GPU, behind the simulated dock, and prints what a step costs.
# Usage: tools/softgpu.sh TINYGRAD_CHECKOUT [SCRIPT] [OPTION...]; see --help and docs/performance.md.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

if [ -z "${PYTHON:-}" ]; then
    "$root/tools/venv.sh"
    PYTHON=$root/target/venv/bin/python
fi
exec "$PYTHON" "$root/tools/softgpu/rig.py" "$@"
