"""tinygrad's SDMA queue as the engine of usbpci's streams."""

from array import array
from collections.abc import Sequence
from typing import Any

from tinygrad.helpers import data64_le
from tinygrad.runtime.support.hcq import HCQBuffer

from usbpci import Await, Copy, CopyEngine, Store, UnsupportedError

EQUAL = 3
RETRY_FOREVER = 0xFFF
# The SRAM is the streams' up to here. Long runs of packets pass through the rest.
STAGING_SIZE, PACKET_ROOM = 480 << 10, 32 << 10
# The bytes of packets that take as long through the BAR as the detour does, on the simulator.
DETOUR = {"field": 3300, "usbpci": 1800}
# A copy and a write.
LOADER_SIZE = 4 * (7 + 5)
# About 20 ms. SDMA takes longer only while it waits for an earlier piece.
MOST_LOOKS = 200


class SdmaEngine(CopyEngine):
    """Its card addresses are the GPU's virtual ones.

    Copies are over when they return, so they take no part in tinygrad's timeline. One that
    fails therefore leaves nothing for tinygrad to wait for.
    """

    polls_markers = True
    # An upload of 60 MiB, which is 25 KiB of packets, in a ring of 1 MiB.
    depth = 324

    def __init__(self, gpu: Any) -> None:
        if gpu.hw_copy_queue_t is None:
            message = "copies over USB need the GPU's SDMA engine"
            raise UnsupportedError(message, "dma", "unset AMD_DISABLE_SDMA")
        self._gpu, self._pending = gpu, gpu.hw_copy_queue_t()
        self._windows = [gpu.iface.copy_bufs[0], gpu.iface.sys_buf, gpu.iface.cq_buf]
        self._dock = gpu.iface.pci_dev
        self._loads_done = self._dock.device.alloc_dma(4, "polled", align=4)
        self._loads, self._is_loaded = 0, False
        sdma = gpu.sdma
        self._poll_header = (
            sdma.SDMA_OP_POLL_REGMEM
            | sdma.SDMA_PKT_POLL_REGMEM_HEADER_FUNC(EQUAL)
            | sdma.SDMA_PKT_POLL_REGMEM_HEADER_MEM_POLL(1)
        )
        self._poll_pace = sdma.SDMA_PKT_POLL_REGMEM_DW5_INTERVAL(4)
        self._poll_pace |= sdma.SDMA_PKT_POLL_REGMEM_DW5_RETRY_COUNT(RETRY_FOREVER)

    def queue(self, commands: Sequence[Await | Copy | Store]) -> None:
        for command in commands:
            chip = self._mapped(command.bus)
            match command:
                case Await(value=value):
                    address = data64_le(chip.va_addr)
                    self._pending.q(self._poll_header, *address, value, 0xFFFFFFFF, self._poll_pace)
                case Copy(to_card=True, card=card, size=size):
                    self._pending.copy(HCQBuffer(card, size), chip, size)
                case Copy(card=card, size=size):
                    self._pending.copy(chip, HCQBuffer(card, size), size)
                case Store(value=value):
                    self._pending.write(chip, value)
        self._is_loaded = self._load_by_dma(array("I", self._pending._q).tobytes())

    def start(self) -> None:
        ready, self._pending = self._pending, self._gpu.hw_copy_queue_t()
        if self._is_loaded:
            ring = self._gpu.sdma_queue(0)
            ring.put_value += 4 * len(ready._q)
            ring.signal_doorbell(self._gpu)
        else:
            ready.submit(self._gpu)

    def abort(self) -> None:
        """Restart SDMA, as tinygrad does between one run and the next."""
        self._pending = self._gpu.hw_copy_queue_t()
        sdma = self._gpu.iface.dev_impl.sdma
        sdma.fini_hw()
        sdma.init_hw()
        for ring in self._gpu.sdma_queues.values():
            ring.put_value = ring.read_ptr[0] = ring.write_ptr[0] = 0
            sdma.setup_ring(*ring.params)

    def _load_by_dma(self, packets: bytes) -> bool:
        """Has SDMA copy `packets` into its own ring, past the write pointer, if that is quicker.

        Unless it confirms that, they go to the same place through the BAR.
        """
        detour = DETOUR.get(self._dock.bridge.firmware, DETOUR["field"])
        if not detour < len(packets) <= PACKET_ROOM:
            return False
        ring, size = self._gpu.sdma_queue(0), len(packets)
        place = ring.put_value % ring.ring.nbytes + LOADER_SIZE
        if place + size >= ring.ring.nbytes:
            return False
        sram, self._loads = self._dock.sram_buffer, self._loads % 255 + 1
        sram.write(STAGING_SIZE, packets)
        loader = self._gpu.hw_copy_queue_t()
        source = self._mapped(sram.bus_address + STAGING_SIZE)
        loader.copy(HCQBuffer(ring.params[0] + place, size), source, size)
        loader.write(self._mapped(self._loads_done.bus_address), self._loads)
        if 4 * len(loader._q) != LOADER_SIZE:
            return False
        loader.submit(self._gpu)
        return any(self._loads_done.read(0, 1)[0] == self._loads for _ in range(MOST_LOOKS))

    def _mapped(self, bus: int) -> HCQBuffer:
        """The place at which the GPU sees the chip's memory at `bus`."""
        for window in self._windows:
            offset = bus - window.meta.mapping.paddrs[0][0]
            if 0 <= offset < window.size:
                return HCQBuffer(window.va_addr + offset, window.size - offset)
        raise UnsupportedError(f"tinygrad has not mapped the bus address {bus:#x}", "dma")
