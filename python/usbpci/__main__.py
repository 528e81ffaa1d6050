"""`python -m usbpci` starts the `usbpci` tool that was installed with this package."""

import importlib.metadata
import os
import subprocess
import sys


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    packages = importlib.metadata.distributions(name="usbpci")
    files = (file for package in packages for file in package.files or ())
    tools = (str(file.locate()) for file in files if file.name in ("usbpci", "usbpci.exe"))
    if not (tool := next(filter(os.path.isfile, tools), None)):
        print("error: this package lacks the usbpci tool; install it with pip", file=sys.stderr)
        return 1
    if sys.platform == "win32":
        return subprocess.call([tool, *arguments])
    os.execv(tool, [tool, *arguments])


if __name__ == "__main__":
    sys.exit(main())
