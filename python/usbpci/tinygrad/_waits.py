"""Waits that the bridge does by itself, in one round trip, where its firmware can."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tinygrad import helpers

import usbpci
from usbpci.tinygrad._view import PromptView, Rehearsal, View

ALL_ONES = 0xFFFFFFFF
# As long as the bridge polls by itself. tinygrad's own loop, which sees a hang, takes over then.
SIGNAL_POLL = 0.02


def wait_cond(
    condition: Callable[..., Any],
    *args: Any,
    value: Any = True,
    timeout_ms: int = 10000,
    msg: str = "",
) -> Any:
    """tinygrad's function of this name. A condition that masks one dword becomes a poll."""
    if type(value) is int:
        with Rehearsal(ALL_ONES) as ones:
            mask = condition(*args)
        if not ones.reads and mask == value:
            # That was a real look, and some reads take a lock.
            return mask
        if len(ones.reads) == 1 and _is_masked_read(lambda: condition(*args), mask, value):
            [(bar, offset)] = ones.reads
            (batch := usbpci.Batch()).poll(
                bar.number, offset, value, mask=mask, timeout=timeout_ms / 1000
            )
            try:
                bar.device.run(batch)
            except usbpci.TimeoutError as error:
                if error.layer != "pcie":
                    raise
                raise TimeoutError(f"{msg}: {error.message}") from None
            return value
    return helpers.wait_cond(condition, *args, value=value, timeout_ms=timeout_ms, msg=msg)


def _is_masked_read(condition: Callable[[], Any], mask: Any, value: int) -> bool:
    if type(mask) is not int or not 0 < mask <= ALL_ONES or value & ~mask:
        return False
    for dword in (value, ALL_ONES ^ value):
        with Rehearsal(dword):
            if condition() != dword & mask:
                return False
    return True


class Timeline:
    """Mixed into tinygrad's signals. A timeline only grows, so what it has passed is not asked."""

    base_buf: Any
    owner: Any
    is_timeline: bool
    _passed = 0

    @property
    def value(self) -> int:
        found: int = self.base_buf.cpu_view().view(0, 8, "Q")[0]
        self._passed = found
        return found

    @value.setter
    def value(self, value: int) -> None:
        self._passed = 0
        self.base_buf.cpu_view().view(0, 8, "Q")[0] = value

    def wait(self, value: int, timeout: int | None = None) -> None:
        if self.is_timeline and isinstance(self.base_buf.view, PromptView):
            self.poll(value, SIGNAL_POLL if timeout is None else min(timeout / 1000, SIGNAL_POLL))
            if value <= self._passed:
                return
        super().wait(value, timeout)  # type: ignore[misc]

    def poll(
        self, value: int, timeout: float = SIGNAL_POLL, then_read: View | None = None
    ) -> bytes | None:
        """Has the bridge wait for `value` and read `then_read`, if there is a wait that it can do."""
        signal = self.base_buf.view
        # It compares for equality, and only the newest value cannot be overtaken.
        if not self._passed < value == self.owner.timeline_value - 1 or not signal.bar.can_poll:
            return None
        batch = usbpci.Batch()
        batch.poll(signal.bar.number, signal.offset, value, timeout=timeout)
        if then_read is not None:
            batch.read(signal.bar.number, then_read.offset, then_read.nbytes)
        with suppress(usbpci.TimeoutError):
            results: list[bytes] = signal.bar.device.run(batch)
            self._passed = value
            return results[-1]
        return None
