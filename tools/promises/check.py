"""Checks that a checkout keeps what every release has promised, or records a release's promises.

check.py [--record RELEASE] FIXTURES CHECKOUT CARGO_TARGET_DIR TOOL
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
#[doc(hidden)] pub mod text { pub fn parse(_: &str) {} }
"""
# Each replaces a piece of the sample.
RUST_BREAKS = {
    "a removed function": ("pub fn open", "fn open"),
    "a removed hidden function": ("pub fn parse", "fn parse"),
    "a hidden variant that a match must name": ("Super", "Super, #[doc(hidden)] Full"),
    "a changed signature": ("-> u8", "-> u16"),
    "a trait method without a default": ("fn flush(&self) {}", "fn flush(&self);"),
    "a new variant": ("Super", "Super, Full"),
    "a new field": ("u64", "u64, pub align: u8"),
    "a removed impl": ("#[derive(Clone)]", ""),
    "a type that is no longer Send": ("Dock(u8)", "Dock(*const u8)"),
    "a hidden type that is no longer Send": (
        "pub struct Dock(u8)",
        "#[doc(hidden)] pub struct Dock(*const u8)",
    ),
}
HARMLESS_RUST_EDITS = [
    ("{ Io }", "{ Io, Busy } impl Dock { pub fn close(self) {} }"),
    ("\npub ", "\n#[doc(hidden)] pub "),
]


def sample_listing(old: str = "", new: str = "") -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = ["rustdoc", "-", "--crate-name", "sample", "-o", folder, *rust_api.JSON_OUTPUT]
        source = rust_api.unhidden(SAMPLE.replace(old, new))
        subprocess.run(command, input=source, text=True, check=True)
        return rust_api.listing(json.loads(Path(folder, "sample.json").read_text()))


def planted_breaks(
    promised: dict[str, set[str]], sources: dict[str, str], pages: dict[str, str], printed: Any
) -> Iterator[tuple[str, list[str]]]:
    """Damages what has been read, and gives what the guard says of each case."""
    sample = sample_listing()
    for edit in HARMLESS_RUST_EDITS:
        if false_alarms := broken(sample, sample_listing(*edit)):
            sys.exit(f"promises: the guard objects to a harmless edit: {false_alarms}")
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
    parser.add_argument("--record", metavar="RELEASE", help="write that release's listings")
    for name in "fixtures", "checkout", "target", "tool":
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    given = parser.parse_args()

    sources = python_api.read(given.checkout / "python/usbpci")
    pages, printed = flags.read(given.tool), json_keys.read(given.tool)
    current = {
        "rust": rust_api.listing(rust_api.read(given.checkout, given.target)),
        "python": python_api.listing(sources),
        "flags": flags.listing(pages),
        "json": json_keys.listing(printed),
    }
    if given.record:
        for kind, lines in current.items():
            listing = given.fixtures / given.record / f"{kind}.txt"
            listing.write_text("".join(f"{line}\n" for line in sorted(lines)))

    failures = []
    promised: dict[str, set[str]] = {kind: set() for kind in current}
    for release in sorted(path for path in given.fixtures.iterdir() if path.is_dir()):
        for kind, present in current.items():
            lines = set((release / f"{kind}.txt").read_text().splitlines())
            lost = broken(lines, present)
            failures += [f"{release.name}: {kind} no longer has: {line}" for line in lost]
            print(
                f"promises: {release.name}: {kind}: {len(lines) - len(lost)} of {len(lines)} hold"
            )
            promised[kind] |= lines
    for name, found in planted_breaks(promised, sources, pages, printed):
        if found:
            print(f"promises: {name} would fail: {found[0]}")
        else:
            failures.append(f"the guard misses {name}")
    if failures:
        sys.exit("\n".join(f"promises: {failure}" for failure in failures))


if __name__ == "__main__":
    main()
