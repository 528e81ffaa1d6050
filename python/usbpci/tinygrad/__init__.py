"""Puts usbpci under tinygrad's `USB+AMD` device: `python -m usbpci.tinygrad SCRIPT`."""

import hashlib
import importlib.machinery
import importlib.metadata
import importlib.util
import os
import sys
import tomllib
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from usbpci import BusyError, NotFoundError, UnsupportedError

__all__ = ["SUPPORTED_VERSIONS", "install"]

SUPPORTED_VERSIONS = ("0.14.0",)
NEEDS_A_GPU = (
    "the simulator's cards have a GPU's shape but not its logic: use a real dock, or tinygrad's "
    "software GPU with `tools/softgpu.sh`"
)
_DRIVER = "tinygrad.runtime.ops_amd"
# A checkout keeps a release's number long after it has stopped being that release.
_DRIVER_SHA256 = "b6db6e544770009b5dc8c8b8989b397ae61ba34ddf1aa2c1fc7892777988b040"
_ADVICE = f"run `pip install tinygrad=={SUPPORTED_VERSIONS[-1]}`"


def install() -> None:
    """Make tinygrad reach its AMD GPU through usbpci. Call it before the GPU is first used.

    This does not import tinygrad, which reads its settings from the environment when it is
    imported. `USBPCI_DEVICE` picks the bridge.
    """
    if (version := _version()) not in SUPPORTED_VERSIONS:
        message = f"tinygrad {version} is not supported, only {', '.join(SUPPORTED_VERSIONS)}"
        raise UnsupportedError(message, advice=f"{_ADVICE}, or use `python -m usbpci.tinygrad`")
    if f"{__name__}._amd" in sys.modules:
        return
    if _DRIVER in sys.modules:
        if any(name.startswith("AMD") for name in sys.modules["tinygrad"].Device._opened_devices):
            raise BusyError("tinygrad has already opened its GPU", advice="call `install` earlier")
        _patch()
    elif _PatchOnImport not in sys.meta_path:
        sys.meta_path.insert(0, _PatchOnImport)


def _adapter_fits() -> bool:
    """Whether tinygrad will run the very code that the adapter was written for."""
    if _version() not in SUPPORTED_VERSIONS or os.environ.get("HCQ2", "0").strip() != "0":
        return False
    driver = _root() / f"{_DRIVER.replace('.', '/')}.py"
    text = driver.read_text(encoding="utf-8") if driver.is_file() else ""
    return hashlib.sha256(text.encode()).hexdigest() == _DRIVER_SHA256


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
        if name != _DRIVER:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is not None and spec.origin is not None:
            spec.loader = _PatchingLoader(name, spec.origin)
        return spec


class _PatchingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _patch()
