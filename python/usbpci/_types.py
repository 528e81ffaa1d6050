"""The records that the compiled module hands out."""

from dataclasses import dataclass
from os import PathLike
from typing import Any, TypedDict


class Options(TypedDict, total=False):
    """The keyword arguments of each call that takes a selector. Times are in seconds."""

    function: str | None
    """Another function than the card's main one, such as `"04:00.1"`."""
    link_timeout: float | None
    """How long bring-up waits for the link; 15 by default."""
    wait: float | None
    """How long to wait for a dock that is absent, busy or without its 12 V; 0 by default."""
    gap: float | None
    """A pause after each TLP request and write stream on the field firmware."""
    fast: bool
    """Run the usbpci firmware from RAM on a hooked dock, which resets the card."""
    max_link_speed: int | None
    """The highest PCIe generation that bring-up lets the slot run at."""
    grow_bars: bool
    """Whether bring-up resizes video memory to the most that fits; true by default."""
    field_requests: bool
    """Drive the usbpci firmware by the field firmware's requests alone."""
    self_rearm: bool
    """Let the usbpci firmware re-arm uploads by itself. Run `selftest` first."""
    interrupts: bool
    """Allow interrupts behind a bridge. Run `selftest` first."""
    may_reset: bool
    """Let recovery reset the card or restart the bridge when milder steps fail."""
    detach_storage: bool
    """Take an unmounted enclosure with stock firmware from the storage driver."""
    capture: str | PathLike[str] | None
    """A file that records the USB traffic."""


@dataclass(frozen=True, slots=True)
class BridgeInfo:
    """A bridge that is attached."""

    selector: str
    firmware: str
    serial: str


@dataclass(frozen=True, slots=True)
class Bar:
    """A base address register: `io`, `mem32`, `mem32-pref`, `mem64` or `mem64-pref`."""

    kind: str
    address: int | None
    size: int


@dataclass(frozen=True, slots=True)
class Function:
    """A function behind a bridge, with its BARs by index."""

    address: str
    vendor_id: int
    device_id: int
    class_code: int
    bars: dict[int, Bar]
    is_bridge: bool


@dataclass(frozen=True, slots=True)
class Capability:
    """An entry of the standard capability list, or of the extended one."""

    offset: int
    id: int
    extended: bool
    name: str


@dataclass(frozen=True, slots=True)
class Description:
    """A function's registers: the `text` of `lspci -vvv`, and the same as `decoded` values."""

    text: str
    decoded: dict[str, Any]
    """The `header`'s registers, and the `capabilities`, each with its `registers`."""

    def field(self, register: str, name: str) -> Any:
        """One field, such as `("LnkSta", "Width")`, from the first register that has it."""
        sections = (section["registers"] for section in self.decoded["capabilities"])
        for registers in (self.decoded["header"], *sections):
            if name in registers.get(register, {}):
                return registers[register][name]
        raise KeyError((register, name))

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Change:
    """A register of `width` bytes that reads differently now. At first, `old` is None."""

    offset: int
    width: int
    old: int | None
    new: int


@dataclass(frozen=True, slots=True)
class Features:
    """What a back end can do and what it needs from a driver."""

    interrupts: bool
    dma_capacity: int | None
    """The size of the largest DMA buffer, where DMA memory is scarce."""
    read_needs_completion: bool
    """Whether the host can read the card's DMA only after a write to a `completion` buffer."""
    dma_write_block: int | None
    """A host write to a DMA buffer may store the rest of an aligned block of this size too."""
    whole_64_bit_accesses: bool
    """Whether 8 aligned bytes reach the card as one access, not as two with the lower first."""


@dataclass(frozen=True, slots=True)
class Link:
    """The slot's link: `off`, `detect`, `training`, `stuck in configuration` or `up`."""

    state: str
    ltssm: int
    generation: int
    width: int


@dataclass(frozen=True, slots=True)
class Telemetry:
    """The dock's supply. A board without a monitor reads zero, and old firmware has no `fault`."""

    millivolts: int
    milliamps: int
    fault: bool | None


@dataclass(frozen=True, slots=True)
class ErrorCounts:
    """The USB errors and the recoveries of a bridge since it was opened."""

    transfers: int
    usb_errors: int
    error_rate: float
    """The share of transfers that failed, from 0 to 1."""
    recoveries: int
    steps: dict[str, int]
    """The recoveries, by the step that worked."""
    last_cause: str | None
    """What had gone wrong before the latest one."""
    warning: str | None
    """The remedy, if any transfer has failed."""


@dataclass(frozen=True, slots=True)
class UsbCounters:
    """Transfers started, times blocked on USB, transfers that failed, and recovery steps."""

    transfers: int
    waits: int
    errors: int
    recoveries: int


@dataclass(frozen=True, slots=True)
class CopyCounters:
    """Bytes moved each way, copies given to the engine, and times that it was started.

    `direct` counts the bytes that went through the BAR instead. `resent` counts the pieces that
    were sent again, and `lost_starts` those of them whose start the bridge had lost.
    """

    uploaded: int
    downloaded: int
    copies: int
    submissions: int
    direct: int = 0
    resent: int = 0
    lost_starts: int = 0


@dataclass(frozen=True, slots=True)
class Crossover:
    """The sizes from which a write and a read are quicker by DMA than through a BAR."""

    write: int
    read: int


@dataclass(frozen=True, slots=True)
class Await:
    """Wait, for as long as it takes, until the dword at the bus address equals `value`."""

    bus: int
    value: int


@dataclass(frozen=True, slots=True)
class Copy:
    """Copy `size` bytes between the bus address and the card's own address `card`."""

    to_card: bool
    bus: int
    card: int
    size: int


@dataclass(frozen=True, slots=True)
class Store:
    """Write the dword `value` to the bus address."""

    bus: int
    value: int
