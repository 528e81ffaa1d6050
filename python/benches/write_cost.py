"""The host's cost of a 4-byte write: through the adapter, and on tinygrad's own path.

Both run on transports that complete at once. Run it with write_cost.sh.
"""

import ctypes
import time
from collections.abc import Callable
from typing import Any

from tinygrad.runtime.autogen import libusb
from tinygrad.runtime.support import usb

from usbpci import _native
from usbpci.tinygrad._pci import USBPCIDevice

WRITES = 20_000
ROUNDS = 15


def tinygrads_view() -> Any:
    """tinygrad's own classes, down to two libusb calls that cost less than real ones would."""

    def bulk(handle: Any, endpoint: int, data: Any, size: int, moved: Any, timeout: int) -> int:
        moved.value = size
        return 0

    def control(*arguments: Any) -> Any:
        return arguments[6]

    vars(libusb).update(libusb_bulk_transfer=bulk, libusb_control_transfer=control)
    port: Any = object.__new__(usb.USB3)
    port.handle, port._transferred = None, ctypes.c_int()
    port._bulk_buf, port._bulk_mv = usb.alloc_cbuffer(4096)
    port._ctrl_buf, port._ctrl_mv = usb.alloc_cbuffer(4096)
    controller = object.__new__(usb.CustomASM24Controller)
    controller.usb = port
    return usb.USBMMIOInterface(controller, 32 << 30, 1 << 20, "I")


def writing(view: Any, stride: int) -> Callable[[], float]:
    def nanoseconds() -> float:
        start = time.process_time_ns()
        for index in range(0, WRITES * stride, stride):
            view[index] = index
        view[0]
        return (time.process_time_ns() - start) / WRITES

    return nanoseconds


def main() -> None:
    gpu = USBPCIDevice("AM", vars(_native)["open_instant"](), "usb:instant")
    paths = {
        "tinygrad's own": writing(tinygrads_view(), 1),
        "adapter, register": writing(gpu.map_bar(5, fmt="I"), 1),
        "adapter, video memory, scattered": writing(gpu.map_bar(0, fmt="I"), 2),
        "adapter, video memory, adjacent": writing(gpu.map_bar(0, fmt="I"), 1),
    }
    rounds = [[path() for path in paths.values()] for _ in range(ROUNDS)]
    best = [min(times) for times in zip(*rounds, strict=True)]
    for name, cost in zip(paths, best, strict=True):
        print(f"{name:34} {cost:7.0f} ns   1/{best[0] / cost:.1f}")


if __name__ == "__main__":
    main()
