"""Puts the software GPU of a tinygrad checkout in the simulator's slot.

Usage: python -m tools.softgpu.gpu DIRECTORY, with the checkout on PYTHONPATH.
"""

import ctypes
import importlib
import mmap
import os
import sys
from pathlib import Path
from typing import Any

from .meter import SKIP_KERNELS
from .slot import PAGE, RAM_SIZE, REGISTERS, VIDEO_MEMORY, Card, serve

RING_ENABLE = 1
ASK_FOR_LEVEL_COUNT, CLOCK_LEVELS = 0xFF, 2

model: Any = importlib.import_module("test.mockgpu.am.amgpu")
queues: Any = importlib.import_module("test.mockgpu.amd.amdgpu")


class SoftwareGpu(Card):
    def __init__(self, ram: mmap.mmap) -> None:
        super().__init__()
        self.gpu = model.MockAMGPU()
        self.video_memory = memoryview(self.gpu.vram).cast("B")
        host_address = ctypes.addressof(ctypes.c_char.from_buffer(ram))
        self.gpu._sysmem_map.update((at, host_address + at) for at in range(0, RAM_SIZE, PAGE))
        blocks = self.gpu.mmio.blocks
        self.power_reply = next(it for it in blocks if isinstance(it, model.MockSMU))._c2pmsg_82
        copy_engine = next(it for it in blocks if isinstance(it, model.MockSDMA))
        self.copy_ring_control = copy_engine.reg("regSDMA0_QUEUE0_RB_CNTL")
        self.write_pointers: dict[Any, Any] = {}

    def __del__(self) -> None:
        # The model never unmaps its video memory.
        os.ftruncate(self.gpu.vram_fd, 0)

    def read_bar(self, bar: int, at: int, size: int) -> bytes:
        if bar == VIDEO_MEMORY:
            return bytes(self.video_memory[at : at + size])
        value: int = self.gpu.mmio[at // 4] if bar == REGISTERS else 0
        # The model's power controller echoes a question, which would mean millions of levels.
        if at // 4 == self.power_reply and value & 0xFF == ASK_FOR_LEVEL_COUNT:
            value = CLOCK_LEVELS
        return value.to_bytes(4, "little")[at % 4 :][:size]

    def write_bar(self, bar: int, at: int, data: bytes) -> None:
        if bar == VIDEO_MEMORY:
            self.video_memory[at : at + len(data)] = data
        elif bar == REGISTERS:
            self.gpu.mmio[at // 4] = int.from_bytes(data, "little")
            if at // 4 == self.copy_ring_control and not data[0] & RING_ENABLE:
                # The model would keep running a ring that has been switched off.
                self.gpu.queues[:] = [
                    it for it in self.gpu.queues if not isinstance(it, queues.SDMAExecutor)
                ]
        elif at % 8 == 4:
            self.ring()

    def ring(self) -> None:
        """The model watches its write pointers in memory. It may see them only at a doorbell."""
        for queue in self.gpu.queues:
            queue.wptr = [self.write_pointers.setdefault(queue, queue.wptr)[0]]
        self.work()

    def work(self) -> None:
        rung = [queue for queue in self.gpu.queues if queue in self.write_pointers]
        while any(queue.executing and queue.execute() for queue in rung):
            pass


def main(directory: Path) -> None:
    run_kernel, skip = queues.remu.run_asm, directory / SKIP_KERNELS
    queues.remu.run_asm = lambda *arguments: 0 if skip.exists() else run_kernel(*arguments)
    serve(directory, SoftwareGpu)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
