"""The route that `usbpci run` takes, with the classes of tinygrad's own package."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import tinygrad

from tool import TOOL, run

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


# Opens the dock as tinygrad's AMD driver does, which works by either route.
DRIVER = """
from tinygrad.runtime import ops_amd
[dock] = ops_amd.USB3.list_devices(0xADD1, 1) + ops_amd.USB3.list_devices(0x3801, 1)
card = ops_amd.USBPCIDevice("AM", *dock)
assert card.read_config(0, 4) == 0x744C1002
"""
DOCK = "sim:rx7900xtx"


def report(directory, *options, program=DRIVER, dock=DOCK, status=0, **variables):
    """What `--stats` says of a Python program."""
    (directory / "program.py").write_text(program)
    words = ["-d", dock, "--json", "run", "--stats", *options, sys.executable, "program.py"]
    done = run(directory, *words, **variables)
    assert done.returncode == status, done.stderr
    return json.loads(done.stderr.splitlines()[-1])


@pytest.mark.parametrize("firmware", ["field", "usbpci", "usbpci,errors=0.05"])
def test_tinygrads_classes_work_with_fewer_transfers(tmp_path, firmware):
    dock = f"sim:rx7900xtx,fw={firmware}"
    done = run(tmp_path, "-d", dock, "run", "--stats", "--", sys.executable, "-c", PROGRAM)
    assert done.returncode == 0, done.stderr
    stats = r"usbpci: (\d+) requests, (\d+) transfers, (\d+) USB errors, \d+ recovered; route: library\n"
    requests, transfers, errors = map(int, re.fullmatch(stats, done.stderr).groups())
    assert transfers < requests / 2 and (errors > 0) == ("errors" in firmware)


def test_tinygrads_failure_is_explained(tmp_path):
    done = run(tmp_path, "run", "-d", "sim:empty", sys.executable, "-c", PROGRAM)
    assert done.returncode == 1 and "no card is detected" in done.stderr.splitlines()[-1]


def test_without_a_dock_the_program_does_not_start(tmp_path):
    done = run(tmp_path, "run", "--", "echo", "started", USBPCI_DEVICE="usb:no-such-serial")
    assert (done.returncode, done.stdout) == (1, "") and done.stderr.startswith("error: usb")


def test_the_package_starts_the_same_tool(tmp_path):
    by_python = run(tmp_path, "--help", start=[sys.executable, "-m", "usbpci"])
    assert by_python.stdout == run(tmp_path, "--help").stdout and "doctor" in by_python.stdout


def test_the_adapter_is_taken_where_it_fits_and_dev_is_left_alone(tmp_path):
    program = DRIVER + "import os; print(os.environ.get('DEV'), card.bridge.counters.transfers)"
    done = run(tmp_path, "-d", DOCK, "run", "--stats", sys.executable, "-c", program)
    dev, transfers = done.stdout.split()
    stats = f"usbpci: 0 requests, {transfers} transfers, 0 USB errors, 0 recovered; route: adapter"
    assert (dev, done.stderr) == ("None", stats + "\n")


def test_a_child_with_a_path_of_its_own_takes_it_too(tmp_path):
    child = f"subprocess.run([sys.executable, '-I', '-c', {DRIVER!r}], check=True)"
    assert report(tmp_path, program=f"import subprocess, sys; {child}")["route"] == "adapter"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_workers_transfers_are_counted(tmp_path, method):
    program = f"""
import multiprocessing
def work():
    exec({DRIVER!r} + "for _ in range(500): card.read_config(0, 4)")
if __name__ == "__main__":
    multiprocessing.get_context({method!r}).Process(target=work).start()
"""
    found = report(tmp_path, program=program)
    assert found["route"] == "adapter" and found["transfers"] > 1000


@pytest.mark.parametrize("options", [["--route", "library"], ["--record", "requests.txt"]])
def test_options_that_take_the_library(tmp_path, options):
    found = report(tmp_path, *options)
    assert found["route"] == "library" and found["requests"] > 0


def test_direct_takes_the_library(tmp_path):
    found = report(tmp_path, "--direct", dock=f"{DOCK},strict=off")
    assert found["route"] == "library" and found["requests"] == found["transfers"]
    assert run(tmp_path, "run", "--direct", "--route", "adapter", "true").returncode == 2


@pytest.mark.parametrize(
    ("version", "change", "reason"),
    [("0.15.0", "", "not 0.15.0"), ("0.14.0", "# changed", "as released")],
)
def test_another_tinygrad_takes_the_library(tmp_path, version, change, reason):
    shutil.copytree(Path(tinygrad.__file__).parent, tmp_path / "tinygrad")
    (tmp_path / "pyproject.toml").write_text(f'[project]\nname="tinygrad"\nversion="{version}"')
    with open(tmp_path / "tinygrad/runtime/support/usb.py", "a") as file:
        file.write(change)
    found = report(tmp_path)
    assert found["route"] == "library" and reason in found["route_reason"]
    assert reason in report(tmp_path, "--route", "adapter", status=1)["remarks"][0]


def test_a_setting_inside_the_program_that_the_adapter_lacks_takes_the_library(tmp_path):
    found = report(tmp_path, program="import os; os.environ['AMD_DISABLE_SDMA'] = '1'" + DRIVER)
    assert (found["route"], found["route_reason"]) == ("library", "AMD_DISABLE_SDMA is set")


def test_a_package_that_does_not_know_an_option_leaves_the_run_to_the_library(tmp_path):
    newer = """import os
