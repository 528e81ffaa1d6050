"""Waits for tinygrad's AMD driver to be imported, and then offers it usbpci's adapter.

Under `usbpci run`, `usbpci.pth` imports this at the start of every Python process. Most of them
never use tinygrad, so it stands outside the package, which it imports only when it is needed.
"""

import atexit
import sys

# Importing `typing` would slow each start.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec


class DriverFinder:
    @staticmethod
    def find_spec(
        name: str, path: "Sequence[str] | None", target: object = None
    ) -> "ModuleSpec | None":
        if name != "tinygrad.runtime.ops_amd":
            return None
        try:
            from usbpci.tinygrad import _choose_route, _find_driver
        except ImportError:
            # Something else has the package's name on this program's path. The library will do.
            return None
        return _find_driver(path, _choose_route)


# Registered before tinygrad's own handler, so it runs after tinygrad has shut the GPU down.
@atexit.register
def finish() -> None:
    if run := sys.modules.get("usbpci.tinygrad._run"):
        run.finish()


sys.meta_path.insert(0, DriverFinder)
