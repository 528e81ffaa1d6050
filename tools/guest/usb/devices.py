# mypy: disable-error-code="import-untyped, import-not-found, no-untyped-call, attr-defined"
"""Uses a dock and a keyboard through pyusb and python-libusb1, and prints all that they show.

Usage: describe DOCK KEYBOARD, or watch PORT...; each is a BUS-PORT.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import usb.core
import usb1

READ_LINK = (0xC0, 0xE4, 0xB450, 0, 1)
# The keyboard then reports every 4 ms, although no key is down.
SET_IDLE = (0x21, 0x0A, 0x100, 0, b"")


def port_of(device: Any) -> str:
    return f"{device.getBusNumber()}-{device.getPortNumber()}"


def describe_by_pyusb(dock: str, keyboard: str) -> None:
    devices = {f"{it.bus}-{it.port_number}": it for it in usb.core.find(find_all=True)}
    print(list(devices))
    for device in devices[dock], devices[keyboard]:
        print(device, device.speed, device.port_numbers, repr(device.parent))
    print(devices[dock].ctrl_transfer(*READ_LINK))
    devices[keyboard].ctrl_transfer(*SET_IDLE)
    print(devices[keyboard].read(0x81, 8, 10_000))
    for device in devices.values():
        device.finalize()


def describe_by_libusb1(context: Any, dock: str, keyboard: str) -> None:
    devices = {port_of(it): it for it in context.getDeviceList()}
    for device in devices[dock], devices[keyboard]:
        print(device, device.getProduct(), device.getSerialNumber(), device.getMaxPacketSize(0x81))
        for setting in device.iterSettings():
            print(setting.getClassTuple(), [(it.getAddress(), it.getExtra()) for it in setting])

    # One loop of events serves both devices.
    results: dict[str, object] = {}

    def store(name: str) -> Callable[[Any], None]:
        return lambda it: results.update({name: (it.getStatus(), bytes(it.getBuffer()))})

    handles = devices[dock].open(), devices[keyboard].open()
    handles[1].claimInterface(0)
    handles[1].controlWrite(*SET_IDLE)
    link, keys = (handle.getTransfer() for handle in handles)
    link.setControl(*READ_LINK, callback=store("link"), timeout=10_000)
    keys.setInterrupt(0x81, 8, callback=store("keys"), timeout=10_000)
    keys.submit()
    link.submit()
    while len(results) < 2:
        context.handleEvents()
    print(sorted(results.items()))


def watch(context: Any, ports: list[str]) -> None:
    """Prints the events of these ports: each is there, leaves, and comes back."""
    events = []

    def note(_context: Any, device: Any, event: int) -> None:
        if port_of(device) in ports:
            verb = "arrived" if event == usb1.HOTPLUG_EVENT_DEVICE_ARRIVED else "left"
            events.append(f"{port_of(device)} {device.getVendorID():04x} {verb}")
            Path("/run/events").write_text("\n".join(events) + "\n")

    context.hotplugRegisterCallback(note)
    while len(events) < 3 * len(ports):
        context.handleEvents()
    # The dock that has come back is ours again.
    dock = next(it for it in context.getDeviceList() if port_of(it) == ports[0])
    dock.open().controlRead(*READ_LINK)


if __name__ == "__main__":
    with usb1.USBContext() as usb1_context:
        if sys.argv[1] == "watch":
            watch(usb1_context, sys.argv[2:])
        else:
            describe_by_pyusb(*sys.argv[2:])
            describe_by_libusb1(usb1_context, *sys.argv[2:])
