"""Checks that a checkout keeps what a release has promised, or records those promises.

check.py [--record] LISTINGS RUSTDOC_JSON PYTHON_PACKAGE TOOL
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import flags, json_keys, python_api, rust_api
from .listing import broken

SAMPLE = """
pub fn open(selector: &str) -> u8 { 0 }
pub trait Card { fn read(&self); fn flush(&self) {} }
pub enum Speed { High, Super }
#[derive(Clone)] pub struct Size { pub bytes: u64 }
pub struct Dock(u8);
#[non_exhaustive] pub enum Kind { Io }
"""
# Each replaces a piece of the sample.
RUST_BREAKS = {
    "a removed function": ("pub fn open", "fn open"),
    "a changed signature": ("-> u8", "-> u16"),
    "a trait method without a default": ("fn flush(&self) {}", "fn flush(&self);"),
    "a new variant": ("Super", "Super, Full"),
    "a new field": ("u64", "u64, pub align: u8"),
    "a removed impl": ("#[derive(Clone)]", ""),
    "a type that is no longer Send": ("Dock(u8)", "Dock(*const u8)"),
}
RUST_GROWTH = ("{ Io }", "{ Io, Busy } impl Dock { pub fn close(self) {} }")


def sample_listing(old: str = "", new: str = "") -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = "rustdoc - --crate-name sample -Zunstable-options --output-format json --cap-lints allow -o"
        subprocess.run(
            [*command.split(), folder], input=SAMPLE.replace(old, new), text=True, check=True
        )
        return rust_api.listing(json.loads(Path(folder, "sample.json").read_text()))


def planted_breaks(
    promised: dict[str, set[str]], sources: dict[str, str], pages: dict[str, str], printed: Any
) -> Iterator[tuple[str, list[str]]]:
    """Damages what has been read, and gives what the guard says of each case."""
    sample = sample_listing()
    if false_alarms := broken(sample, sample_listing(*RUST_GROWTH)):
        sys.exit(f"promises: the guard objects to mere growth: {false_alarms}")
    for name, edit in RUST_BREAKS.items():
        yield name, broken(sample, sample_listing(*edit))

    def newly(kind: str, before: set[str], after: set[str]) -> list[str]:
        return broken(promised[kind] & before, after)

    fewer = {name: text.replace("def map_bar", "def _map_bar") for name, text in sources.items()}
    yield "a removed Python method", newly("python", *map(python_api.listing, (sources, fewer)))
    fewer = {command: text.replace("--dry-run", "") for command, text in pages.items()}
    yield "a removed flag", newly("flags", *map(flags.listing, (pages, fewer)))
    renamed = json.loads(json.dumps(printed).replace('"waits":', '"stalls":'))
    yield "a removed JSON key", newly("json", *map(json_keys.listing, (printed, renamed)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="write the listings")
    for name in "listings", "rustdoc", "package", "tool":
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    given = parser.parse_args()

    sources = python_api.read(given.package)
    pages, printed = flags.read(given.tool), json_keys.read(given.tool)
    current = {
        "rust": rust_api.listing(json.loads(given.rustdoc.read_text())),
        "python": python_api.listing(sources),
        "flags": flags.listing(pages),
        "json": json_keys.listing(printed),
    }
    files = {kind: given.listings / f"{kind}.txt" for kind in current}
    if given.record:
        for kind, lines in current.items():
            files[kind].write_text("".join(f"{line}\n" for line in sorted(lines)))
    promised = {kind: set(file.read_text().splitlines()) for kind, file in files.items()}

    failures = []
    for kind, lines in promised.items():
        lost = broken(lines, current[kind])
        failures += [f"{kind} no longer has: {line}" for line in lost]
        print(f"promises: {kind}: {len(lines) - len(lost)} of {len(lines)} hold")
    for name, found in planted_breaks(promised, sources, pages, printed):
        if found:
            print(f"promises: {name} would fail: {found[0]}")
        else:
            failures.append(f"the guard misses {name}")
    if failures:
        sys.exit("\n".join(f"promises: {failure}" for failure in failures))


if __name__ == "__main__":
    main()
