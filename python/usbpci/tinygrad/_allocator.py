"""Copies between the host and the GPU."""

import functools
from collections.abc import Callable
from typing import Any

from tinygrad.helpers import PROFILE, TracingKey, cpu_profile
from tinygrad.runtime.support.hcq import HCQBuffer, hcq_profile

import usbpci
from usbpci.tinygrad._direct import Aperture
from usbpci.tinygrad._sdma import STAGING_SIZE, SdmaEngine

# A USB error costs the part that it hits. Parts shrink after one, and then grow again.
SHORTEST_PART, LONGEST_PART = 480 << 10, 60 << 20
ATTEMPTS = 8


class Copies:
    """Mixed into tinygrad's allocator: small copies take the BAR, and others usbpci's streams."""

    dev: Any

    @functools.cached_property
    def aperture(self) -> Aperture:
        return Aperture(self.dev)

    @functools.cached_property
    def copier(self) -> usbpci.Copier:
        gpu, engine = self.dev.iface.pci_dev, SdmaEngine(self.dev)
        return usbpci.Copier(
            gpu.device,
            engine,
            staging=gpu.sram_buffer,
            staging_size=STAGING_SIZE,
            overlap=gpu.overlap,
        )

    def _copyin(self, dest: HCQBuffer, src: memoryview) -> None:
        name, address, data = f"TINY -> {self.dev.device}", int(dest.va_addr), src.cast("B")
        is_small = len(data) < self.copier.crossover.write
        if is_small and (place := self.aperture.find(dest, len(data))):
            with cpu_profile(name, f"{self.dev.device}:COPY"):
                return self.aperture.write(place, data)
        self._copy(name, len(data), lambda at, end: self.copier.write(address + at, data[at:end]))

    def _copyout(self, dest: memoryview, src: HCQBuffer) -> None:
        name, address, data = f"{self.dev.device} -> TINY", int(src.va_addr), dest.cast("B")
        is_small = len(data) < self.copier.crossover.read
        if is_small and (place := self.aperture.find(src, len(data))):
            with cpu_profile(name, f"{self.dev.device}:COPY"):
                return self.aperture.read(place, data)
        self._copy(
            name, len(data), lambda at, end: self.copier.readinto(address + at, data[at:end])
        )

    def copy_from_disk(self, dest: HCQBuffer, src: Any, size: int) -> None:
        self._copyin(dest, src.device.allocator._as_buffer(src)[:size])

    def _copy(self, name: str, size: int, copy: Callable[[int, int], object]) -> None:
        # A kernel may run for longer than a stream waits, and tinygrad knows how to treat a hang.
        self.dev.synchronize()
        description, queue = TracingKey(name, ret=size), self.dev.hw_copy_queue_t
        with hcq_profile(self.dev, PROFILE, description, queue_type=queue, dev_suff="SDMA:0"):
            done, part, failures = 0, LONGEST_PART, 0
            while done < size:
                try:
                    copy(done, end := min(done + part, size))
                    done, part, failures = end, min(2 * part, LONGEST_PART), 0
                except usbpci.Error as error:
                    part, failures = SHORTEST_PART, failures + 1
                    if failures == ATTEMPTS or not _is_passing(error):
                        raise
                    # A failed doorbell makes tinygrad give the GPU up, but SDMA is restarted.
                    self.dev.error_state = None


def _is_passing(error: usbpci.Error) -> bool:
    """Whether the cable is to blame, and still plugged in."""
    is_usb = error.layer == "usb" or isinstance(error, usbpci.IndeterminateError)
    return is_usb and not isinstance(error, usbpci.DisconnectedError)
