"""Runs real work by each route to a simulated dock, and prints what it costs.

The tinygrads are the installed package, the checkout, and a stand-in for the newest version,
which brings its own card. An option that picks something may be given several times.
"""

import argparse
import importlib.metadata
import itertools
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from . import table
from .runs import Column, Runner, compiles_its_requests
from .works import WORKS

TINYGRADS, ROUTES = ["package", "checkout", "newest"], ["alone", "library", "adapter"]
FIRMWARES = ["field", "usbpci"]
NEWEST_WORKS = ["streams", "recovery"]


def seed_range(text: str) -> range:
    first, _, last = text.partition("-")
    if not (seeds := range(int(first), int(last or first) + 1)):
        raise ValueError(text)
    return seeds


def firmware(text: str) -> str:
    return text if text in FIRMWARES else str(Path(text).resolve())


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/softgpu.sh", description=__doc__)
    add = parser.add_argument
    add("checkout", type=Path, nargs="?", help="tinygrad's repository, for its software GPU")
    add("script", type=Path, nargs="?", help="a tinygrad script of your own, in place of the works")
    add("--work", choices=[*WORKS, *NEWEST_WORKS], action="append", help="only this work")
    add("--tinygrad", choices=TINYGRADS, action="append", help="only this tinygrad")
    add("--route", choices=ROUTES, action="append", help="only this route")
    add("--firmware", type=firmware, action="append", help="field, usbpci or an image's path")
    add("--sim", metavar="KEYS", help="simulator keys for each run, such as errors=0.01")
    add("--seeds", metavar="FIRST-LAST", type=seed_range, help="count the runs that errors end")
    add("--frames", metavar="N", type=int, default=5, help="steady frames to run (default: 5)")
    add("--skip-kernels", action="store_true", help="quicker, but no result is checked")
    add("--record", metavar="DIRECTORY", type=Path, help="keep each run's requests and capture")
    add("--tool", metavar="PATH", type=Path, help="a usbpci that is built already")
    add("--release", action="store_true", help="build with optimisation, which long runs repay")
    add("--jobs", metavar="N", type=int, default=1, help="runs at a time (default: 1)")
    add("--timeout", metavar="SECONDS", type=int, default=1800, help="the longest that a run takes")
    options = parser.parse_args()
    options.work = [work for work in [*WORKS, *NEWEST_WORKS] if work in (options.work or [work])]
    if options.script:
        if not options.script.is_file():
            parser.error(f"there is no script {options.script}")
        options.work = [str(options.script.resolve())]
        options.tinygrad = options.tinygrad or ["package", "checkout"]
    if options.tinygrad != ["newest"]:
        if not options.checkout or not (options.checkout / "test/mockgpu/am/amgpu.py").is_file():
            parser.error("name a clone of tinygrad, with test/mockgpu/am, or use --tinygrad newest")
        options.checkout = options.checkout.resolve()
    if options.record:
        options.record.mkdir(parents=True, exist_ok=True)
    return options


def columns(options: argparse.Namespace) -> Iterator[Column]:
    choices = options.tinygrad or TINYGRADS, options.route or ROUTES, options.firmware or FIRMWARES
    for column in itertools.starmap(Column, itertools.product(*choices)):
        lacks_adapter = column.route == "adapter" and column.tinygrad != "package"
        if not lacks_adapter and (column.route, column.firmware) != ("alone", "usbpci"):
            yield column


def heading(column: Column, checkout: Path) -> str:
    match column.tinygrad:
        case "package":
            tinygrad = importlib.metadata.version("tinygrad")
        case "checkout":
            tinygrad = "HCQ2" if compiles_its_requests(checkout) else checkout.name
        case _:
            tinygrad = "Stand-in"
    return f"{tinygrad} {column.route}, {Path(column.firmware).stem}"


def main() -> int:
    options = parse()
    if not (chosen := list(columns(options))):
        sys.exit(
            "softgpu: no run fits; the adapter takes the package, and `alone` not our firmware"
        )
    seeds = options.seeds or [None]
    runs = list(itertools.product(chosen, seeds))
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Runner(options, chosen, Path(scratch))) as runner,
        ThreadPoolExecutor(options.jobs) as pool,
    ):
        reports = dict(zip(runs, pool.map(lambda run: runner.run(*run), runs), strict=True))
    headings = {column: heading(column, options.checkout) for column in chosen}
    if options.seeds:
        table.print_survival({it: [reports[it, seed] for seed in seeds] for it in chosen}, headings)
    else:
        table.print_costs({column: reports[column, None] for column in chosen}, headings)
    if options.skip_kernels:
        print("The kernels were skipped, so tinygrad's results have not been checked.")
    for (column, seed), report in reports.items():
        run = headings[column] + ("" if seed is None else f", seed {seed}")
        if report.failure:
            print(f"FAILED: {run}: {report.failure}")
        if report.violations:
            print(f"FAILED: {run}: {report.violations} violations")
    return int(any(report.failure or report.violations for report in reports.values()))


if __name__ == "__main__":
    sys.exit(main())
