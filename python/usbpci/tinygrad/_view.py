"""tinygrad's views of device memory."""

import struct
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

from tinygrad.runtime.support.hcq import MMIOInterface

from usbpci import Bridge, Device, Region


class Bar(NamedTuple):
    """Where a view lies, for batches."""

    device: Device
    number: int
    can_poll: bool


class Rehearsal:
    """Within it, reads that the bridge could poll are only noted, and give `dword`."""

    current: "ContextVar[Rehearsal | None]" = ContextVar("rehearsal", default=None)

    def __init__(self, dword: int) -> None:
        self.dword = dword
        self.reads: list[tuple[Bar, int]] = []

    def __enter__(self) -> Self:
        self.current.set(self)
        return self

    def __exit__(self, *_exception: object) -> None:
        self.current.set(None)


class View(MMIOInterface):
    """A window on `space`, whose first byte has the address `base`.

    tinygrad makes views that reach past their parents, so only `space` bounds them.
    """

    def __init__(
        self,
        space: Region,
        base: int,
        offset: int,
        size: int,
        fmt: str = "B",
        bar: Bar | None = None,
    ) -> None:
        if not 0 <= offset <= space.nbytes:
            raise IndexError(f"a view at {offset:#x} lies outside {space!r}")
        self.addr, self.nbytes, self.fmt = base + offset, size, fmt
        self._space, self._base, self.offset, self.bar = space, base, offset, bar
        size = min(size, space.nbytes - offset)
        self._items = space[offset : offset + size - size % struct.calcsize(fmt)].cast(fmt)

    def __len__(self) -> int:
        return self.nbytes // self._items.itemsize

    def __getitem__(self, key: int | slice) -> int | bytes:
        if isinstance(key, slice):
            return self._items[key].tobytes()
        rehearsal = Rehearsal.current.get()
        if rehearsal and self.fmt == "I" and self.bar and self.bar.can_poll:
            rehearsal.reads.append((self.bar, self.offset + 4 * key))
            return rehearsal.dword
        return self._items[key]

    def __setitem__(self, key: int | slice, value: Any) -> None:
        if isinstance(key, slice):
            # As in tinygrad's own views, the data may be shorter than the slice.
            self._items[key.start :].write(0, value)
        else:
            self._items[key] = value

    def tobytes(self) -> bytes:
        return self._items.tobytes()

    def view(self, offset: int = 0, size: int | None = None, fmt: str | None = None) -> "View":
        size = self.nbytes - offset if size is None else size
        return View(self._space, self._base, self.offset + offset, size, fmt or self.fmt, self.bar)


class PromptView(View):
    """Video memory for signals, whose writes are sent at once.

    Unlike an uncached region it is still known to be memory, so a failed access is repeated.
    """

    def __init__(self, view: View, bridge: Bridge) -> None:
        vars(self).update(vars(view))
        self._bridge = bridge

    def __setitem__(self, key: int | slice, value: Any) -> None:
        super().__setitem__(key, value)
        # A GPU waits for a signal to reach a value, so never for a zero.
        if value != 0:
            self._bridge.send()

    def view(self, offset: int = 0, size: int | None = None, fmt: str | None = None) -> View:
        return PromptView(super().view(offset, size, fmt), self._bridge)