os.environ["USBPCI_RUN"] = os.environ["USBPCI_RUN"].replace("{", '{"newer":true,', 1)"""
    assert report(tmp_path, program=newer + DRIVER)["route"] == "library"


def test_a_forced_adapter_that_is_not_used_fails_the_run(tmp_path):
    done = run(tmp_path, "-d", DOCK, "run", "--route", "adapter", sys.executable, "-c", PROGRAM)
    assert done.returncode == 1 and "did not use the adapter" in done.stderr


@pytest.mark.parametrize(
    ("options", "keys", "expected"),
    [
        ([], "", "card.overlap and cost == 2"),
        (["--safe-uploads"], "", "not card.overlap"),
        ([], ",fw=usbpci", "cost == 1"),
        (["--field-requests"], ",fw=usbpci", "cost == 2"),
        (["--gap-us", "50000"], "", "seconds > 0.05"),
        (["--fast"], ",flash=hooked", "card.bridge.firmware == 'usbpci'"),
    ],
)
def test_the_adapter_follows_the_options(tmp_path, options, keys, expected):
    if "--fast" in options:
        assert run(tmp_path, "-d", DOCK + keys, "firmware", "hook", "--yes").returncode == 0
    program = f"""{DRIVER}
doorbell, dock = card.map_bar(2, fmt="Q"), card.device.simulator
before, started = card.bridge.counters.transfers, dock.time
doorbell[0] = 1
cost, seconds = card.bridge.counters.transfers - before, dock.time - started
assert {expected}, (cost, seconds)
"""
    assert report(tmp_path, *options, program=program, dock=DOCK + keys)["route"] == "adapter"


def test_the_adapters_traffic_is_captured(tmp_path):
    program = DRIVER + "card.map_bar(5, fmt='I')[4] = 0xC0FFEE"
    assert report(tmp_path, "--capture", "usb.pcap", program=program)["route"] == "adapter"
    assert "c0ffee" in run(tmp_path, "decode", "usb.pcap").stdout.lower()


def test_the_adapters_failures_are_reported(tmp_path):
    assert "no card detected" in report(tmp_path, dock="sim:empty", status=1)["failure"]
    unplug = DRIVER + "card.map_bar(0)[0] = 1; card.device.simulator.unplug()\n"
    found = report(tmp_path, program=unplug + "card.read_config(0, 4)", status=1)
    assert found["route"] == "adapter" and found["failure"].startswith("usb: ")
    assert report(tmp_path, program=unplug, status=1)["lost_writes"]


def test_tinygrads_own_classes_stay_on_the_library_beside_the_adapter(tmp_path):
    found = report(tmp_path, program="import tinygrad.runtime.ops_amd" + PROGRAM)
    assert found["route"] == "library"


def test_other_processes_use_the_library_while_the_adapter_has_the_dock(tmp_path):
    monitor = """
import ctypes
libusb, link = ctypes.CDLL("libusb-1.0.so.0"), ctypes.create_string_buffer(1)
libusb.libusb_open_device_with_vid_pid.restype = ctypes.c_void_p
assert libusb.libusb_init(None) == 0
dock = ctypes.c_void_p(libusb.libusb_open_device_with_vid_pid(None, 0x3801, 1))
assert libusb.libusb_control_transfer(dock, 0xC0, 0xE4, 0xB450, 0, link, 1, 1000) == 1
assert link.raw == b"\\x78"
"""
    child = f"subprocess.run([sys.executable, '-c', {monitor!r}], check=True)"
    program = f"{DRIVER}import subprocess, sys; {child}; assert card.read_config(0, 2) == 0x1002"
    # A socket's path must be short, which pytest's directories are not.
    with tempfile.TemporaryDirectory() as directory:
        command = [TOOL, "-d", DOCK, "sim", "serve", "--socket", f"{directory}/dock"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
            try:
                server.stdout.readline()
                found = report(tmp_path, program=program, dock=f"redir:{directory}/dock")
            finally:
                server.terminate()
    assert (found["route"], found["requests"]) == ("adapter", 1)
