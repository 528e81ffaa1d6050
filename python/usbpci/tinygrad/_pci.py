"""What stands in for tinygrad's `USBPCIDevice` and its bridge controller."""

from typing import Any, ClassVar
from weakref import WeakSet

from tinygrad.runtime.support.memory import BumpAllocator
from tinygrad.runtime.support.system import PCIDevice

import usbpci
from usbpci.tinygrad._options import chosen_dock, open_dock, safe_uploads
from usbpci.tinygrad._view import Bar, View

VIDEO_MEMORY = 0
SRAM_SIZE = 512 << 10
SLOT = 16 << 10
SECTOR = 512
# tinygrad names the whole SRAM by the XDATA address of its first page.
SRAM_XDATA = 0xF000
SRAM_BUS = 0x200000
# The drain fence of tinygrad's own copies, at XDATA A800.
FENCE_BUS = 0x820800
READ_XDATA, ARM_SRAM = 0xE4, 0xF2


class Bridges:
    """Stands in for `USB3` where tinygrad lists its docks."""

    @staticmethod
    def list_devices(vendor: int, product: int) -> list[tuple[str, str]]:
        # tinygrad asks once for each pair of IDs that it knows, and we go by firmware instead.
        if vendor != 0x3801:
            return []
        if chosen := chosen_dock():
            selectors = [chosen]
        else:
            docks = [dock for dock in usbpci.bridges() if dock.firmware in ("field", "usbpci")]
            # With none, opening `usb` says what is wrong.
            selectors = sorted(dock.selector for dock in docks) or ["usb"]
        # Only under a name with this prefix does tinygrad load firmware through the SRAM.
        return [(selector, "usb:" + selector.removeprefix("usb:")) for selector in selectors]


class Controller:
    """The calls that tinygrad's own copy routines make, at the addresses that they use.

    Each is over when it returns, so the tags of the asynchronous ones mean nothing.
    """

    def __init__(self, xdata: usbpci.Region, sram: usbpci.DmaBuffer) -> None:
        self._xdata, self._sram, self._armed_slot = xdata, sram, 0
        self.usb = self

    def read(self, base_addr: int, length: int) -> bytes:
        return self._xdata.read(base_addr, length)

    def write(self, base_addr: int, data: bytes) -> None:
        self._xdata.write(base_addr, data)

    def scsi_write(self, buf: bytes | memoryview, slot_start: int = 0) -> None:
        self._sram.write(slot_start * SLOT, bytes(buf) + bytes(-len(buf) % SECTOR))

    def scsi_read_arm(self, size: int) -> None:
        self._sram.prepare_read(0, size)

    def scsi_read(self, size: int) -> bytes:
        return self._sram.read(0, size)

    def control_write_async(self, request: int, value: int = 0, index: int = 0) -> int:
        self._require(request, ARM_SRAM)
        self._armed_slot = index & 0xFF
        return 0

    def control_read_async(self, request: int, length: int, value: int = 0) -> tuple[int, bytes]:
        self._require(request, READ_XDATA)
        return 0, self.read(value, length)

    def bulk_write_async(self, payload: memoryview) -> int:
        self.scsi_write(payload, self._armed_slot)
        return 0

    def bulk_wait(self, tag: int) -> None:
        pass

    @staticmethod
    def _require(request: int, known: int) -> None:
        if request != known:
            message = f"the adapter does not pass on request {request:02X}"
            raise usbpci.UnsupportedError(message, "bridge", "use the views of `pci_dev`")


class USBPCIDevice(PCIDevice):
    """A GPU behind a bridge. Its `device` is the `usbpci.Device`."""

    instances: ClassVar["WeakSet[USBPCIDevice]"] = WeakSet()

    def __init__(self, devpref: str, dev: str | usbpci.Device, pcibus: str) -> None:
        self.pcibus, self.peer_group = pcibus, f"USBPCIDevice_{pcibus}"
        self.overlap = not safe_uploads()
        self.device = open_dock(dev) if isinstance(dev, str) else dev
        try:
            self._take_bridge()
        except BaseException:
            self.device.close()
            raise
        self._bars = self.device.bars
        self._mapped: dict[int, usbpci.Region] = {}
        self.sram = BumpAllocator(SRAM_SIZE, wrap=False)
        self.usb = Controller(self.bridge.xdata, self.sram_buffer)
        self.instances.add(self)

    def _take_bridge(self) -> None:
        if self.device.bridge is None:
            message = f"{self.device.location} is not a USB bridge"
            advice = "set USBPCI_DEVICE to a usb, sim: or redir: selector"
            raise usbpci.UnsupportedError(message, advice=advice)
        if self.device.vendor_id != 0x1002:
            message = f"{self.device!r} is not an AMD GPU"
            raise usbpci.UnsupportedError(message, "pcie", "tinygrad drives no other over USB")
        self.bridge = self.device.bridge
        self.sram_buffer = self.device.alloc_dma(SRAM_SIZE)
        # Allocated only so that the streams put their own fence elsewhere.
        self._fence = self.device.alloc_dma(8, "polled", align=8)
        if (self.sram_buffer.bus_address, self._fence.bus_address) != (SRAM_BUS, FENCE_BUS):
            raise usbpci.BusyError("the addresses that tinygrad counts on are taken", "dma")
        self.device.set_bus_master(True)

    def read_config(self, offset: int, size: int) -> int:
        return int.from_bytes(self.device.config.read(offset, size), "little")

    def write_config(self, offset: int, value: int, size: int) -> None:
        self.device.config.write(offset, value.to_bytes(size, "little"))

    def bar_info(self, bar_idx: int) -> tuple[int, int]:  # type: ignore[override]
        bar = self._bars[bar_idx]
        return bar.address or 0, bar.size

    def map_bar(
        self, bar: int, off: int = 0, addr: int = 0, size: int | None = None, fmt: Any = "B"
    ) -> View:
        if bar not in self._mapped:
            self._mapped[bar] = self.device.map_bar(bar, write_combining=bar == VIDEO_MEMORY)
        space = self._mapped[bar]
        place = Bar(self.device, bar, can_poll=self.bridge.firmware == "usbpci")
        return View(space, self.bar_info(bar)[0], off, size or space.nbytes - off, fmt, place)

    def resize_bar(self, bar_idx: int) -> None:
        """Bring-up has already made it as large as it can be."""

    def reset(self) -> None:
        self.device.reset("bus")

    def dma_view(self, ctrl_addr: int, size: int) -> View:
        if ctrl_addr >= SRAM_XDATA:
            return View(self.sram_buffer, SRAM_XDATA, ctrl_addr - SRAM_XDATA, size)
        return View(self.bridge.xdata, 0, ctrl_addr, size)

    def alloc_sysmem(
        self, size: int, vaddr: int = 0, contiguous: bool = False
    ) -> tuple[View, list[int]]:
        offset = self.sram.alloc(size)
        return self.dma_view(SRAM_XDATA + offset, size), [SRAM_BUS + offset]
