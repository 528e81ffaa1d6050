"""The adapter, which puts usbpci under tinygrad's `USB+AMD` device. `usbpci run` installs it."""

import hashlib
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
import tomllib
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from usbpci import BusyError, NotFoundError, UnsupportedError
from usbpci.tinygrad import _run

__all__ = ["SUPPORTED_VERSIONS", "install"]

SUPPORTED_VERSIONS = ("0.14.0",)
_DRIVER = "tinygrad.runtime.ops_amd"
# A checkout keeps a release's number long after it has stopped being that release. So the code
# that the adapter replaces or relies on is compared too.
_DRIVER_FILES = (
    "ops_amd.py",
    "support/hcq.py",
    "support/system.py",
    "support/usb.py",
    "support/am/amdev.py",
    "support/am/ip.py",
)
_DRIVER_SHA256 = "55d6a2538a547667273cedfab6fca7d2034328da530dc06110385759ca6874f8"
_ADVICE = f"run `pip install tinygrad=={SUPPORTED_VERSIONS[-1]}`"


def install() -> None:
    """Make tinygrad reach its AMD GPU through usbpci. Call it before the GPU is first used.

    This does not import tinygrad, which reads its settings from the environment when it is
    imported. `USBPCI_DEVICE` picks the bridge.
    """
    if (version := _version()) not in SUPPORTED_VERSIONS:
        message = f"tinygrad {version} is not supported, only {', '.join(SUPPORTED_VERSIONS)}"
        raise UnsupportedError(message, advice=f"{_ADVICE}, or use `usbpci run`")
    if f"{__name__}._amd" in sys.modules:
        return
    if _DRIVER in sys.modules:
        if any(name.startswith("AMD") for name in sys.modules["tinygrad"].Device._opened_devices):
            raise BusyError("tinygrad has already opened its GPU", advice="call `install` earlier")
        _patch()
    elif _PatchOnImport not in sys.meta_path:
        sys.meta_path.insert(0, _PatchOnImport)


def _choose_route() -> None:
    """Under `usbpci run`, installs the adapter in the driver that was just imported, if it fits."""
    if not (run := _run.current()):
        return
    if reason := _misfit():
        _run.report_unused(run, reason)
        if run.needs_adapter:
            raise UnsupportedError(reason, advice="leave out `--route adapter`")
        return
    # A program that opens tinygrad's USB classes itself passes libusb's handles to this one.
    system = vars(sys.modules["tinygrad.runtime.support.system"])
    their_device = system["USBPCIDevice"]
    _patch()
    system["USBPCIDevice"] = their_device


def _misfit() -> str | None:
    """Why tinygrad will not run the very code that the adapter was written for, if so."""
    if (version := _version()) not in SUPPORTED_VERSIONS:
        return f"the adapter is for tinygrad {SUPPORTED_VERSIONS[-1]}, not {version}"
    for name in "HCQ2", "AMD_DISABLE_SDMA":
        if os.environ.get(name, "0").strip() != "0":
            return f"{name} is set"
    files = [_root() / "tinygrad/runtime" / name for name in _DRIVER_FILES]
    text = "".join(file.read_text(encoding="utf-8") for file in files if file.is_file())
    if hashlib.sha256(text.encode()).hexdigest() != _DRIVER_SHA256:
        return f"the AMD driver in {_root()} is not that of tinygrad {version} as released"
    return None


def _root() -> Path:
    """The directory that holds the tinygrad that an import would find."""
    spec = importlib.util.find_spec("tinygrad")
    if spec is None or spec.origin is None:
        raise NotFoundError("tinygrad is not installed", advice=_ADVICE)
    return Path(spec.origin).parent.parent


def _version() -> str:
    root = _root()
    for installed in importlib.metadata.distributions(name="tinygrad", path=[str(root)]):
        return installed.version
    try:
        checkout = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        if checkout["name"] == "tinygrad":
            return str(checkout["version"])
    except (OSError, KeyError, ValueError):
        pass
    return f"of unknown version in {root}"


def _patch() -> None:
    from usbpci.tinygrad import _amd

    _amd.patch()


class _PatchOnImport:
    """A finder that lets tinygrad's AMD driver load as usual, and then patches it."""

    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return _find_driver(path, _patch) if name == _DRIVER else None


def _find_driver(path: Sequence[str] | None, then: Callable[[], None]) -> ModuleSpec | None:
    """Finds tinygrad's AMD driver, with a loader that calls `then` once the driver has run."""

    class Loader(importlib.machinery.SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            super().exec_module(module)
            then()

    spec = importlib.machinery.PathFinder.find_spec(_DRIVER, path)
    if spec is None or spec.origin is None or not spec.origin.endswith(".py"):
        return None
    spec.loader = Loader(_DRIVER, spec.origin)
    return spec
