"""Boots tinygrad on the software GPU, and runs works on it one after another.

Usage: python -m tools.softgpu.driver WORK..., each a name in `works` or a script's full path.
"""

import os
import runpy
import sys
from collections import defaultdict
from types import SimpleNamespace
from typing import Any

from tinygrad.device import Device
from tinygrad.runtime.autogen.am import am
from tinygrad.runtime.support.am import amdev
from tinygrad.tensor import Tensor

from . import meter
from .works import WORKS, load
from .works.steps import free_memory

boot_gpu = amdev.AMDev.__init__


def blank_firmware(_gpu: object) -> SimpleNamespace:
    """Stands in for AMD's files, which the software GPU does not run."""
    system = {am.PSP_FW_TYPE_PSP_SOS: memoryview(bytes(16))}
    return SimpleNamespace(sos_fw=system, ucode_start=defaultdict(int), descs=[])


def boot_metered(driver: Any, pci: Any, *arguments: Any, **options: Any) -> None:
    """Finds the adapter's dock this early, so that a boot that fails has its errors counted."""
    if hasattr(pci, "bridge"):
        meter.dock = meter.Adapter(pci.device)
    elif "SOFTGPU_EXPECTS_ADAPTER" in os.environ:
        raise RuntimeError("`usbpci run` has not taken the adapter")
    boot_gpu(driver, pci, *arguments, **options)


def start() -> None:
    vars(amdev).update(AMFirmware=blank_firmware)
    amdev.AMDev.__init__ = boot_metered  # type: ignore[assignment]
    meter.dock = meter.Library()
    # Compiled submissions run on a thread of the CPU device.
    meter.waits.append(Device["CPU"].synchronize)
    for device in "CPU", "AMD":
        vars(Device[device])["wait_timeout_ms"] = int(os.environ["HCQDEV_WAIT_TIMEOUT_MS"])
    meter.require((Tensor([1.0, 2.0]) + 1).tolist() == [2, 3], "the first kernel")
    meter.note(meter.START, meter.Reading())


def run_script(path: str) -> None:
    sys.argv = [path]
    sys.path.insert(0, os.path.dirname(path))
    sys.modules["meter"] = meter
    with meter.measure("The whole script"):
        runpy.run_path(path, run_name="__main__")
        Device["AMD"].synchronize()


def main(works: list[str]) -> None:
    with meter.reporting():
        start()
        for work in works:
            if work in WORKS:
                load(work)()
            elif os.path.isabs(work):
                run_script(work)
            # Otherwise a later work would pay for freeing this one's memory.
            free_memory()


if __name__ == "__main__":
    main(sys.argv[1:])
