"""One run: a program, the route by which it reaches the dock, and the card in that dock."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from . import inputs
from .meter import SKIP_KERNELS, UNSHOWN

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
KEPT = TARGET / "softgpu"


class Column(NamedTuple):
    tinygrad: str
    route: str
    firmware: str

    def __str__(self) -> str:
        return f"{self.tinygrad}-{self.route}-{Path(self.firmware).stem}"


@dataclass
class Report:
    parts: dict[str, list[dict[str, int]]] = field(default_factory=dict)
    failure: str | None = None
    transfers: int = 0
    errors: int = 0
    microseconds: int = 0
    violations: int = 0


def compiles_its_requests(checkout: Path) -> bool:
    """Whether HCQ2 can drive a dock in this checkout."""
    return "def usb_bulk" in (checkout / "tinygrad/runtime/support/usb.py").read_text("utf-8")


class Runner:
    def __init__(self, options: argparse.Namespace, columns: list[Column], scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.cards: dict[tuple[int, str], tuple[subprocess.Popen[bytes], Path]] = {}
        self.built = TARGET / ("release" if options.release else "debug")
        KEPT.mkdir(parents=True, exist_ok=True)
        os.environ |= {"PYTHONPATH": str(ROOT), "CACHEDB": str(KEPT / "kernels.db")}
        has_tinygrad = any(column.tinygrad != "newest" for column in columns)
        self.inputs = inputs.prepare(options.work if has_tinygrad else [], KEPT)
        # Copies, so that a build during the runs does not change them.
        if not options.tool:
            self.build([], {})
        shutil.copy(options.tool or self.built / "usbpci", scratch / "usbpci")
        if any(column.route == "adapter" for column in columns):
            self.build(["--manifest-path", "python/Cargo.toml"], {"USBPCI_EMBED_LIBUSB": "0"})
            package = scratch / "python/usbpci"
            shutil.copytree(ROOT / "python/usbpci", package, ignore=shutil.ignore_patterns("*.so"))
            shutil.copy(self.built / "lib_native.so", package / "_native.abi3.so")
            # An installed package starts this hook by a .pth file.
            hook = ROOT / "python/data/platlib/_usbpci_hook.py"
            shutil.copy(hook, package.parent / "sitecustomize.py")

    def build(self, arguments: list[str], settings: dict[str, str]) -> None:
        command = ["cargo", "build", "--quiet", "--locked", "--target-dir", str(TARGET), *arguments]
        command += ["--release"] * self.options.release
        subprocess.run(command, cwd=ROOT, env=os.environ | settings, check=True)

    def run(self, column: Column, seed: int | None) -> Report:
        name, started = str(column) + ("" if seed is None else f"-{seed}"), time.monotonic()
        log = KEPT / f"{name}.log"
        card = self.card("newest.card" if column.tinygrad == "newest" else "gpu")
        (card / SKIP_KERNELS).unlink(missing_ok=True)
        if self.options.skip_kernels and column.tinygrad != "newest":
            (card / SKIP_KERNELS).touch()
        keys = [f"sim:qtest,socket={card}/qtest,ram={card}/ram,lockstep=on,peer-timeout=600"]
        keys += [f"fw={column.firmware.replace(',', ',,')}", self.options.sim]
        keys += [f"seed={seed}"] * (seed is not None)
        # tinygrad's own bring-up and uploads break rules that real docks forgive.
        keys += ["strict=off"] * (column.route == "alone")
        command, settings = self.program(column, ",".join(filter(None, keys)))
        with tempfile.TemporaryDirectory() as directory, log.open("wb") as output:
            # Every simulated dock has one name, by which tinygrad locks it and usbpci remembers it.
            settings |= {"TMPDIR": directory, "XDG_CACHE_HOME": directory}
            settings |= {"SOFTGPU_CARD": str(card), "SOFTGPU_REPORT": f"{directory}/report.json"}
            ending = supervise(command, settings, output.fileno(), self.options.timeout)
            report = Report()
            with suppress(FileNotFoundError, json.JSONDecodeError):
                report = Report(**json.loads(Path(settings["SOFTGPU_REPORT"]).read_bytes()))
        report.parts.pop(UNSHOWN, None)
        report.failure = ending and f"{report.failure or ending} (see {log})"
        outcome = "FAILED" if ending else "done"
        print(f"softgpu: {name} {outcome} in {time.monotonic() - started:.0f} s", file=sys.stderr)
        return report

    def card(self, module: str) -> Path:
        """The directory of this thread's card, which is kept for the instructions it has compiled."""
        key = threading.get_ident(), module
        if key not in self.cards or self.cards[key][0].poll() is not None:
            directory = Path(tempfile.mkdtemp(dir=self.scratch))
            command = [sys.executable, "-P", "-m", f"{__package__}.{module}", str(directory)]
            settings = {"PYTHONPATH": search_path(self.options.checkout), "DEV": "CPU", "HCQ2": "0"}
            card = subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE)
            self.cards[key] = card, directory
            if not card.stdout or not card.stdout.readline():
                sys.exit("softgpu: the card did not start")
        return self.cards[key][1]

    def close(self) -> None:
        for card, _ in self.cards.values():
            card.kill()
            card.communicate()

    def program(self, column: Column, dock: str) -> tuple[list[str], dict[str, str]]:
        """The command and its environment."""
        options = self.options
        module = "newest.works" if column.tinygrad == "newest" else "driver"
        # Alone, the simulated chip stays armed for the download that has timed out.
        works = [work for work in options.work if (work, column.route) != ("recovery", "alone")]
        program = ["-m", f"{__package__}.{module}", *works]
        settings = {"DEV": "USB+AMD:LLVM", "GMMU": "0", "SOFTGPU_FRAMES": str(options.frames)}
        # The software GPU is slow enough to be taken for a hung one.
        settings |= {"HCQDEV_WAIT_TIMEOUT_MS": "300000", **self.inputs}
        if column.tinygrad == "checkout":
            settings["PYTHONPATH"] = search_path(options.checkout)
            settings["HCQ2"] = str(int(compiles_its_requests(options.checkout)))
        command = [str(self.scratch / "usbpci"), "-d", dock, "run"]
        command += ["--direct"] * (column.route == "alone")
        # `usbpci run` picks the route by itself: the adapter where its package can be imported.
        if column.route == "adapter":
            settings["PYTHONPATH"] = search_path(self.scratch / "python")
            settings["SOFTGPU_EXPECTS_ADAPTER"] = "1"
        elif options.record:
            command += ["--record", str(options.record / f"{column}.txt")]
        if options.record:
            command += ["--capture", str(options.record / f"{column}.pcap")]
        return [*command, "--", sys.executable, "-P", *program], settings


def search_path(first: Path | None) -> str:
    return os.pathsep.join(str(path) for path in (first, ROOT) if path)


def supervise(command: list[str], settings: dict[str, str], log: int, timeout: int) -> str | None:
    """Runs a program with all that it starts, and says how it ended unless it succeeded."""
    environment = os.environ | settings
    with subprocess.Popen(command, env=environment, stdout=log, stderr=log, process_group=0) as it:
        try:
            return f"exit status {it.returncode}" if it.wait(timeout) else None
        except subprocess.TimeoutExpired:
            return f"still running after {timeout} s"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(it.pid, signal.SIGKILL)
