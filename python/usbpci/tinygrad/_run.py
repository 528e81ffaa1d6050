"""The adapter under `usbpci run`: the docks that it opens, and what it reports to the launcher."""

import functools
import json
import os
import sys
import threading
from contextlib import suppress
from typing import TYPE_CHECKING

import usbpci
from usbpci import _native

if TYPE_CHECKING:
    from usbpci._native import Run

# In seconds. A program that is killed loses at most this much of its counts.
REPORT_INTERVAL = 1
MOST_VIOLATIONS = 100


@functools.cache
def current() -> "Run | None":
    # Windows has no `usbpci run`.
    return _native.Run.current() if os.name == "posix" else None


def report_unused(run: "Run", reason: str) -> None:
    """Tells the launcher why the adapter is left out."""
    _save(run, {}, route_reason=reason)


def open_dock(run: "Run", selector: str) -> usbpci.Device:
    if (pid := os.getpid()) not in _reporters:
        _reporters[pid] = _Reporter(run)
    return _reporters[pid].open(selector)


def finish() -> None:
    if reporter := _reporters.pop(os.getpid(), None):
        reporter.finish()


def _save(run: "Run", docks: dict[usbpci.Device, usbpci.UsbCounters], **findings: object) -> None:
    tally = {
        name: sum(getattr(counters, name) for counters in docks.values())
        for name in ("transfers", "errors", "recoveries")
    }
    run.save(json.dumps({"requests": 0, **tally, **findings}))


class _Reporter:
    """Keeps the launcher informed of the docks that this process has opened."""

    def __init__(self, run: "Run") -> None:
        self.run = run
        # The last counts of each dock, which outlast its closing.
        self.docks: dict[usbpci.Device, usbpci.UsbCounters] = {}
        self.failure: str | None = None
        self.lost_writes = False
        self.saving, self.has_finished = threading.Lock(), threading.Event()
        threading.Thread(target=self.keep_saving, name="usbpci-report", daemon=True).start()
        # Its workers end by `os._exit`, which runs no `atexit` handler.
        if (
            multiprocessing := sys.modules.get("multiprocessing")
        ) and multiprocessing.parent_process():
            multiprocessing.util.Finalize(None, finish, exitpriority=0)

    def open(self, selector: str) -> usbpci.Device:
        try:
            device = self.run.open(selector)
            self.docks = {**self.docks, device: usbpci.UsbCounters(0, 0, 0, 0)}
            return device
        except usbpci.Error as error:
            self.failure = str(error)
            raise
        finally:
            self.save()

    def keep_saving(self) -> None:
        while not self.has_finished.wait(REPORT_INTERVAL):
            self.save()

    def save(self) -> None:
        with self.saving:
            docks, violations = self.docks, []
            for device in docks:
                with suppress(usbpci.Error):
                    violations += device.simulator.violations if device.simulator else []
                    if device.bridge:
                        docks[device] = device.bridge.counters
            _save(
                self.run,
                docks,
                route="adapter",
                was_opened=bool(docks),
                failure=self.failure,
                lost_writes=self.lost_writes,
                violation_count=len(violations),
                violations=violations[:MOST_VIOLATIONS],
            )

    def finish(self) -> None:
        self.has_finished.set()
        uncaught = getattr(sys, "last_value", None)
        if ours := _our_error(uncaught):
            self.failure = str(ours)
        for device in self.docks if uncaught is None else ():
            try:
                device.flush()
            except usbpci.StaleError:
                pass
            except usbpci.Error as error:
                self.failure, self.lost_writes = str(error), True
        self.save()


# By process ID, since a forked child inherits its parent's.
_reporters: dict[int, _Reporter] = {}


def _our_error(error: BaseException | None) -> usbpci.Error | None:
    """The error of usbpci behind `error`. tinygrad wraps what its devices raise."""
    if error is None or isinstance(error, usbpci.Error):
        return error
    grouped = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return next(filter(None, map(_our_error, (*grouped, error.__context__))), None)
