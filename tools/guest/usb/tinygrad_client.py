"""Round-trips a file through BAR 0 with tinygrad's own driver. Usage: usb:BUS-ADDRESS FILE"""

import sys
from pathlib import Path

from tinygrad.runtime.support.system import USBPCIDevice
from tinygrad.runtime.support.usb import USB3

OFFSET = 0x1000


def main(name: str, file: str) -> None:
    data = Path(file).read_bytes()
    docks = {name: dock for dock, name in USB3.list_devices(0x3801, 0x0001)}
    card = USBPCIDevice("check", docks[name], name)
    assert card.read_config(0, 4) == 0x744C_1002
    assert card.bar_info(0) == (32 << 30, 32 << 30)
    bar = card.map_bar(0)
    bar[OFFSET : OFFSET + len(data)] = data
    assert bytes(bar[OFFSET : OFFSET + len(data)]) == data


if __name__ == "__main__":
    main(*sys.argv[1:])
