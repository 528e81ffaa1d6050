"""The field firmware's requests, and bringing the card up with them."""

import struct

from .libusb import BULK_IN, BULK_OUT, VENDOR_IN, VENDOR_OUT, Handle, UsbError

READ_XDATA, WRITE_XDATA, TLP, ARM_SRAM, POWER = 0xE4, 0xE5, 0xF0, 0xF2, 0xF3
# tinygrad always uses the long headers.
READ, WRITE, CONFIG_READ, CONFIG_WRITE = 0x20, 0x60, 0x04, 0x44
SINGLE, WRITE_STREAM, READ_STREAM = 0, 1, 2
LINK_STATE, LINK_UP = 0xB450, b"\x78"
SECTOR, SLOT = 512, 16 << 10
LONGEST_STREAM = 1 << 20
CARD_BUS = 4
MEMORY_BAR, DOORBELL_BAR, REGISTER_BAR = 0x8_0000_0000, 0x8_2000_0000, 0x1000_0000


class Link(Handle):
    def bring_up(self) -> None:
        if self.read_xdata(LINK_STATE) != LINK_UP:
            self.control(VENDOR_OUT, POWER, 1, 0, timeout=10_000)
        if self.read_xdata(LINK_STATE) != LINK_UP:
            raise UsbError("the PCIe link is down")
        windows = {0x20: 0xFFFF_1000, 0x24: 0xFFFF_0000, 0x28: 8, 0x2C: 0xFFFF_FFFF}
        for bus in range(CARD_BUS):
            for offset, value in {0x18: CARD_BUS << 16 | bus + 1 << 8, **windows, 4: 6}.items():
                self.configure(bus, offset, value)
        bars = struct.pack("<QQII", MEMORY_BAR, DOORBELL_BAR, 0, REGISTER_BAR)
        for n, [value] in enumerate(struct.iter_unpack("<I", bars)):
            for step in 0xFFFF_FFFF, None, value:
                self.configure(CARD_BUS, 0x10 + 4 * n, step)
        self.configure(CARD_BUS, 4, 6)

    def configure(self, bus: int, offset: int, value: int | None) -> None:
        kind = CONFIG_READ if value is None else CONFIG_WRITE
        self.request(kind | (bus > 0), SINGLE, bus << 24 | offset, value or 0)
        completion = self.control(VENDOR_IN, TLP, 0, 0, bytes(8), 5000)
        if completion[7] or completion[4] >> 5:
            raise UsbError(f"config offset {offset:#x} on bus {bus} gave {completion.hex()}")

    def request(self, kind: int, mode: int, address: int, operand: int) -> None:
        self.control(
            VENDOR_OUT, TLP, 0x0F00 | kind, mode, struct.pack("<QI", address, operand), 5000
        )

    def read_xdata(self, address: int) -> bytes:
        return self.control(VENDOR_IN, READ_XDATA, address, 0, bytes(1))

    def write_xdata(self, address: int, byte: int) -> None:
        self.control(VENDOR_OUT, WRITE_XDATA, address, byte)

    def store(self, address: int, value: int, size: int = 4) -> None:
        for at in range(0, size, 4):
            self.request(WRITE, SINGLE, address + at, value >> 8 * at & 0xFFFF_FFFF)

    def load(self, address: int, size: int) -> bytes:
        self.request(READ, READ_STREAM, address, size // 4)
        return self.bulk(BULK_IN, bytes(size))

    def write(self, address: int, data: bytes) -> None:
        for at in range(0, len(data), LONGEST_STREAM):
            part = data[at : at + LONGEST_STREAM]
            self.request(WRITE, WRITE_STREAM, address + at, len(part) // 4)
            self.bulk(BULK_OUT, part)

    def arm(self, start: int, size: int, is_download: bool = False) -> None:
        slots = -(-size // SLOT) << 8 | start // SLOT
        self.control(VENDOR_OUT, ARM_SRAM, is_download << 15 | size // SECTOR, slots)
