"""The `usbpci` tool that pip has installed beside this Python."""

import os
import subprocess
import sys
from pathlib import Path

TOOL = Path(sys.executable).with_name("usbpci")


def run(directory, *arguments, start=(TOOL,), **variables):
    """`directory` is its home too. A variable that is None is removed."""
    places = {name: str(directory) for name in ("HOME", "XDG_CACHE_HOME", "TMPDIR")}
    environment = {**os.environ, "DEV": None, **places, **variables}
    return subprocess.run(
        [*start, *arguments],
        check=False,
        cwd=directory,
        env={name: value for name, value in environment.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=120,
    )
