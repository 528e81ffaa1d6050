from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from typing import Any, Literal, Self, Unpack, final, overload

from typing_extensions import Buffer, disjoint_base

from usbpci._engine import CopyEngine
from usbpci._types import (
    Bar,
    BridgeInfo,
    Capability,
    Change,
    CopyCounters,
    Crossover,
    Description,
    ErrorCounts,
    Features,
    Function,
    Link,
    Options,
    Telemetry,
    UsbCounters,
)

__all__ = [
    "Batch",
    "Bridge",
    "Copier",
    "Decoder",
    "Device",
    "DmaBuffer",
    "Interrupts",
    "Region",
    "Run",
    "Simulator",
    "Watch",
    "bench",
    "bridges",
    "decode",
    "doctor",
    "open",
    "open_bridge",
    "rom_images",
    "selftest",
    "soak",
    "status",
]

def open(selector: str | None = None, *, as_is: bool = False, **options: Unpack[Options]) -> Device:
    """Open a card, bringing it up if need be.

    The default selector is `USBPCI_DEVICE`, or else the only bridge. `as_is` opens only its
    configuration space, without bringing it up or repairing it.
    """

def open_bridge(selector: str | None = None, **options: Unpack[Options]) -> Bridge:
    """Claim a bridge without touching its card, which may be off or missing."""

def status(selector: str | None = None, **options: Unpack[Options]) -> dict[str, Any]:
    """A dock's `link`, `power` and `faults`, also beside its owner, as `usbpci status --json`."""

def doctor(selector: str | None = None, **options: Unpack[Options]) -> dict[str, Any]:
    """Follow the chain from this machine to the card, as `usbpci doctor --json` does."""

