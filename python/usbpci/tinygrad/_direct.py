"""Small copies through the BAR, kept coherent with the GPU's caches as README.md explains."""

import functools
from typing import Any

from tinygrad.runtime.support.hcq import HCQBuffer
from tinygrad.runtime.support.memory import AddrSpace

from usbpci.tinygrad._view import View


class Aperture:
    def __init__(self, gpu: Any) -> None:
        self._gpu, self._driver = gpu, gpu.iface.dev_impl

    def find(self, buffer: HCQBuffer, size: int) -> View | None:
        """The first `size` bytes of `buffer`, if the BAR shows them in one piece."""
        mapping = getattr(buffer.meta, "mapping", None)
        if mapping is None or mapping.aspace is not AddrSpace.PHYS:
            return None
        skip = buffer.va_addr - mapping.va_addr
        for start, length in mapping.paddrs:
            if 0 <= skip <= length - size and start + skip + size <= self._driver.vram.nbytes:
                place: View = self._driver.vram.view(start + skip, size)
                return place
            skip -= length
        return None

    def write(self, place: View, data: memoryview) -> None:
        self._gpu.synchronize()
        place[:] = data
        self._driver.wreg(self._hdp_flush, 0)

    def read(self, place: View, into: memoryview) -> None:
        gpu = self._gpu
        data = None
        if gpu.error_state is None:
            data = gpu.timeline_signal.poll(gpu.timeline_value - 1, then_read=place)
        gpu.synchronize()
        into[:] = data or place.tobytes()

    @functools.cached_property
    def _hdp_flush(self) -> int:
        """The register that pushes the host's writes into video memory. It never moves."""
        return int(self._driver.reg("regBIF_BX0_REMAP_HDP_MEM_FLUSH_CNTL").read()) // 4
