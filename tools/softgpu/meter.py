"""Runs a tinygrad script on the software GPU, and notes what its parts cost on the dock.

Usage: meter.py REPORT SCRIPT. The script may mark parts with `from meter import measure`.
"""

import ctypes
import json
import os
import runpy
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NamedTuple

from tinygrad.device import Device
from tinygrad.runtime.autogen.am import am
from tinygrad.runtime.support.am import amdev


class Reading(NamedTuple):
    transfers: int
    errors: int
    microseconds: int
    violations: int


class Adapter:
    def __init__(self, gpu: Any) -> None:
        self.device = gpu.iface.pci_dev.device

    def read(self) -> Reading:
        self.device.bridge.send()
        usb, dock = self.device.bridge.counters, self.device.simulator
        return Reading(usb.transfers, usb.errors, round(dock.time * 1e6), len(dock.violations))

    def mark(self, text: str) -> None:
        pass


class Library:
    def __init__(self) -> None:
        self.library = ctypes.CDLL(os.environ["LIBUSB_PATH"])

    def read(self) -> Reading:
        self.library.usbpci_counters(counts := (ctypes.c_uint64 * 6)(), len(counts))
        _requests, transfers, errors, _recoveries, microseconds, violations = counts
        return Reading(transfers, errors, microseconds, violations)

    def mark(self, text: str) -> None:
        self.library.usbpci_mark(text.encode())


def blank_firmware(_gpu: object) -> SimpleNamespace:
    """Stands in for AMD's files, which the software GPU does not run."""
    system = {am.PSP_FW_TYPE_PSP_SOS: memoryview(bytes(16))}
    return SimpleNamespace(sos_fw=system, ucode_start=defaultdict(int), descs=[])


parts: dict[str, list[dict[str, int]]] = defaultdict(list)
dock: Adapter | Library


@contextmanager
def measure(name: str, size: int = 0) -> Iterator[None]:
    """The table shows the median of the parts of one name, and a rate if they move `size` bytes."""
    before = settled_reading()
    dock.mark(name)
    yield
    after = settled_reading()
    dock.mark("end")
    transfers, microseconds = (
        after.transfers - before.transfers,
        after.microseconds - before.microseconds,
    )
    parts[name].append({"transfers": transfers, "microseconds": microseconds, "size": size})


def settled_reading() -> Reading:
    # Compiled submissions run on a thread of the CPU device.
    Device["CPU"].synchronize()
    return dock.read()


def main(report: str, script: str) -> None:
    global dock
    vars(amdev).update(AMFirmware=blank_firmware)
    gpu = Device["AMD"]
    dock = Adapter(gpu) if "usbpci.tinygrad._amd" in sys.modules else Library()
    boot = settled_reading()
    parts["boot"].append({"transfers": boot.transfers, "microseconds": boot.microseconds})
    sys.argv = [script]
    sys.path.insert(0, os.path.dirname(script))
    sys.modules["meter"] = sys.modules[__name__]
    with measure("script"):
        runpy.run_path(script, run_name="__main__")
        gpu.synchronize()
    if len(parts) > 2:
        del parts["script"]
    with open(report, "w", encoding="utf-8") as file:
        json.dump({"parts": parts, **settled_reading()._asdict()}, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
