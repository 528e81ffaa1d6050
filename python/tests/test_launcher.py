import os
import subprocess
import sys

import pytest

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


def test_another_version_is_refused_by_name(tmp_path):
    (tmp_path / "tinygrad").mkdir()
    (tmp_path / "tinygrad/__init__.py").write_text("")
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "tinygrad"\nversion = "0.13.1"')
    (tmp_path / "run.py").write_text("print('ran')")
    done = launch(tmp_path, "run.py")
    assert (done.returncode, done.stdout) == (1, "")
    assert "tinygrad 0.13.1 is not supported, only 0.14.0; run `pip install" in done.stderr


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
