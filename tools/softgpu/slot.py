"""A card behind a switch of its own, played for the simulator by the qtest protocol.

The card does all the work that it can before it answers, as `lockstep=on` expects.
"""

import contextlib
import mmap
import socket
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

ECAM, ECAM_SIZE = 0xB000_0000, 256 << 20
RAM_SIZE, PAGE = 16 << 20, 0x1000
# tinygrad expects the GPU on bus 4, which is where a switch of its own puts it.
ROOT_PORT, UPSTREAM, DOWNSTREAM, GPU = 1 << 15, 1 << 20, 2 << 20, 3 << 20
VIDEO_MEMORY, DOORBELLS, REGISTERS = 0, 2, 5
PREFETCHABLE_64 = 0xC
BARS = {
    VIDEO_MEMORY: (512 << 20, PREFETCHABLE_64),
    DOORBELLS: (2 << 20, PREFETCHABLE_64),
    REGISTERS: (2 << 20, 0),
}
WIDTHS = {"b": 1, "w": 2, "l": 4}
EXPRESS = 0x40


def config_space(vendor: int, device: int, class_code: int, port_type: int) -> bytearray:
    """A header and a PCI Express capability."""
    config = bytearray(PAGE)
    struct.pack_into("<HHHHI", config, 0, vendor, device, 0, 0x10, class_code << 8)
    config[0x0E], config[0x34] = class_code == 0x060400, EXPRESS
    struct.pack_into("<BBH", config, EXPRESS, 0x10, 0, port_type << 4 | 2)
    return config


class Card(ABC):
    """It has the shape that workloads/softgpu.toml describes."""

    def __init__(self) -> None:
        self.config = {
            ROOT_PORT: config_space(0x1B36, 0x000C, 0x060400, 4),
            UPSTREAM: config_space(0x1002, 0x1478, 0x060400, 5),
            DOWNSTREAM: config_space(0x1002, 0x1479, 0x060400, 6),
            GPU: config_space(0x1002, 0x7550, 0x030000, 0),
        }
        self.bases: dict[int, int] = {}
        self.settle_bars()

    @abstractmethod
    def read_bar(self, bar: int, at: int, size: int) -> bytes: ...

    @abstractmethod
    def write_bar(self, bar: int, at: int, data: bytes) -> None: ...

    @abstractmethod
    def work(self) -> None:
        """Runs the card's queues until they are empty or must wait."""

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
        return self.read_bar(*self.decode(address), size)

    def write(self, address: int, data: bytes) -> None:
        if 0 <= address - ECAM < ECAM_SIZE:
            self.write_config((address - ECAM) & -PAGE, address % PAGE, data)
        else:
            self.write_bar(*self.decode(address), data)

    def decode(self, address: int) -> tuple[int, int]:
        for bar, base in self.bases.items():
            if 0 <= address - base < BARS[bar][0]:
                return bar, address - base
        raise ValueError(f"no BAR has the address {address:#x}")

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


def serve(directory: Path, new_card: Callable[[mmap.mmap], Card]) -> None:
    """Gives each connection a new card, which reaches the bridge's memory through a shared file."""
    with open(directory / "ram", "w+b") as file, socket.socket(socket.AF_UNIX) as listener:
        file.truncate(RAM_SIZE)
        ram = mmap.mmap(file.fileno(), RAM_SIZE)
        listener.bind(str(directory / "qtest"))
        listener.listen()
        print("listening", flush=True)
        while True:
            with listener.accept()[0] as peer, contextlib.suppress(ConnectionError):
                new_card(ram).serve(peer)
