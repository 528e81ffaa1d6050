"""`usbpci run` in front of programs and on systems that make its work hard."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tool import TOOL, run

NOBODY = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups"]
# An ID that has no entry in /etc/passwd, and so no home.
STRANGER = ["setpriv", "--reuid", "54321", "--regid", "54321", "--clear-groups"]
CLIENT = """
#include <libusb-1.0/libusb.h>
int main(void) { return libusb_init(0) || !libusb_open_device_with_vid_pid(0, 0x3801, 1); }
"""

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change users and mount")


@pytest.fixture
def public():
    """A directory like /tmp, with the tool and a libusb program that every user can run."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o1777)
        shutil.copy(TOOL, name)
        compiler = ["cc", "-x", "c", "-", "-o", f"{name}/client", "-lusb-1.0"]
        subprocess.run(compiler, input=CLIENT, text=True, check=True)
        yield Path(name)


@pytest.mark.parametrize("dev", [None, "USB+AMD"])
def test_a_program_that_fails_early_gets_no_advice(tmp_path, dev):
    done = run(tmp_path, "run", "--", sys.executable, "-c", "import nothing", DEV=dev)
    assert done.returncode == 1
    assert done.stderr.endswith("usbpci: the program did not open the dock, or load our libusb\n")


def test_a_program_that_computes_elsewhere_is_told_of_dev_unless_that_is_right(tmp_path):
    assert "set DEV=USB+AMD" in run(tmp_path, "run", "true", DEV="CPU").stderr
    assert "DEV" not in run(tmp_path, "run", "true", DEV="usb+amd:llvm").stderr
    assert "DEV" not in run(tmp_path, "run", "env", "DEV=USB+AMD", "true").stderr


def test_sudo_gets_its_remedy(tmp_path):
    (tmp_path / "sudo").write_text('#!/bin/sh\nexec env -i "$@"')
    (tmp_path / "sudo").chmod(0o755)
    assert f"write `sudo {TOOL} run -- " in run(tmp_path, "run", "./sudo", "/bin/true").stderr


@pytest.mark.parametrize("program", ["foreign", "script"])
def test_a_program_for_another_processor_gets_its_remedy(tmp_path, program):
    # It puts a 32-bit Arm program in its own place, as if that had run under an emulator.
    header = b"\x7fELF\1\1\1".ljust(18, b"\0") + b"\x28\0"
    (tmp_path / "header").write_bytes(header)
    (tmp_path / "script").write_text(f"#!/usr/bin/env {tmp_path}/foreign\n")
    (tmp_path / "foreign").write_text("#!/bin/sh\nexec mv header foreign")
    for name in "script", "foreign":
        (tmp_path / name).chmod(0o755)
    done = run(tmp_path, "run", f"./{program}")
    assert "foreign is built for 32-bit Arm, and usbpci for " in done.stderr


@needs_root
def test_a_program_may_change_its_user(public):
    (public / "home").mkdir(mode=0o700)
    start = ["sh", "-c", 'umask 077; exec "$@"', "sh", TOOL]
    home = {"HOME": str(public / "home"), "XDG_CACHE_HOME": None}
    done = run(public, "run", "--stats", "--", *NOBODY, "./client", start=start, **home)
    assert done.returncode == 0 and done.stderr.endswith("route: library\n"), done.stderr


@needs_root
def test_a_user_without_a_home_keeps_a_clean_working_directory(public):
    (public / "work").mkdir()
    (public / "work").chmod(0o777)
    places = {"HOME": None, "XDG_CACHE_HOME": None, "TMPDIR": str(public)}
    done = run(public / "work", "run", "../client", start=[*STRANGER, "../usbpci"], **places)
    assert (done.returncode, done.stderr, os.listdir(public / "work")) == (0, "", [])


@needs_root
def test_a_cache_that_root_owns_gets_its_remedy(public):
    (public / "cache/usbpci").mkdir(parents=True)
    start, cache = [*NOBODY, "./usbpci"], str(public / "cache")
    done = run(public, "run", "./client", start=start, XDG_CACHE_HOME=cache)
    assert done.returncode == 0 and "belongs to root" in done.stderr and "chown" in done.stderr


@needs_root
@pytest.mark.parametrize(("temporary", "status"), [(".", 0), ("cache", 1)])
def test_a_noexec_cache_gets_its_remedy(public, temporary, status):
    (public / "cache").mkdir()
    mount = 'mount -t tmpfs -o noexec tmpfs cache && exec "$@"'
    start = ["unshare", "--mount", "sh", "-c", mount, "sh", *NOBODY, "./usbpci"]
    places = {"XDG_CACHE_HOME": str(public / "cache"), "TMPDIR": str(public / temporary)}
    done = run(public, "run", "./client", start=start, **places)
    assert done.returncode == status, done.stderr
    assert "is mounted noexec" in done.stderr and "set XDG_CACHE_HOME" in done.stderr


# Each signal writes a byte, even if Python has had no time for the one before.
COUNTER = """
import os, signal
reader, writer = os.pipe()
os.set_blocking(writer, False)
signal.set_wakeup_fd(writer)
for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1:
    signal.signal(number, lambda *_: None)
signal.alarm(60)
print(flush=True)
while True:
    print(os.read(reader, 1)[0], flush=True)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_arrives_once_whether_it_goes_to_the_group_or_to_the_launcher(tmp_path, number):
    command = [sys.executable, "-c", COUNTER]
    options = {"stdout": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen([TOOL, "run", "--", *command], **options) as launcher:
        try:
            launcher.stdout.readline()
            for send in [os.kill, os.killpg, os.killpg] * 4:
                send(launcher.pid, number)
                assert int(launcher.stdout.readline()) == number
                # The launcher passes this on after any copy of the first.
                launcher.send_signal(signal.SIGUSR1)
                assert int(launcher.stdout.readline()) == signal.SIGUSR1
        finally:
            os.killpg(launcher.pid, signal.SIGKILL)
