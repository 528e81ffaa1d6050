"""tinygrad's views of device memory."""

import struct
from typing import Any

from tinygrad.runtime.support.hcq import MMIOInterface

from usbpci import Bridge, Region


class View(MMIOInterface):
    """A window on `space`, whose first byte has the address `base`.

    tinygrad makes views that reach past their parents, so only `space` bounds them.
    """

    def __init__(self, space: Region, base: int, offset: int, size: int, fmt: str = "B") -> None:
        if not 0 <= offset <= space.nbytes:
            raise IndexError(f"a view at {offset:#x} lies outside {space!r}")
        self.addr, self.nbytes, self.fmt = base + offset, size, fmt
        self._space, self._base, self._offset = space, base, offset
        size = min(size, space.nbytes - offset)
        self._items = space[offset : offset + size - size % struct.calcsize(fmt)].cast(fmt)

    def __len__(self) -> int:
        return self.nbytes // self._items.itemsize

    def __getitem__(self, key: int | slice) -> int | bytes:
        return self._items[key].tobytes() if isinstance(key, slice) else self._items[key]

    def __setitem__(self, key: int | slice, value: Any) -> None:
        if isinstance(key, slice):
            # As in tinygrad's own views, the data may be shorter than the slice.
            self._items[key.start :].write(0, value)
        else:
            self._items[key] = value

    def view(self, offset: int = 0, size: int | None = None, fmt: str | None = None) -> "View":
        size = self.nbytes - offset if size is None else size
        return View(self._space, self._base, self._offset + offset, size, fmt or self.fmt)


class PromptView(View):
    """Video memory whose writes are sent at once.

    Unlike an uncached region it is still known to be memory, so a failed access is repeated.
    """

    def __init__(self, view: View, bridge: Bridge) -> None:
        vars(self).update(vars(view))
        self._bridge = bridge

    def __setitem__(self, key: int | slice, value: Any) -> None:
        super().__setitem__(key, value)
        self._bridge.send()

    def view(self, offset: int = 0, size: int | None = None, fmt: str | None = None) -> View:
        return PromptView(super().view(offset, size, fmt), self._bridge)