def selftest(
    selector: str | None = None,
    *,
    allow: Sequence[Literal["write", "reset", "read-disk"]] | None = None,
    only: Sequence[str] | None = None,
    scratch_bar: int | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Check the driver's assumptions about a dock, as `usbpci selftest --json` does."""

def soak(
    selector: str | None = None,
    *,
    operations: int | None = None,
    duration: float | None = None,
    scratch: tuple[int, int] | None = None,
    seed: int = 0,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Run mixed operations and check their data, as `usbpci soak --json` does.

    `scratch` is a BAR of plain memory and an offset in it, from which 16 KiB may be overwritten.
    The result's `failure` is the error that ended the run early, or None.
    """

def bench(
    selector: str | None = None,
    *,
    size: int | None = None,
    scratch: tuple[int, int] | None = None,
    scratch_lba: int | None = None,
    **options: Unpack[Options],
) -> dict[str, Any]:
    """Measure latency and throughput, as `usbpci bench --json` does.

    Each DMA test moves `size` bytes, 64 MiB by default. A real card is written only at `scratch`,
    a BAR and an offset, or from a drive's block `scratch_lba`, and only with what was read there.
    """

def decode(
    path: str | PathLike[str],
    *,
    bars: dict[int, int] | None = None,
    usb_device: tuple[int, int] | None = None,
) -> Decoder:
    """Read a usbmon capture of a dock as accesses.

    `bars` gives their bus addresses, if the capture starts after the card's set-up. `usb_device`
    is the dock's USB bus and address, by default the first dock's.
    """

def rom_images(rom: Buffer) -> list[dict[str, Any]]:
    """The images in an expansion ROM: their `offset`, `size`, `kind`, IDs and more."""

def bridges() -> list[BridgeInfo]:
    """The bridges that are attached. None is opened."""

@final
class Device:
    """One PCI function. Closing it flushes it, and closes all that came from it."""

    @property
    def location(self) -> str:
        """The selector of its bridge, slot or server."""
    @property
    def address(self) -> str: ...
    @property
    def vendor_id(self) -> int: ...
    @property
    def device_id(self) -> int: ...
    @property
    def class_code(self) -> int: ...
    @property
    def bars(self) -> dict[int, Bar]:
        """The BARs, by index."""
    @property
    def config(self) -> Region:
        """The 4 KiB of configuration space."""
    @property
    def dma_capacity(self) -> int | None:
        """The size of the largest DMA buffer, where DMA memory is scarce."""
    @property
    def features(self) -> Features: ...
    @property
    def capabilities(self) -> list[Capability]:
        """The entries of both capability lists, in order."""
    @property
    def bridge(self) -> Bridge | None:
        """The bridge that the card sits behind, if there is one."""
    @property
    def simulator(self) -> Simulator | None:
        """The dock of a `sim:` selector."""
    def map_bar(self, index: int, *, write_combining: bool = False) -> Region:
        """Map a memory BAR. Combine writes to memory only, never to registers or doorbells."""
    def resize_bar(self, index: int, size: int) -> None:
        """Give a resizable BAR a new size. BARs may move, so map them afterwards."""
    def upstream(self) -> Device | None:
        """The port above this function, for its configuration space, if the back end sees one."""
    def read_register(self, register: str) -> int:
        """Read configuration space by setpci's names, such as `"COMMAND"` or `"CAP_EXP+12.w"`."""
    def write_register(self, register: str, value: int, *, mask: int = ...) -> int:
        """Write the bits in `mask`, clearing no other status bit, and return what was written."""
    def describe(self) -> Description:
        """Decode the header and the capabilities."""
    def links(self) -> list[dict[str, Any]]:
        """Each link from the root down: `up`, `speed`, `width`, and its `port` and `device`."""
    def set_link_speed(self, generation: int) -> dict[str, Any]:
        """Retrain the card's link at this PCIe generation, and return it as `links` does."""
    def retrain_link(self) -> dict[str, Any]:
        """Retrain the card's link. The card keeps its state."""
    def errors(self, *, clear: bool = False) -> list[dict[str, Any]]:
        """The `errors` that each function from the root down has flagged; `clear` clears them."""
    def read_rom(self) -> bytes:
        """Read the expansion ROM, such as a GPU's video BIOS."""
    def wait_for(
        self,
        bar: int,
        offset: int,
        value: int,
        *,
        mask: int = ...,
        width: int = 4,
        timeout: float = 1.0,
    ) -> int:
        """Read a register until its bits in `mask` equal `value`, and return that reading."""
    def watch(self, bar: int, offset: int, size: int) -> Watch:
        """Follow up to 1 MiB of a BAR: 8 bytes as one register, and any other size as dwords."""
    def is_bar_small(self, index: int) -> bool:
        """Whether a video-memory BAR shows only a window of the card's memory."""
    def peer_address(self, peer: Device, index: int) -> int | None:
        """The bus address at which this function's DMA reaches a BAR of `peer`, if it can."""
    def interrupts(
        self, kind: Literal["msi", "msi-x", "intx"] = "msi", vectors: int = 1
    ) -> Interrupts:
        """Enable interrupts. Messages need bus mastering, and behind a bridge `Options`.

        `intx` polls for the card's pin, which a card without MSI and MSI-X gives for any kind.
        """
    def set_bus_master(self, enabled: bool) -> None:
        """Allow or forbid the function's DMA."""
    def alloc_dma(
        self,
        size: int,
        usage: Literal[
            "to_card", "from_card", "bidirectional", "polled", "completion"
        ] = "bidirectional",
        *,
        align: int | None = None,
    ) -> DmaBuffer:
        """Allocate contiguous memory that the card can reach, by default on a 4 KiB page.

        A bridge has one page for `polled` buffers to start on, and aligns the others to their size.
        """
    def wait_for_change(
        self, buffer: DmaBuffer, offset: int, old: Buffer, *, timeout: float = 1.0
    ) -> bytes | None:
        """The bytes at `offset` of a polled buffer, never torn, once they differ from `old`."""
    def run(self, batch: Batch) -> list[bytes]:
        """Run the steps in order, uncached, and return what each read and poll got."""
    def replay(self, trace: str) -> None:
        """Check the text of a trace, and run it. An error names the first line that differs."""
    def flush(self) -> None:
        """Return once the card has every write made so far."""
    def reset(self, kind: Literal["function", "bus"] = "function") -> None:
        """Reset the card and restore its configuration. Regions stay valid."""
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, kind: object, exception: object, traceback: object, /) -> None: ...

@disjoint_base
class Region:
    """Device memory that indexes and slices like a `memoryview`. Items are little-endian.

    A slice is a view and reads nothing. The methods' offsets and sizes are in bytes.
    """

    @property
    def nbytes(self) -> int: ...
    @property
    def format(self) -> str: ...
    @property
    def itemsize(self) -> int: ...
    def __len__(self) -> int: ...
    @overload
    def __getitem__(self, key: int, /) -> int: ...
    @overload
    def __getitem__(self, key: slice, /) -> Region: ...
    @overload
    def __setitem__(self, key: int, value: int, /) -> None: ...
    @overload
    def __setitem__(self, key: slice, value: Buffer, /) -> None: ...
    def cast(self, format: str) -> Region:
        """The same memory as items of `struct` format B, H, I, Q, b, h, i or q."""
    def read(self, offset: int, size: int) -> bytes: ...
    def readinto(self, offset: int, buffer: Buffer) -> None: ...
    def write(self, offset: int, data: Buffer) -> None: ...
    def tobytes(self) -> bytes: ...
    def __bytes__(self) -> bytes: ...
    def tolist(self) -> list[int]: ...

@final
class DmaBuffer(Region):
    """Memory that the card reaches by bus mastering. Stop the card's use before closing it."""

    @property
    def bus_address(self) -> int: ...
    def prepare_read(self, offset: int, size: int) -> None:
        """Announce that the card is about to write here, and then to a `completion` buffer."""
    def cancel_read(self) -> None:
        """Give up the prepared read, so that another buffer can prepare one."""
    def write_batch(self, pieces: Sequence[tuple[int, Buffer]]) -> None:
        """Store each piece at its offset, in order. Rising offsets share their USB transfers."""
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Interrupts:
    """Enabled interrupt vectors. Closing them turns them off."""

    def wait(self, vector: int = 0, *, timeout: float = 1.0) -> int:
        """How often `vector` has fired since the last call, or 0 after `timeout` seconds.

        Behind a bridge, any number of times counts as 1.
        """
    def reserve(self, vector: int = 0) -> None:
        """Set an MSI-X vector aside for `fetch`, before the card may raise it."""
    def fetch(self, vector: int, buffer: DmaBuffer, *, timeout: float = 1.0) -> DmaBuffer | None:
        """Wait for a reserved vector, and give `buffer` with what the card wrote before it.

        Behind a bridge the result is a copy, made from the first byte to the last. After an
        `IndeterminateError`, have the card interrupt again.
        """
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Watch:
    """A range of a BAR, and what it last read."""

    def changes(self) -> list[Change]:
        """Read the range once. The first call gives every register."""

@final
class Decoder:
    """The events of a capture, read piece by piece, with the keys of `usbpci decode --json`."""

    def __iter__(self) -> Self: ...
    def __next__(self) -> dict[str, Any]: ...
    def to_trace(self, *, expect: bool = False) -> str:
        """The remaining events as a trace. With `expect`, reads expect what they had."""
    @property
    def other_docks(self) -> list[tuple[int, int]]:
        """The USB bus and address of each further dock that has been passed over so far."""

@final
class Batch:
    """Accesses for `Device.run`, to a BAR by its index or to `"config"`. It can be run again."""

    def __new__(cls) -> Self: ...
    def write(self, space: int | Literal["config"], offset: int, data: Buffer) -> None: ...
    def read(self, space: int | Literal["config"], offset: int, size: int) -> None: ...
    def poll(
        self,
        space: int | Literal["config"],
        offset: int,
        value: int,
        *,
        mask: int = ...,
        timeout: float = 1.0,
    ) -> None:
        """Wait until the aligned dword at `offset`, under `mask`, equals `value`."""
    @property
    def completed(self) -> int:
        """How many steps the last run completed."""
    @property
    def results(self) -> list[bytes]:
        """What the reads and polls among those got, also after a failure."""

@final
class Copier:
    """Bulk copies between the host and a card's own memory.

    Without `engine` it drives the engine of the simulator's GPUs. By default it takes all the DMA
    memory that a bridge has left; lend it `staging` and `completion` buffers that the driver owns.
    With `staging_size` it uses only that much of `staging`.
    `overlap` re-arms the bridge during an upload, if the engine polls markers; a piece that loses
    its start by that is sent again. `timeout` is the seconds that the card may go without progress.
    """

    def __new__(
        cls,
        device: Device,
        engine: CopyEngine | None = None,
        *,
        staging: DmaBuffer | None = None,
        staging_size: int | None = None,
        completion: DmaBuffer | None = None,
        overlap: bool = True,
        timeout: float = 10.0,
    ) -> Self: ...
    def write(self, address: int, data: Buffer) -> None:
        """Copy `data` to the card, and return once it is there."""
    def _write_together(self, copies: Sequence[tuple[int, bytes]]) -> None: ...
    def read(self, address: int, size: int) -> bytes: ...
    def readinto(self, address: int, buffer: Buffer) -> None: ...
    def upload(self, address: int, chunks: Iterable[Buffer]) -> int:
        """Stream `chunks` to the card, one after another, and return their total size."""
    def download(self, address: int, size: int, sink: Callable[[bytes], object]) -> None:
        """Stream from the card into `sink`, such as a file's `write`."""
    @property
    def counters(self) -> CopyCounters: ...
    @property
    def crossover(self) -> Crossover:
        """Below these sizes, `write`, `read` and `readinto` use the engine's `aperture`."""
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Bridge:
    """The USB bridge in front of a card. Closing it closes its devices, and leaves the card on."""

    @property
    def firmware(self) -> str: ...
    @property
    def location(self) -> str:
        """Its selector."""
    @property
    def simulator(self) -> Simulator | None: ...
    @property
    def counters(self) -> UsbCounters: ...
    @property
    def error_counts(self) -> ErrorCounts: ...
    @property
    def xdata(self) -> Region:
        """The chip's own memory and registers. A wrong byte can hang it until a power cycle."""
    def link(self) -> Link:
        """The state of the PCIe link, without waiting."""
    def telemetry(self) -> Telemetry | None:
        """The supply's readings, if the firmware reports them."""
    def power_on(self) -> Link:
        """Switch the slot on, unless its link is running, and wait for the link."""
    def power_off(self) -> None:
        """Switch the slot off. The card loses its state, and regions become void."""
    def set_atx_supply(self, on: bool) -> None:
        """Switch an ATX supply on GPIO 15: on before the slot, and off after it."""
    def up(self, *, afresh: bool = False) -> list[Function]:
        """Bring the card up, or recover it, and list the functions, bridges included.

        A running card is left alone. `afresh` places the BARs anew, which voids all regions.
        """
    def device(self, function: str | None = None, *, as_is: bool = False) -> Device:
        """Open the card's main function or another, such as `"04:00.1"`. It closes alone."""
    def restart(self) -> None:
        """Restart the bridge and close it. A dock may stay away until its power is cycled."""
    def send(self) -> None:
        """Send combined writes now, without waiting for the card. The next call reports failure."""
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *_exception: object) -> None: ...

