#!/bin/bash
# Makes target/venv hold the Python packages of tools/requirements.txt. Quick if it already does.
set -euo pipefail
cd "$(dirname "$0")/.."

venv=target/venv
cmp -s tools/requirements.txt "$venv/requirements.txt" && exit
python3 -m venv "$venv"
"$venv/bin/pip" install --quiet --disable-pip-version-check --requirement tools/requirements.txt
cp tools/requirements.txt "$venv/requirements.txt"
