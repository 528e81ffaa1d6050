#!/bin/bash
# tools/venv.sh [DIRECTORY REQUIREMENTS]: makes target/venv, or DIRECTORY, hold the Python packages of
# tools/requirements.txt, or of REQUIREMENTS. Quick if it already does.
set -euo pipefail
cd "$(dirname "$0")/.."

venv=${1:-target/venv} requirements=${2:-tools/requirements.txt}
cmp -s "$requirements" "$venv/requirements.txt" && exit
python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements"
cp "$requirements" "$venv/requirements.txt"
