"""Runs an unchanged tinygrad script or module on usbpci."""

import importlib.util
import os
import runpy
import sys

from usbpci import Error, UnsupportedError
from usbpci import __main__ as tool
from usbpci.tinygrad import _misfit, install
from usbpci.tinygrad._options import NEEDS_A_GPU, safe_uploads, setting

USAGE = """\
usage: python -m usbpci.tinygrad SCRIPT [ARGUMENT...]
       python -m usbpci.tinygrad -m MODULE [ARGUMENT...]

Runs a tinygrad program as `usbpci run -- python` does, but takes its options
from the environment. USBPCI_DEVICE picks the bridge. DEV is USB+AMD unless it
is set."""


def refuse(problem: str, status: int) -> int:
    print(f"usbpci.tinygrad: {problem}", file=sys.stderr)
    return status


def run_on_library(arguments: list[str]) -> int:
    if setting("DEVICE").lower().startswith("sim:") and "qtest" not in setting("DEVICE").lower():
        print(f"usbpci.tinygrad: warning: {NEEDS_A_GPU}", file=sys.stderr)
    options = {
        "--fast": setting("FAST") not in ("", "0"),
        "--field-requests": setting("FIELD_REQUESTS") not in ("", "0"),
        "--safe-uploads": safe_uploads(),
        f"--gap-us={setting('GAP_US')}": setting("GAP_US"),
        f"--capture={setting('CAPTURE')}": setting("CAPTURE"),
    }
    chosen = [option for option, is_set in options.items() if is_set]
    return tool.main(["run", *chosen, "--", sys.executable, *arguments])


def main(arguments: list[str]) -> int:
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return 0
    is_module = arguments[:1] == ["-m"]
    command = arguments[is_module:]
    if not command or command[0].startswith("-"):
        return refuse(f"name a script or a module\n{USAGE}", 2)
    program = command[0]
    if is_module and importlib.util.find_spec(program.partition(".")[0] or "-") is None:
        return refuse(f"there is no module {program!r}", 2)
    if not is_module:
        if not os.path.exists(program):
            return refuse(f"there is no script {program!r}", 2)
        if not sys.flags.safe_path:
            # As `python SCRIPT` does, in place of the current directory that `-m` put there.
            sys.path[0] = os.path.dirname(os.path.realpath(program))
    os.environ.setdefault("DEV", "USB+AMD")
    try:
        if _misfit():
            return run_on_library(arguments)
        install()
    except Error as error:
        return refuse(str(error), 1)
    sys.argv = command
    try:
        if is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(program, run_name="__main__")
    except UnsupportedError as error:
        # The set-up is at fault, so the program's traceback would only hide the advice.
        return refuse(str(error), 1)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
