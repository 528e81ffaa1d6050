"""Notes what the parts of a program cost on the dock.

A script of your own marks them with `from meter import measure`.
"""

import ctypes
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

# While the card's directory has this file, the card runs no kernels.
SKIP_KERNELS = "skip-kernels"
START, UNSHOWN = "Start to the first kernel", "warm-up"


class Reading(NamedTuple):
    transfers: int = 0
    errors: int = 0
    microseconds: int = 0
    violations: int = 0


class WrongResult(Exception):
    """The card has computed or returned something other than it should."""


class Adapter:
    def __init__(self, device: Any) -> None:
        self.bridge, self.simulator = device.bridge, device.simulator

    def read(self) -> Reading:
        self.bridge.send()
        usb, dock = self.bridge.counters, self.simulator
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


dock: Adapter | Library | None = None
# What must be called before the program's traffic is complete.
waits: list[Callable[[], object]] = []
_parts: dict[str, list[dict[str, int]]] = defaultdict(list)


def card_file(name: str) -> Path:
    return Path(os.environ["SOFTGPU_CARD"], name)


def require(is_right: object, what: str) -> None:
    if not is_right and not card_file(SKIP_KERNELS).exists():
        raise WrongResult(what)


@contextmanager
def measure(name: str, size: int = 0, is_shown: bool = True) -> Iterator[None]:
    """The table shows the median of the parts of one name, or their best rate if `size` is given."""
    name = name if is_shown else UNSHOWN
    before = _mark(name)
    yield
    note(name, before, size)


def note(name: str, since: Reading, size: int = 0) -> None:
    now = _mark("end")
    transfers, microseconds = now.transfers - since.transfers, now.microseconds - since.microseconds
    _parts[name].append({"transfers": transfers, "microseconds": microseconds, "size": size})
    _save(now)


@contextmanager
def reporting() -> Iterator[None]:
    """Leaves a report, however the program ends."""
    failure = None
    try:
        yield
    except BaseException as error:
        failure = f"{type(error).__name__}: {error}"
        raise
    finally:
        _save(dock.read() if dock else Reading(), failure)


def _mark(text: str) -> Reading:
    for wait in waits:
        wait()
    if dock is None:
        return Reading()
    reading = dock.read()
    dock.mark(text)
    return reading


def _save(reading: Reading, failure: str | None = None) -> None:
    report = {"parts": _parts, "failure": failure, **reading._asdict()}
    Path(os.environ["SOFTGPU_REPORT"]).write_text(json.dumps(report), "utf-8")
