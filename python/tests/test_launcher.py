import os
import subprocess
import sys

import pytest

import usbpci.tinygrad

SCRIPT = """
import os, sys
assert "tinygrad" not in sys.modules
os.environ["NOOPT"] = "1"
import beside
from tinygrad import helpers
from tinygrad.runtime import ops_amd
print(__name__, sys.argv[1:], helpers.NOOPT.value, helpers.DEV, ops_amd.USBPCIDevice.__module__)
sys.exit(7)
"""


def launch(directory, *arguments):
    environment = {name: value for name, value in os.environ.items() if name != "DEV"}
    command = [sys.executable, "-m", "usbpci.tinygrad", *arguments]
    options = {"cwd": directory, "env": environment, "timeout": 120}
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@pytest.mark.parametrize(("cwd", "program"), [(".", ["app/run.py"]), ("app", ["-m", "run"])])
def test_a_program_runs_as_under_python(tmp_path, cwd, program):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/run.py").write_text(SCRIPT)
    (tmp_path / "app/beside.py").write_text("")
    done = launch(tmp_path / cwd, *program, "-m", "--help")
    assert done.stdout == "__main__ ['-m', '--help'] 1 USB+AMD usbpci.tinygrad._pci\n", done.stderr
    assert done.returncode == 7


ON_THE_LIBRARY = """
import ctypes, os, sys
library = ctypes.CDLL(os.environ["LIBUSB_PATH"])
print(sys.argv[1:], os.environ["DEV"], hasattr(library, "usbpci_counters"))
sys.exit(int(sys.argv[1]))
"""


def put_checkout(directory, version):
    (directory / "tinygrad").mkdir()
    (directory / "tinygrad/__init__.py").write_text("")
    (directory / "pyproject.toml").write_text(
        f'[project]\nname = "tinygrad"\nversion = "{version}"'
    )


@pytest.mark.parametrize("checkout", ["0.13.1", "0.14.0", None])
def test_any_other_tinygrad_runs_on_the_library(tmp_path, monkeypatch, checkout):
    if checkout:
        put_checkout(tmp_path, checkout)
    else:
        monkeypatch.setenv("HCQ2", "1")
    (tmp_path / "run.py").write_text(ON_THE_LIBRARY)
    done = launch(tmp_path, "run.py", "7")
    assert (done.returncode, done.stdout) == (7, "['7'] USB+AMD True\n"), done.stderr


def test_the_library_gets_the_settings_and_a_mere_model_a_warning(tmp_path, monkeypatch):
    monkeypatch.setenv("HCQ2", "1")
    monkeypatch.setenv("USBPCI_GAP_US", "long")
    (tmp_path / "run.py").write_text(ON_THE_LIBRARY)
    done = launch(tmp_path, "run.py", "0")
    assert done.returncode == 2 and "--gap-us" in done.stderr and "softgpu.sh" in done.stderr


def test_install_refuses_another_version_by_name(tmp_path, monkeypatch):
    put_checkout(tmp_path, "0.13.1")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "tinygrad", raising=False)
    with pytest.raises(usbpci.UnsupportedError, match=r"0\.13\.1 is not supported, only 0\.14\.0"):
        usbpci.tinygrad.install()


def test_a_card_that_cannot_compute_is_explained(tmp_path):
    (tmp_path / "run.py").write_text("from tinygrad import Device; Device['AMD']")
    done = launch(tmp_path, "run.py")
    assert done.returncode == 1
    assert done.stderr.startswith("usbpci.tinygrad: pcie: ") and "softgpu.sh" in done.stderr


@pytest.mark.parametrize("arguments", [[], ["-m"], ["-x"], ["absent.py"], ["-m", "absent"]])
def test_bad_usage(tmp_path, arguments):
    done = launch(tmp_path, *arguments)
    assert done.returncode == 2
    assert done.stderr.startswith("usbpci.tinygrad: ")
