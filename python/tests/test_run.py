"""The `usbpci run` that pip installs, under the USB classes of tinygrad's own package."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

COMMAND = Path(sys.executable).with_name("usbpci")

PROGRAM = """
import os, random
from tinygrad.runtime.support.system import USBPCIDevice
from tinygrad.runtime.support.usb import USB3

[dock] = USB3.list_devices(0xADD1, 1) + USB3.list_devices(0x3801, 1)
card = USBPCIDevice("AM", *dock)
assert card.read_config(0, 4) == 0x744C1002
memory, data = card.map_bar(0, fmt="I"), random.Random(1).randbytes(4096)
for index in range(1024):
    memory[index] = int.from_bytes(data[4 * index :][:4], "little")
assert bytes(memory[0:1024]) == data

usb = card.usb.usb
arming = usb.control_write_async(0xF2, len(data) // 512, 1 << 8)
look, link = usb.control_read_async(0xE4, 1, value=0xB450)
usb.bulk_wait(arming), usb.bulk_wait(look)
usb.bulk_wait(usb.bulk_write_async(memoryview(bytearray(data))))
assert link[0] == 0x78 and card.usb.read(0xF000, 4096) == data
"""


def run(tmp_path, *arguments, **variables):
    places = {name: str(tmp_path) for name in ("HOME", "XDG_CACHE_HOME", "TMPDIR")}
    environment = {**os.environ, **places, **variables}
    return subprocess.run(
        [COMMAND, *arguments],
        check=False,
        env=environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


@pytest.mark.parametrize("firmware", ["field", "usbpci", "usbpci,errors=0.05"])
def test_tinygrads_classes_work_with_fewer_transfers(tmp_path, firmware):
    dock = f"sim:rx7900xtx,fw={firmware}"
    done = run(tmp_path, "-d", dock, "run", "--stats", "--", sys.executable, "-c", PROGRAM)
    assert done.returncode == 0, done.stderr
    stats = r"usbpci: (\d+) requests, (\d+) transfers, (\d+) USB errors, \d+ recovered\n"
    requests, transfers, errors = map(int, re.fullmatch(stats, done.stderr).groups())
    assert transfers < requests / 2 and (errors > 0) == ("errors" in firmware)


def test_tinygrads_failure_is_explained(tmp_path):
    done = run(tmp_path, "run", "-d", "sim:empty", sys.executable, "-c", PROGRAM)
    assert done.returncode == 1 and "no card is detected" in done.stderr.splitlines()[-1]


def test_without_a_dock_the_program_does_not_start(tmp_path):
    done = run(tmp_path, "run", "--", "echo", "started", USBPCI_DEVICE="usb:no-such-serial")
    assert (done.returncode, done.stdout) == (1, "") and done.stderr.startswith("error: usb")


def test_other_commands_go_to_the_whole_tool(tmp_path):
    path = f"{COMMAND.parent}:{tmp_path}"
    assert "only `run`" in run(tmp_path, "-d", "sim:empty", "up", PATH=path).stderr
    (tmp_path / "usbpci").write_text('#!/bin/sh\necho "$@"')
    (tmp_path / "usbpci").chmod(0o755)
    assert run(tmp_path, "-d", "sim:empty", "up", "-v", PATH=path).stdout == "-d sim:empty up -v\n"
