"""The changes to tinygrad's AMD driver. It must be imported before this module."""

import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tinygrad.helpers import getenv
from tinygrad.runtime.support import system
from tinygrad.runtime.support.am import ip
from tinygrad.runtime.support.hcq import HCQBuffer, HWQueue

import usbpci
from usbpci.tinygrad._allocator import Copies
from usbpci.tinygrad._options import NEEDS_A_GPU
from usbpci.tinygrad._pci import Bridges, USBPCIDevice
from usbpci.tinygrad._view import PromptView, View
from usbpci.tinygrad._waits import Timeline, wait_cond

if TYPE_CHECKING:
    from tinygrad.runtime import ops_amd
else:
    # Its import may not have returned yet, so its package does not know it.
    ops_amd = sys.modules["tinygrad.runtime.ops_amd"]

REGISTERS, MEMORY_SIZE_REGISTER = 5, 0xDE3
_their_synchronize = ops_amd.AMDDevice.synchronize


class USBIface(ops_amd.USBIface):
    """`DEV=USB+AMD` finds it by this name."""

    pci_dev: Any

    def __init__(self, dev: Any, dev_id: int) -> None:
        try:
            super().__init__(dev, dev_id)  # type: ignore[no-untyped-call]
        except IndexError:
            gpu = getattr(self, "pci_dev", None)
            if gpu is None or gpu.map_bar(REGISTERS, fmt="I")[MEMORY_SIZE_REGISTER]:
                raise
            message = f"{gpu.device!r} reports no video memory, so it cannot compute"
            advice = NEEDS_A_GPU if gpu.device.simulator else "run `usbpci reset bus`"
            gpu.device.close()
            raise usbpci.UnsupportedError(message, "pcie", advice) from None

    def alloc(self, size: int, host: bool = False, *args: Any, **kwargs: Any) -> HCQBuffer:
        buffer = super().alloc(size, host, *args, **kwargs)
        if host and isinstance(buffer.view, View):
            # Signals live here. A running GPU waits for the host's writes to them, as when a
            # graph is kicked off, and no doorbell follows.
            buffer.view = PromptView(buffer.view, self.pci_dev.bridge)
        return buffer

    def device_fini(self) -> None:
        super().device_fini()  # type: ignore[no-untyped-call]
        self.pci_dev.device.flush()


class AMDSignal(Timeline, ops_amd.AMDSignal):
    pass


class AMDAllocator(Copies, ops_amd.AMDAllocator):
    pass


class _SendingTime:
    """The `time` module as tinygrad's boot code sees it: its sleeps are for the GPU to act in."""

    @staticmethod
    def sleep(seconds: float) -> None:
        for gpu in USBPCIDevice.instances:
            with suppress(usbpci.StaleError):
                gpu.bridge.send()
        time.sleep(seconds)

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)


def _send_held(gpu: Any) -> None:
    # A GPU in a slot has tinygrad's own allocator.
    if isinstance(gpu.allocator, Copies):
        gpu.allocator.send_held()


def _synchronize(gpu: Any, timeout: int | None = None) -> None:
    _send_held(gpu)
    _their_synchronize(gpu, timeout)


def _submit(queue: Any, dev: Any, var_vals: dict[str, int] | None = None) -> Any:
    _send_held(dev)
    return HWQueue.submit(queue, dev, var_vals)


def patch() -> None:
    if getenv("HCQ2"):
        message = "tinygrad's HCQ2 runtime calls libusb from compiled code"
        raise usbpci.UnsupportedError(
            message,
            advice="set HCQ2 outside the program, and start that with `python -m usbpci.tinygrad`",
        )
    their_iface, their_allocator = USBIface.__base__, AMDAllocator.__bases__[-1]

    def allocator(gpu: Any) -> Any:
        return (AMDAllocator if isinstance(gpu.iface, USBIface) else their_allocator)(gpu)

    ifaces = ops_amd.AMDDevice.ifaces
    ifaces[:] = [USBIface if iface is their_iface else iface for iface in ifaces]
    vars(ops_amd).update(USB3=Bridges, USBPCIDevice=USBPCIDevice, AMDAllocator=allocator)
    vars(ops_amd).update(AMDSignal=AMDSignal)
    ops_amd.AMDDevice.synchronize = _synchronize  # type: ignore[assignment]
    ops_amd.AMDComputeQueue.submit = ops_amd.AMDCopyQueue.submit = _submit  # type: ignore[assignment]
    vars(system).update(USBPCIDevice=USBPCIDevice)
    vars(ip).update(time=_SendingTime(), wait_cond=wait_cond)
