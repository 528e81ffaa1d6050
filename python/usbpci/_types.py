"""The records that the compiled module hands out."""

from dataclasses import dataclass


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
class UsbCounters:
    """Transfers started, times blocked on USB, transfers that failed, and recovery steps."""

    transfers: int
    waits: int
    errors: int
    recoveries: int


@dataclass(frozen=True, slots=True)
class CopyCounters:
    """Bytes moved each way, copies given to the engine, and times that it was started.

    `direct` counts the bytes that went through the BAR instead.
    """

    uploaded: int
    downloaded: int
    copies: int
    submissions: int
    direct: int = 0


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
