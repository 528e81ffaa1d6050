"""Drives a served card with tinygrad's own, unmodified remote client.

Set REMOTE=HOST:PORT, then:
  tinygrad_client.py check          probe a bridge's RX 7900 XTX; use config, BAR and DMA memory
  tinygrad_client.py time VENDOR N  print the seconds that N register reads take
"""

import random
import sys
import time

from tinygrad.runtime.support.system import RemotePCIDevice

AMD = 0x1002
DISPLAY = 0x03


def open_card(vendor: int, mask: int, device: int) -> RemotePCIDevice:
    [(sock, name)] = RemotePCIDevice.remote_list(vendor, ((mask, (device,)),), DISPLAY)
    return RemotePCIDevice("usbpci", name, sock=sock)


def check() -> None:
    card = open_card(AMD, 0xFF00, 0x7400)
    assert card.read_config(0x00, 4) == 0x744C_1002
    card.write_config(0x3C, 0x5A, 1)
    assert card.read_config(0x3C, 1) == 0x5A

    card.resize_bar(0)
    address, size = card.bar_info(0)
    assert address == card.read_config(0x14, 4) << 32 | card.read_config(0x10, 4) & ~0xF
    assert size == 32 << 30

    data = random.Random(1).randbytes(300_001)
    memory = card.map_bar(0, off=size - (1 << 20) + 3, size=len(data))
    memory[0 : len(data)] = data
    assert memory[0 : len(data)] == data
    registers = card.map_bar(0, fmt="I")
    registers[5] = 0xC0FFEE
    assert registers[5] == 0xC0FFEE

    page, pages = card.alloc_sysmem(4096)
    assert len(pages) == 1 and pages[0] % 4096 == 0
    page[0:4096] = data[:4096]
    assert page[0:4096] == data[:4096]

    upload, pages = card.alloc_sysmem(64 << 10)
    assert pages == [pages[0] + 4096 * index for index in range(16)]
    upload[0 : 64 << 10] = data[: 64 << 10]
    try:
        upload[0:16]
    except RuntimeError as refusal:
        assert "cannot express" in str(refusal), refusal
    else:
        raise AssertionError("the bridge cannot have read that much of its SRAM")

    card.reset()
    assert card.read_config(0x00, 2) == AMD


def time_reads(vendor: int, count: int) -> float:
    registers = open_card(vendor, 0, 0).map_bar(0, fmt="I")
    start = time.perf_counter()
    for _ in range(count):
        registers[0]
    return time.perf_counter() - start


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["check"]:
            check()
        case ["time", vendor, count]:
            print(time_reads(int(vendor), int(count)))
        case _:
            sys.exit(__doc__)
