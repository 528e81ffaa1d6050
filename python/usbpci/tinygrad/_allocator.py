"""Copies between the host and the GPU.

An upload costs a submission before it and a wait after it, which take as long as 300 KB of data.
So short uploads are held back, and go as one as soon as anything could notice them: a
submission, a wait for the GPU, or a copy of another kind. tinygrad's own uploads to a card in a
slot are not over when they return either.
"""

import functools
import gc
from collections.abc import Callable
from typing import Any

from tinygrad.helpers import PROFILE, TracingKey, cpu_profile
from tinygrad.runtime.support.hcq import HCQBuffer, hcq_profile

import usbpci
from usbpci.tinygrad._direct import Aperture
from usbpci.tinygrad._sdma import STAGING_SIZE, SdmaEngine

# Beyond this, the host takes longer to copy the data aside than joining it saves.
MOST_HELD_BYTES = 4 << 20
# Each takes at least one of the USB stack's scarce buffers.
MOST_HELD_UPLOADS = 8


class Copies:
    """Mixed into tinygrad's allocator: small copies take the BAR, and others usbpci's streams."""

    dev: Any
    # The address and data of each. While there are any, the GPU has no work.
    _held: tuple[tuple[int, bytes], ...] = ()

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
        # A buffer with a view can be read behind our back.
        if len(data) <= MOST_HELD_BYTES and dest.view is None and not PROFILE:
            return self._hold(address, bytes(data))
        self._copy(name, len(data), lambda: self.copier.write(address, data))

    def _copyout(self, dest: memoryview, src: HCQBuffer) -> None:
        name, address, data = f"{self.dev.device} -> TINY", int(src.va_addr), dest.cast("B")
        self.send_held()
        is_small = len(data) < self.copier.crossover.read
        if is_small and (place := self.aperture.find(src, len(data))):
            with cpu_profile(name, f"{self.dev.device}:COPY"):
                return self.aperture.read(place, data)
        self._copy(name, len(data), lambda: self.copier.readinto(address, data))

    def copy_from_disk(self, dest: HCQBuffer, src: Any, size: int) -> None:
        self._copyin(dest, src.device.allocator._as_buffer(src)[:size])

    def send_held(self) -> None:
        """Makes the uploads that are held back. If that fails, they are held again."""
        if not (held := self._held):
            return
        if self.dev.error_state is not None:
            raise self.dev.error_state
        # A collection could free a buffer that they are on their way to.
        collects = gc.isenabled()
        try:
            gc.disable()
            self._held = ()
            self.copier._write_together(held)
        except BaseException:
            self._held = held
            raise
        finally:
            if collects:
                gc.enable()

    def _hold(self, address: int, data: bytes) -> None:
        has_room = sum(len(earlier) for _, earlier in self._held) + len(data) <= MOST_HELD_BYTES
        if not (has_room and 0 < len(self._held) < MOST_HELD_UPLOADS):
            self.dev.synchronize()
        self._held += ((address, data),)

    def _copy(self, name: str, size: int, copy: Callable[[], object]) -> None:
        # A kernel may run for longer than a stream waits, and tinygrad knows how to treat a hang.
        self.dev.synchronize()
        description, queue = TracingKey(name, ret=size), self.dev.hw_copy_queue_t
        with hcq_profile(self.dev, PROFILE, description, queue_type=queue, dev_suff="SDMA:0"):
            copy()
