"""The changes to tinygrad's AMD driver. It must be imported before this module."""

import functools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from tinygrad.helpers import PROFILE, TracingKey, getenv
from tinygrad.runtime.support import system
from tinygrad.runtime.support.am import ip
from tinygrad.runtime.support.hcq import HCQBuffer, hcq_profile

import usbpci
from usbpci.tinygrad._pci import Bridges, USBPCIDevice
from usbpci.tinygrad._sdma import SdmaEngine
from usbpci.tinygrad._view import PromptView, View

if TYPE_CHECKING:
    from tinygrad.runtime import ops_amd
else:
    # Its import may not have returned yet, so its package does not know it.
    ops_amd = sys.modules["tinygrad.runtime.ops_amd"]

DISK_CHUNK = 4 << 20
COPY_ATTEMPTS = 4


class USBIface(ops_amd.USBIface):
    """`DEV=USB+AMD` finds it by this name."""

    pci_dev: Any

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


class AMDAllocator(ops_amd.AMDAllocator):
    """Copies on usbpci's streams, for a GPU behind a bridge."""

    @functools.cached_property
    def copier(self) -> usbpci.Copier:
        gpu: USBPCIDevice = self.dev.iface.pci_dev
        engine = SdmaEngine(self.dev)
        return usbpci.Copier(gpu.device, engine, staging=gpu.sram_buffer, overlap=gpu.overlap)

    def _copyin(self, dest: HCQBuffer, src: memoryview) -> None:
        name = f"TINY -> {self.dev.device}"
        self._copy(name, src.nbytes, lambda: self.copier.write(int(dest.va_addr), src))

    def _copyout(self, dest: memoryview, src: HCQBuffer) -> None:
        name = f"{self.dev.device} -> TINY"
        self._copy(name, dest.nbytes, lambda: self.copier.readinto(int(src.va_addr), dest))

    def copy_from_disk(self, dest: HCQBuffer, src: Any, size: int) -> None:
        def chunks() -> Iterator[memoryview]:
            room = memoryview(bytearray(min(size, DISK_CHUNK)))
            for done in range(0, size, DISK_CHUNK):
                chunk = room[: size - done]
                part = type(src)(src.device, len(chunk), src.offset + done)
                src.device.allocator._copyout(chunk, part)
                yield chunk

        name = f"DISK -> {self.dev.device}"
        self._copy(name, size, lambda: self.copier.upload(int(dest.va_addr), chunks()))

    def _copy(self, name: str, size: int, copy: Callable[[], object]) -> None:
        # A kernel may run for longer than a stream waits, and tinygrad knows how to treat a hang.
        self.dev.synchronize()
        description, queue = TracingKey(name, ret=size), self.dev.hw_copy_queue_t
        with hcq_profile(self.dev, PROFILE, description, queue_type=queue, dev_suff="SDMA:0"):
            for attempts_left in reversed(range(COPY_ATTEMPTS)):
                try:
                    copy()
                    return
                except usbpci.Error as error:
                    if not attempts_left or not _is_passing(error):
                        raise
                    # A failed doorbell makes tinygrad give the GPU up, but SDMA is restarted.
                    self.dev.error_state = None


def _is_passing(error: usbpci.Error) -> bool:
    """Whether the cable is to blame, and still plugged in."""
    is_usb = error.layer == "usb" or isinstance(error, usbpci.IndeterminateError)
    return is_usb and not isinstance(error, usbpci.DisconnectedError)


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


def patch() -> None:
    if getenv("HCQ2"):
        message = "tinygrad's HCQ2 runtime calls libusb from compiled code"
        raise usbpci.UnsupportedError(message, advice="unset HCQ2")
    their_iface, their_allocator = USBIface.__base__, AMDAllocator.__base__
    assert their_allocator is not None

    def allocator(gpu: Any) -> Any:
        return (AMDAllocator if isinstance(gpu.iface, USBIface) else their_allocator)(gpu)

    ifaces = ops_amd.AMDDevice.ifaces
    ifaces[:] = [USBIface if iface is their_iface else iface for iface in ifaces]
    vars(ops_amd).update(USB3=Bridges, USBPCIDevice=USBPCIDevice, AMDAllocator=allocator)
    vars(system).update(USBPCIDevice=USBPCIDevice)
    vars(ip).update(time=_SendingTime())
