#!/bin/bash
# tinygrad's own client against `usbpci serve`, on loopback, with a simulated bridge behind it.
set -euo pipefail

tools/venv.sh
work=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$work"' EXIT

mkfifo "$work/selectors"
target/debug/usbpci -d sim:rx7900xtx serve --listen 127.0.0.1:0 >"$work/selectors" &
server=$!
read -r -t 60 selector _ <"$work/selectors"
address=${selector#tcp:}

# tinygrad keeps a lock file for each card in the temporary directory.
REMOTE=${address%/*} TMPDIR=$work timeout 120 target/venv/bin/python tools/remote/tinygrad_client.py check

# The server's exit status says whether the simulator saw a violation.
stopping=$server
server=
kill "$stopping"
wait "$stopping"
echo "tinygrad's remote client: ok"
