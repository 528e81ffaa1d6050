"""What the rig prints."""

import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from .meter import WrongResult
from .runs import Column, Report


class Cost(NamedTuple):
    transfers: int
    microseconds: int
    size: int

    def __str__(self) -> str:
        if self.size:
            return f"{self.transfers}, {self.size / max(self.microseconds, 1):.0f} MB/s"
        if self.microseconds < 1000:
            return f"{self.transfers}, {self.microseconds} µs"
        places = 2 if self.microseconds < 10_000 else 1 if self.microseconds < 100_000 else 0
        return f"{self.transfers}, {self.microseconds / 1000:.{places}f} ms"


def cost(report: Report, work: str) -> Cost | None:
    if not (parts := report.parts.get(work)):
        return None
    # Each pause of a busy machine lets the wire run dry, so the best of a long copy counts.
    pick: Callable[[Iterable[int]], int] = min if parts[0]["size"] else statistics.median_low
    return Cost(*(pick(part[key] for part in parts) for key in Cost._fields))


def print_costs(reports: dict[Column, Report], headings: dict[Column, str]) -> None:
    """A table for each tinygrad, with its routes side by side."""
    print("USB transfers, and modelled time or rate. The card takes no time.")
    for tinygrad in dict.fromkeys(column.tinygrad for column in reports):
        shown = {column: it for column, it in reports.items() if column.tinygrad == tinygrad}
        works = list(dict.fromkeys(work for report in shown.values() for work in report.parts))
        rows = [["Work", *(headings[column] for column in shown)]]
        rows += [[work, *(str(cost(it, work) or "-") for it in shown.values())] for work in works]
        if any(report.errors for report in shown.values()):
            rows.append(["USB errors", *(str(report.errors) for report in shown.values())])
        print_rows(rows)
    if any(column.route == "alone" for column in reports):
        print("\n" + ("\n".join(slower_rows(reports, headings)) or "No row is slower than alone."))


def slower_rows(reports: dict[Column, Report], headings: dict[Column, str]) -> Iterator[str]:
    for column, report in reports.items():
        # No program runs on our firmware alone.
        firmware = "field" if column.firmware == "usbpci" else column.firmware
        baseline = reports.get(Column(column.tinygrad, "alone", firmware), Report())
        for work in report.parts:
            ours, alone = cost(report, work), cost(baseline, work)
            if ours and alone and ours.microseconds > alone.microseconds:
                excess = ours.microseconds / alone.microseconds - 1
                yield f"SLOWER than alone by {excess:.2%}: {headings[column]}: {work}"


def print_survival(reports: dict[Column, list[Report]], headings: dict[Column, str]) -> None:
    """A run that ends has not survived its last error."""
    rows = [["Route", "Runs", "Ended", "Wrong results", "Errors survived", "For each run ended"]]
    for column, runs in reports.items():
        failures = [run.failure for run in runs if run.failure]
        wrong = sum(failure.startswith(WrongResult.__name__) for failure in failures)
        survived = sum(max(run.errors - bool(run.failure), 0) for run in runs)
        counts = len(runs), len(failures), wrong, survived
        ratio = survived // len(failures) if failures else "-"
        rows.append([headings[column], *map(str, counts), str(ratio)])
    print_rows(rows)


def print_rows(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    print()
    for row in rows[0], ["-" * width for width in widths], *rows[1:]:
        print("|", " | ".join(map(str.ljust, row, widths)), "|")
