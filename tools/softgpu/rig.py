"""Runs a tinygrad script on tinygrad's software GPU by each route, and prints one table."""

import argparse
import functools
import importlib.metadata
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
ERRORS = "errors=0.01"
LONGEST_RUN = 1800


class Row(NamedTuple):
    tinygrad: str
    route: str
    firmware: str
    keys: str = ""


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/softgpu.sh", description=__doc__)
    add = parser.add_argument
    add("checkout", type=Path, help="tinygrad's repository, which has the software GPU")
    add("script", type=Path, nargs="?", default=HERE / "model.py", help="default: model.py")
    add("--tinygrad", choices=["package", "checkout"], help="only the installed one, or that one")
    add("--route", choices=["alone", "adapter", "run"], action="append", help="only this route")
    add("--firmware", choices=["field", "usbpci"], help="only this firmware")
    add("--sim", metavar="KEYS", help=f"simulator keys for each row, and no row of {ERRORS}")
    add("--record", metavar="DIRECTORY", type=Path, help="keep each run's libusb requests there")
    add("--tool", metavar="PATH", help="a usbpci that is built already")
    options = parser.parse_args()
    options.checkout, options.script = options.checkout.resolve(), options.script.resolve()
    if not (options.checkout / "test/mockgpu/am/amgpu.py").is_file():
        parser.error(f"{options.checkout} has no test/mockgpu/am: name a clone of tinygrad")
    if not options.script.is_file():
        parser.error(f"there is no script {options.script}")
    return options


def rows(options: argparse.Namespace) -> Iterator[Row]:
    for tinygrad in [options.tinygrad] if options.tinygrad else ["package", "checkout"]:
        routes = ["adapter", "run"] if tinygrad == "package" else ["run"]
        every = [Row(tinygrad, "alone", "field")]
        for route in routes:
            every += [Row(tinygrad, route, firmware) for firmware in ("field", "usbpci")]
        if options.sim is None:
            every += [Row(tinygrad, route, "usbpci", ERRORS) for route in routes]
        for row in every:
            if options.firmware in (None, row.firmware) and row.route in (
                options.route or [row.route]
            ):
                yield row._replace(keys=options.sim or row.keys)


def cargo_build(*arguments: str) -> None:
    command = ["cargo", "build", "--quiet", "--locked", "--target-dir", str(TARGET), *arguments]
    subprocess.run(command, cwd=ROOT, check=True)


@functools.cache
def built_tool() -> str:
    cargo_build()
    return str(TARGET / "debug/usbpci")


@functools.cache
def built_package(work: Path) -> Path:
    """A directory from which `usbpci` can be imported."""
    cargo_build("--manifest-path", "python/Cargo.toml")
    package = work / "python/usbpci"
    shutil.copytree(ROOT / "python/usbpci", package, ignore=shutil.ignore_patterns("*.so"))
    shutil.copy(TARGET / "debug/lib_native.so", package / "_native.abi3.so")
    return package.parent


def compiles_its_requests(checkout: Path) -> bool:
    """Whether HCQ2 can drive a dock in this checkout."""
    return "def usb_bulk" in (checkout / "tinygrad/runtime/support/usb.py").read_text("utf-8")


@contextmanager
def software_gpu(checkout: Path, work: Path) -> Iterator[str]:
    """Starts the GPU, and gives the selector of a dock that holds it."""
    command = [sys.executable, f"{HERE}/card.py", f"{work}/qtest", f"{work}/ram"]
    environment = {**os.environ, "PYTHONPATH": str(checkout), "DEV": "CPU", "HCQ2": "0"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as gpu:
        try:
            if not gpu.stdout or not gpu.stdout.readline():
                sys.exit("softgpu: the software GPU did not start")
            yield f"sim:qtest,socket={work}/qtest,ram={work}/ram,lockstep=on,peer-timeout=600"
        finally:
            gpu.kill()


def run(row: Row, options: argparse.Namespace, dock: str, work: Path) -> dict[str, Any] | None:
    """The meter's report, unless the script failed."""
    keys = [dock, f"fw={row.firmware}", row.keys]
    # tinygrad's own bring-up and uploads break rules that real docks forgive.
    selector = ",".join(filter(None, keys + ["strict=off"] * (row.route == "alone")))
    report = work / "report.json"
    report.unlink(missing_ok=True)
    program = [str(HERE / "meter.py"), str(report), str(options.script)]
    # tinygrad keeps a lock file for each dock in TMPDIR, and every simulated one has one name.
    settings = {"DEV": "USB+AMD:LLVM", "GMMU": "0", "PYTHONPATH": "", "TMPDIR": str(work)}
    if row.tinygrad == "checkout":
        settings["PYTHONPATH"] = str(options.checkout)
        settings["HCQ2"] = str(int(compiles_its_requests(options.checkout)))
    if row.route == "adapter":
        settings |= {"PYTHONPATH": str(built_package(work)), "USBPCI_DEVICE": selector}
        command = [sys.executable, "-m", "usbpci.tinygrad", *program]
    else:
        command = [options.tool or built_tool(), "-d", selector, "run"]
        command += ["--direct"] * (row.route == "alone")
        if options.record:
            options.record.mkdir(parents=True, exist_ok=True)
            command += ["--record", options.record / f"{'-'.join(filter(None, row))}.txt"]
        command += ["--", sys.executable, *program]
    done = subprocess.run(command, env=os.environ | settings, timeout=LONGEST_RUN, check=False)
    return json.loads(report.read_text("utf-8")) if done.returncode == 0 else None


def cell(parts: list[dict[str, int]]) -> str:
    transfers = statistics.median_low(part["transfers"] for part in parts)
    microseconds = statistics.median_low(part["microseconds"] for part in parts)
    if size := parts[0].get("size"):
        return f"{transfers}, {size / max(microseconds, 1):.0f} MB/s"
    return f"{transfers}, {microseconds / 1000:.2f} ms"


def print_table(reports: dict[Row, dict[str, Any] | None], checkout: Path) -> None:
    names = {"checkout": checkout.name + ", HCQ2" * compiles_its_requests(checkout)}
    if any(row.tinygrad == "package" for row in reports):
        names["package"] = importlib.metadata.version("tinygrad")
    parts = list({name: 0 for report in reports.values() if report for name in report["parts"]})
    table = [["tinygrad", "Route", "Firmware", *parts, "USB errors", "Violations"]]
    for row, report in reports.items():
        line = [names[row.tinygrad], row.route, f"{row.firmware} {row.keys}".strip()]
        if report:
            line += [cell(report["parts"][name]) for name in parts]
            line += [str(report["errors"]), str(report["violations"])]
        table.append(line + ["FAILED"] * (len(table[0]) - len(line)))
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    print("USB transfers, and modelled time or rate. The software GPU takes no time.\n")
    for line in table:
        print("  ".join(map(str.ljust, line, widths)).rstrip())


def main() -> int:
    options = parse()
    if not (chosen := list(rows(options))):
        sys.exit(
            "softgpu: no row fits; the adapter takes the package, and `alone` the field firmware"
        )
    reports = {}
    with tempfile.TemporaryDirectory() as directory:
        work = Path(directory)
        with software_gpu(options.checkout, work) as dock:
            for row in chosen:
                print("softgpu:", *row, file=sys.stderr, flush=True)
                reports[row] = run(row, options, dock, work)
    print_table(reports, options.checkout)
    return 0 if all(report and not report["violations"] for report in reports.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
