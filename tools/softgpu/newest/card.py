"""A card that copies and computes. Its commands are as long as those of an AMD GPU's copy engine.

Usage: python -m tools.softgpu.newest.card DIRECTORY
"""

import mmap
import struct
import sys
from enum import IntEnum
from functools import reduce
from operator import xor
from pathlib import Path

from ..slot import BARS, DOORBELLS, REGISTERS, VIDEO_MEMORY, Card, serve

# In a command, addresses from here on are video memory, and lower ones are the bridge's.
VIDEO = 1 << 40
RING, RING_SIZE = 1 << 20, 1 << 20
FOLDED_BYTES = 25_600


class Command(IntEnum):
    """The operands are an address, a value or size, and for some a second address."""

    AWAIT = 1
    STORE = 2
    SIGNAL = 3
    COPY = 4
    # The card's one kernel, which computes `folded`.
    FOLD = 5

    def __call__(self, address: int, value: int, source: int = 0) -> bytes:
        return OPERANDS.pack(self, address, value, source).ljust(32, b"\0")[: SIZES[self]]


OPERANDS = struct.Struct("<IQIQ")
SIZES = {
    Command.AWAIT: 24,
    Command.STORE: 20,
    Command.SIGNAL: 16,
    Command.COPY: 28,
    Command.FOLD: 28,
}


def folded(data: bytes) -> bytes:
    """The XOR of all the stretches of `FOLDED_BYTES` that `data` holds."""
    stretches = (data[at : at + FOLDED_BYTES] for at in range(0, len(data), FOLDED_BYTES))
    return reduce(xor, map(int.from_bytes, stretches)).to_bytes(FOLDED_BYTES)


class ComputingCard(Card):
    """A doorbell says how many bytes of the ring are written. Any register restarts the ring."""

    def __init__(self, ram: mmap.mmap) -> None:
        super().__init__()
        self.ram, self.video = memoryview(ram), memoryview(mmap.mmap(-1, BARS[VIDEO_MEMORY][0]))
        self.doorbell, self.taken, self.announced = bytearray(8), 0, 0

    def read_bar(self, bar: int, at: int, size: int) -> bytes:
        return bytes(self.video[at : at + size]) if bar == VIDEO_MEMORY else bytes(size)

    def write_bar(self, bar: int, at: int, data: bytes) -> None:
        if bar == VIDEO_MEMORY:
            self.video[at : at + len(data)] = data
        elif bar == REGISTERS:
            self.taken = self.announced = 0
        elif bar == DOORBELLS:
            self.doorbell[at : at + len(data)] = data
            if at == 4:
                self.announced = int.from_bytes(self.doorbell, "little")

    def at(self, address: int, size: int) -> memoryview:
        return (
            self.video[address - VIDEO :][:size] if address >= VIDEO else self.ram[address:][:size]
        )

    def work(self) -> None:
        ring = self.video[RING:][:RING_SIZE]
        while self.taken < self.announced:
            place = self.taken % RING_SIZE
            packet = bytes(ring[place : place + OPERANDS.size]) + bytes(ring[: OPERANDS.size])
            command, address, value, source = OPERANDS.unpack_from(packet)
            match Command(command):
                case Command.AWAIT if self.at(address, 4) != value.to_bytes(4, "little"):
                    return
                case Command.STORE | Command.SIGNAL:
                    self.at(address, 4)[:] = value.to_bytes(4, "little")
                case Command.COPY:
                    self.at(address, value)[:] = self.at(source, value)
                case Command.FOLD:
                    self.at(address, FOLDED_BYTES)[:] = folded(bytes(self.at(source, value)))
            self.taken += SIZES[command]


if __name__ == "__main__":
    serve(Path(sys.argv[1]), ComputingCard)
