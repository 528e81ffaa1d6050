"""Puts the software GPU of a tinygrad checkout in the simulator's slot, as a qtest peer.

Usage: card.py SOCKET RAM_FILE, with the checkout on PYTHONPATH. Each connection gets a new GPU,
which does all the work that it can before it answers, as `lockstep=on` expects.
"""

import ctypes
import importlib
import mmap
import socket
import struct
import sys
from typing import Any

ECAM, ECAM_SIZE = 0xB000_0000, 256 << 20
RAM_SIZE, PAGE = 16 << 20, 0x1000
# tinygrad expects the GPU on bus 4, which is where a switch of its own puts it.
ROOT_PORT, UPSTREAM, DOWNSTREAM, GPU = 1 << 15, 1 << 20, 2 << 20, 3 << 20
VIDEO_MEMORY, DOORBELLS, REGISTERS = 0, 2, 5
PREFETCHABLE_64 = 0xC
WIDTHS = {"b": 1, "w": 2, "l": 4}
EXPRESS = 0x40
RING_ENABLE = 1
ASK_FOR_LEVEL_COUNT, CLOCK_LEVELS = 0xFF, 2

model: Any = importlib.import_module("test.mockgpu.am.amgpu")
queues: Any = importlib.import_module("test.mockgpu.amd.amdgpu")
BARS = {
    VIDEO_MEMORY: (model.VRAM_SIZE, PREFETCHABLE_64),
    DOORBELLS: (2 << 20, PREFETCHABLE_64),
    REGISTERS: (2 << 20, 0),
}


def config_space(vendor: int, device: int, class_code: int, port_type: int) -> bytearray:
    """A header and a PCI Express capability."""
    config = bytearray(PAGE)
    struct.pack_into("<HHHHI", config, 0, vendor, device, 0, 0x10, class_code << 8)
    config[0x0E], config[0x34] = class_code == 0x060400, EXPRESS
    struct.pack_into("<BBH", config, EXPRESS, 0x10, 0, port_type << 4 | 2)
    return config


class Card:
    def __init__(self, ram: mmap.mmap) -> None:
        self.gpu = model.MockAMGPU()
        self.video_memory = memoryview(self.gpu.vram).cast("B")
        host_address = ctypes.addressof(ctypes.c_char.from_buffer(ram))
        self.gpu._sysmem_map.update((at, host_address + at) for at in range(0, RAM_SIZE, PAGE))
        blocks = self.gpu.mmio.blocks
        self.power_reply = next(it for it in blocks if isinstance(it, model.MockSMU))._c2pmsg_82
        copy_engine = next(it for it in blocks if isinstance(it, model.MockSDMA))
        self.copy_ring_control = copy_engine.reg("regSDMA0_QUEUE0_RB_CNTL")
        self.config = {
            ROOT_PORT: config_space(0x1B36, 0x000C, 0x060400, 4),
            UPSTREAM: config_space(0x1002, 0x1478, 0x060400, 5),
            DOWNSTREAM: config_space(0x1002, 0x1479, 0x060400, 6),
            GPU: config_space(0x1002, 0x7550, 0x030000, 0),
        }
        self.bases: dict[int, int] = {}
        self.write_pointers: dict[Any, Any] = {}
        self.settle_bars()

    def serve(self, peer: socket.socket) -> None:
        unread = b""
        while received := peer.recv(1 << 16):
            *lines, unread = (unread + received).split(b"\n")
            peer.sendall("".join(self.answer(*line.decode().split()) for line in lines).encode())

    def answer(self, verb: str, address: str, value: str | None = None) -> str:
        if verb == "outl":
            return "OK\n"
        if value is not None:
            self.write(int(address, 16), int(value, 16).to_bytes(WIDTHS[verb[-1]], "little"))
            return "OK\n"
        self.work()
        found = self.read(int(address, 16), WIDTHS[verb[-1]])
        return f"OK {int.from_bytes(found, 'little'):#x}\n"

    def read(self, address: int, size: int) -> bytes:
        if 0 <= address - ECAM < ECAM_SIZE:
            config = self.config.get((address - ECAM) & -PAGE)
            return b"\xff" * size if config is None else bytes(config[address % PAGE :][:size])
        bar, at = self.decode(address)
        if bar == VIDEO_MEMORY:
            return bytes(self.video_memory[at : at + size])
        value: int = self.gpu.mmio[at // 4] if bar == REGISTERS else 0
        # The model's power controller echoes a question, which would mean millions of levels.
        if at // 4 == self.power_reply and value & 0xFF == ASK_FOR_LEVEL_COUNT:
            value = CLOCK_LEVELS
        return value.to_bytes(4, "little")[at % 4 :][:size]

    def write(self, address: int, data: bytes) -> None:
        if 0 <= address - ECAM < ECAM_SIZE:
            return self.write_config((address - ECAM) & -PAGE, address % PAGE, data)
        bar, at = self.decode(address)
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

    def decode(self, address: int) -> tuple[int, int]:
        offsets = ((bar, address - base) for bar, base in self.bases.items())
        return next((bar, at) for bar, at in offsets if 0 <= at < BARS[bar][0])

    def write_config(self, function: int, at: int, data: bytes) -> None:
        config = self.config[function]
        for offset, byte in enumerate(data, at):
            is_bar = 0x10 <= offset < (0x28 if function == GPU else 0x18)
            is_window = function != GPU and 0x18 <= offset < 0x34
            if (is_bar and function == GPU) or is_window or offset in (4, 5, 0x3E):
                config[offset] = byte
        self.settle_bars()

    def settle_bars(self) -> None:
        """Keeps only the bits that each BAR implements, and notes where it lies."""
        written, settled = self.config[GPU][0x10:0x28], bytearray(24)
        for bar, (size, kind) in BARS.items():
            width = 8 if kind == PREFETCHABLE_64 else 4
            self.bases[bar] = int.from_bytes(written[4 * bar :][:width], "little") & -size
            settled[4 * bar : 4 * bar + width] = (self.bases[bar] | kind).to_bytes(width, "little")
        self.config[GPU][0x10:0x28] = settled

    def ring(self) -> None:
        """The model watches its write pointers in memory. It may see them only at a doorbell."""
        for queue in self.gpu.queues:
            queue.wptr = [self.write_pointers.setdefault(queue, queue.wptr)[0]]
        self.work()

    def work(self) -> None:
        rung = [queue for queue in self.gpu.queues if queue in self.write_pointers]
        while any(queue.executing and queue.execute() for queue in rung):
            pass


def main(socket_path: str, ram_path: str) -> None:
    with open(ram_path, "w+b") as file, socket.socket(socket.AF_UNIX) as listener:
        file.truncate(RAM_SIZE)
        ram = mmap.mmap(file.fileno(), RAM_SIZE)
        listener.bind(socket_path)
        listener.listen()
        print("listening", flush=True)
        while True:
            with listener.accept()[0] as peer:
                try:
                    Card(ram).serve(peer)
                except ConnectionError:
                    pass


if __name__ == "__main__":
    main(*sys.argv[1:])