@final
class Simulator:
    """A test's view of a simulated dock. It stays usable after the device is closed."""

    @property
    def violations(self) -> list[str]: ...
    @property
    def time(self) -> float:
        """The modelled seconds since the dock was powered."""
    def peek(self, address: int, size: int) -> bytes:
        """Read the card's memory at a bus address, past the bridge."""
    def poke(self, address: int, data: Buffer) -> None: ...
    def card_read(self, address: int, size: int) -> bytes:
        """Do DMA as the card."""
    def card_write(self, address: int, data: Buffer) -> None: ...
    def card_interrupt(self, vector: int = 0) -> bool:
        """Have a built-in card raise an MSI or MSI-X vector, and say whether that is enabled."""
    def unplug(self) -> None: ...
    def set_error_rate(self, rate: float) -> None:
        """Make this share of the USB transfers fail."""

@final
class Run:
    """For the adapter alone: the `usbpci run` that has started this process."""

    @staticmethod
    def current() -> Run | None:
        """None unless the run offers the adapter."""
    @property
    def selector(self) -> str: ...
    @property
    def safe_uploads(self) -> bool: ...
    @property
    def needs_adapter(self) -> bool: ...
    def open(self, selector: str) -> Device:
        """Open a dock with the run's options."""
    def save(self, report: str) -> None:
        """Replace this process's report, which is JSON with the keys of `run --stats --json`."""
