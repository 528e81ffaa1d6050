"""As much of an AMD GPU as tinygrad needs for buffers, signals, copies and graphs. It skips kernels.

`CopyGpu` is the card. `Booted` takes the place of tinygrad's boot code, which wants thousands of
registers and AMD's firmware. Virtual addresses are physical ones plus a constant.
"""

import struct
from collections import deque
from types import SimpleNamespace

from tinygrad.runtime.autogen.am import am
from tinygrad.runtime.support.memory import AddrSpace, BumpAllocator, VirtMapping

from qtest_card import QtestCard

VRAM_SIZE = 64 << 20
VRAM_VA, BUS_VA = 1 << 40, 2 << 40
COMPUTE_DOORBELL, SDMA_DOORBELL = 3, 0x100
# Registers of this model's own.
RING, RING_SIZE, RUN, COMPUTE_RING, COMPUTE_RING_SIZE, HDP_FLUSH, COUNTDOWN = range(7)
WAIT, INDIRECT, RELEASE = 0x3C, 0x3F, 0x49
NOP, COPY, WRITE, FENCE, POLL = 0, 1, 2, 5, 8
EQUAL = 3


def split(dwords):
    """The opcode and body of each of the compute queue's packets."""
    packets = []
    while dwords:
        end = 2 + (dwords[0] >> 16 & 0x3FFF)
        packets.append((dwords[0] >> 8 & 0xFF, dwords[1:end]))
        dwords = dwords[end:]
    return packets


class CopyGpu(QtestCard):
    def __init__(self, directory):
        bars = {0: (VRAM_SIZE, 0xC), 2: (2 << 20, 0xC), 5: (1 << 20, 0)}
        super().__init__(directory, 0x1002, 0x7550, bars)
        self.memory = {index: bytearray(size) for index, (size, _) in bars.items()}
        self.registers = memoryview(self.memory[5]).cast("I")
        self.read_pointer = self.write_pointer = 0
        self.doorbells, self.log = [], []
        self.packets, self.computed, self.is_paused = deque(), 0, False

    def answer(self, verb, *operands):
        if verb.startswith("read"):
            self.step()
        return super().answer(verb, *operands)

    def read(self, bar, at, size):
        if (bar, at) == (5, 4 * COUNTDOWN):
            self.registers[COUNTDOWN] = max(self.registers[COUNTDOWN] - 1, 0)
        return self.memory[bar][at : at + size]

    def write(self, bar, at, data):
        self.memory[bar][at : at + len(data)] = data
        self.log.append((bar, at))
        if bar == 2 and at % 8 == 4:
            [value] = struct.unpack_from("<Q", self.memory[2], at - 4)
            self.doorbells.append((at // 8, value))
            if at // 8 == SDMA_DOORBELL:
                self.write_pointer = value
            else:
                ring = self.at(
                    VRAM_VA + self.registers[COMPUTE_RING], self.registers[COMPUTE_RING_SIZE]
                ).cast("I")
                self.packets += split([ring[n % len(ring)] for n in range(self.computed, value)])
                self.computed = value
        elif (bar, at) == (5, 4 * RUN):
            self.read_pointer = self.write_pointer = 0

    def at(self, address, size):
        memory, base = (self.ram, BUS_VA) if address >= BUS_VA else (self.memory[0], VRAM_VA)
        return memoryview(memory)[address - base :][:size]

    def step(self):
        while self.packets and not self.is_paused and self.compute(*self.packets[0]):
            pass
        while self.read_pointer < self.write_pointer:
            at = self.registers[RING] + self.read_pointer % self.registers[RING_SIZE]
            if not (dwords := self.run(self.memory[0][at : at + 28])):
                return
            self.read_pointer += 4 * dwords

    def compute(self, opcode, body):
        """Takes the first packet, unless it must wait."""
        if opcode == WAIT and body[0] & 0x10 and self.dwords(*body[1:3], 1)[0] < body[3]:
            return False
        self.packets.popleft()
        if opcode == INDIRECT:
            self.packets.extendleft(
                reversed(split(self.dwords(*body[:2], body[2] & 0xFFFFF).tolist()))
            )
        elif opcode == RELEASE:
            self.dwords(*body[2:4], 1)[0] = body[4]
        return True

    def dwords(self, low, high, count):
        return self.at(high << 32 | low, 4 * count).cast("I")

    def run(self, packet):
        """Returns the packet's length in dwords, or 0 while it must wait."""
        header, address, value = struct.unpack_from("<IQI", packet)
        opcode = header & 0xFF
        if opcode == COPY:
            count, _, source, destination = struct.unpack_from("<IIQQ", packet, 4)
            self.at(destination, count + 1)[:] = self.at(source, count + 1)
            return 7
        if opcode == WRITE:
            self.at(address, 4 * value + 4)[:] = packet[16:][: 4 * value + 4]
            return 5 + value
        if opcode == FENCE:
            self.at(address, 4)[:] = packet[12:16]
            return 4
        if opcode == POLL:
            found = int.from_bytes(self.at(address, 4), "little")
            return 6 * (found == value if header >> 28 & 7 == EQUAL else found >= value)
        assert opcode == NOP
        return 1


class Booted:
    """What tinygrad's `USBIface` uses of an `AMDev`."""

    def __init__(self, pci_dev):
        self.vram, self.mmio = pci_dev.map_bar(0), pci_dev.map_bar(5, fmt="I")
        self.doorbell64 = pci_dev.map_bar(2, fmt="Q")
        self.ip_ver = {am.GC_HWIP: (12, 0, 0), am.SDMA0_HWIP: (7, 0, 0), am.NBIF_HWIP: (6, 3, 1)}
        self.gc_info = am.struct_gc_info_v2_1(
            gc_num_se=1,
            gc_num_cu_per_sh=1,
            gc_num_sh_per_se=1,
            gc_max_waves_per_simd=1,
            gc_max_scratch_slots_per_cu=1,
        )
        self.gc_info.header.version_major = 2
        self.gfx = SimpleNamespace(xccs=1, setup_ring=self.setup_compute_ring)
        self.mm = self.sdma = self
        self.free_memory = BumpAllocator(VRAM_SIZE, wrap=False)
        self.windows = iter([0x200000, 0x820000, 0x822000])

    def valloc(self, size, **_):
        at = self.free_memory.alloc(size, 0x1000)
        return VirtMapping(VRAM_VA + at, size, [(at, size)], AddrSpace.PHYS)

    def alloc_vaddr(self, size):
        return BUS_VA + next(self.windows)

    def map_range(self, address, size, paddrs, aspace, **_):
        assert address == BUS_VA + paddrs[0][0]
        return VirtMapping(address, size, paddrs, aspace)

    def setup_ring(self, ring, size, *_):
        self.mmio[RING], self.mmio[RING_SIZE], self.mmio[RUN] = ring - VRAM_VA, size, 1
        return SDMA_DOORBELL

    def setup_compute_ring(self, ring, size, *_):
        self.mmio[COMPUTE_RING], self.mmio[COMPUTE_RING_SIZE] = ring - VRAM_VA, size
        return COMPUTE_DOORBELL

    def reg(self, name):
        assert name == "regBIF_BX0_REMAP_HDP_MEM_FLUSH_CNTL"
        return SimpleNamespace(read=lambda: 4 * HDP_FLUSH)

    def wreg(self, register, value):
        self.mmio[register] = value

    def fini_hw(self):
        self.mmio[RUN] = 0

    def nothing(self, *_):
        pass

    init_hw = fini = vfree = nothing
