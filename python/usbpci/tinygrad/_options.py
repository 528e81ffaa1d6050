"""The adapter's options: those of the `usbpci run` that started us, or else the environment's."""

import os

import usbpci
from usbpci.tinygrad import _run

NEEDS_A_GPU = (
    "the simulator's cards have a GPU's shape but not its logic: use a real dock, or tinygrad's "
    "software GPU with `tools/softgpu.sh`"
)


def setting(name: str) -> str:
    return os.environ.get(f"USBPCI_{name}", "").strip()


def _number(name: str) -> int | None:
    if not (text := setting(name)).isdecimal() and text:
        raise usbpci.InvalidInputError(f"USBPCI_{name} is {text!r}", advice="give a whole number")
    return int(text) if text else None


def chosen_dock() -> str | None:
    """The user's selector. Without one, tinygrad gets every dock."""
    if run := _run.current():
        return None if run.selector.strip().lower() == "usb" else run.selector
    return setting("DEVICE") or None


def safe_uploads() -> bool:
    if run := _run.current():
        return run.safe_uploads
    # USBPCI_OVERLAP=0 is an older name of the same switch.
    return bool(_number("SAFE_UPLOADS")) or _number("OVERLAP") == 0


def open_dock(selector: str) -> usbpci.Device:
    if run := _run.current():
        return _run.open_dock(run, selector)
    gap_us = _number("GAP_US")
    return usbpci.open(
        selector,
        link_timeout=_number("LINK_TIMEOUT"),
        gap=None if gap_us is None else gap_us / 1e6,
        field_requests=bool(_number("FIELD_REQUESTS")),
        self_rearm=bool(_number("SELF_REARM")),
        fast=bool(_number("FAST")),
        capture=setting("CAPTURE") or None,
    )
