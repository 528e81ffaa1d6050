"""Round-trips a file through BAR 0 with tinygrad's own driver.

Usage: FILE [usb:BUS-ADDRESS...], by default on every dock that libusb shows.
"""

import sys
from pathlib import Path

from tinygrad.runtime.support.system import USBPCIDevice
from tinygrad.runtime.support.usb import USB3

OFFSET = 0x1000


def round_trip(dock: object, name: str, file: str) -> None:
    data = Path(file).read_bytes()
    card = USBPCIDevice("check", dock, name)
    assert card.read_config(0, 4) == 0x744C_1002
    assert card.bar_info(0) == (32 << 30, 32 << 30)
    bar = card.map_bar(0)
    bar[OFFSET : OFFSET + len(data)] = data
    assert bytes(bar[OFFSET : OFFSET + len(data)]) == data


if __name__ == "__main__":
    found = [*USB3.list_devices(0x3801, 0x0001), *USB3.list_devices(0xADD1, 0x0001)]
    docks = {name: dock for dock, name in found}
    for dock_name in sys.argv[2:] or docks:
        round_trip(docks[dock_name], dock_name, sys.argv[1])
