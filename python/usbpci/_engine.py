"""What a driver tells a `Copier` about its card's copy engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from usbpci._errors import UnsupportedError
from usbpci._types import Await, Copy, Store


class CopyEngine(ABC):
    """A card's way to copy between its own memory and memory on the bus.

    The attributes are read once. An exception from a method ends the copy and reaches its caller.
    """

    polls_markers: bool = False
    """Whether it runs `Await` and `Store`, as a GPU's does. If not, implement `wait`."""
    depth: int = 1
    """The most copies that may be unfinished at once. Each brings up to three other commands."""
    largest_copy: int = 1 << 30
    """The most bytes in one copy."""
    granule: int = 1
    """What card addresses and sizes must be multiples of."""
    card_end: int = (1 << 64) - 1
    """Where the card's addresses end."""
    aperture: int | None = None
    """The BAR that shows the card's memory from address 0, for copies too small for DMA.

    The driver must keep the card's caches coherent with what goes through it.
    """

    @abstractmethod
    def queue(self, commands: Sequence[Await | Copy | Store]) -> None:
        """Put `commands` where the card will find them. Write DMA buffers here, not in `start`."""

    @abstractmethod
    def start(self) -> None:
        """Have the card run what was queued, each command after the last, without waiting."""

    def wait(self) -> None:
        """Without `polls_markers`: wait, with a deadline, for the oldest copy.

        Behind a bridge, the card must by then have followed a copy from its memory with a write
        to the driver's `completion` buffer.
        """
        advice = "implement `wait`, or set `polls_markers`"
        raise UnsupportedError("the copy engine cannot tell when a copy is over", "dma", advice)

    def abort(self) -> None:
        """With `polls_markers`: drop the commands that a failed copy has left waiting.

        Unless this succeeds, the `Copier` refuses further work.
        """
        raise UnsupportedError("the copy engine cannot drop its commands", "dma")
