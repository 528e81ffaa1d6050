"""Checks that imports go only down the layers, and never in a circle.

check.py FIRMWARE_BUILD    the folder of the firmware's object files
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

from . import python_imports
from .rust_imports import Module, imports

# The modules of src/, lowest first. Any may use those of the base that come before it.
BASE = ["sync", "remedy", "error", "text", "clock", "os"]
# Beyond the base, each may use the earlier ones that it names, and whatever those may use.
LAYERS = {
    "pci": "",
    "usb": "",
    "sim": "usb",
    "device": "pci",
    "bringup": "device",
    "dma": "device",
    "nvme": "dma",
    "native": "dma",
    "remote": "device",
    "asm24": "dma usb",
    "trace": "asm24",
    "flash": "asm24 sim",
    "selector": "asm24 native remote",
    "target": "selector flash",
    "run": "target",
    "libusb": "run",
    "bench": "target nvme",
    "health": "target nvme bringup",
}

Edges = set[tuple[Module, Module]]


def upward(edges: Edges) -> Iterator[str]:
    below = {module: set(BASE[:place]) for place, module in enumerate(BASE)}
    for module, named in LAYERS.items():
        below[module] = {*BASE, *named.split()}.union(*(below[name] for name in named.split()))
    for user, used in edges:
        if user and user[0] not in below:
            yield f"src/{user[0]} has no place in LAYERS of tools/layers/check.py"
        elif user and used and used[0] not in {user[0], *below[user[0]]}:
            yield f"src/{'/'.join(user)} uses src/{'/'.join(used)}, which is not below it"


def circles(folder: str, edges: Edges) -> Iterator[str]:
    """One circle for each folder that has any among its files and subfolders."""
    graphs: dict[Module, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for user, used in edges:
        ends = [(*module, "(its own root)") for module in (user, used)]
        depth = next(place for place, (a, b) in enumerate(zip(*ends, strict=False)) if a != b)
        graphs[user[:depth]][ends[1][depth]].add(ends[0][depth])
    for parent, graph in sorted(graphs.items()):
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            yield f"{'/'.join([folder, *parent])} has a circle: {' -> '.join(error.args[1])}"


def firmware_imports(sources: dict[str, str]) -> Edges:
    """By includes, and by the symbols in object files. `x.c`, `x.h` and `x.rel` are one module."""
    found = [(Path(name).stem, text) for name, text in sources.items()]
    homes = {symbol: stem for stem, text in found for symbol in re.findall(r"\nS (_\w+) Def", text)}
    return {
        ((stem,), (used,))
        for stem, text in found
        for used in re.findall(r'#include "(\w+)\.h"', text)
        + [homes.get(symbol, stem) for symbol in re.findall(r"\nS (_\w+) Ref", text)]
        if used != stem
    }


def faults(sources: dict[str, str]) -> set[str]:
    def below(folder: str) -> dict[str, str]:
        return {
            name.removeprefix(folder): text
            for name, text in sources.items()
            if name.startswith(folder)
        }

    library = imports({name: text for name, text in below("src/").items() if name[:4] != "cli/"})
    return {
        *upward(library),
        *circles("src", library),
        *circles("src/cli", imports(below("src/cli/"))),
        *circles("python/src", imports(below("python/src/"))),
        *circles("python/usbpci", python_imports.imports("usbpci", below("python/usbpci/"))),
        *circles("firmware", firmware_imports(below("firmware/"))),
    }


# What each adds to a file.
PLANTED = [
    ("src/device/region.rs", "use crate::usb::Port;"),
    ("src/error.rs", "fn planted() { crate::open(selector); }"),
    ("src/asm24/wire/tlp.rs", "use crate::asm24::{Bridge as Planted};"),
    ("src/sim/chip/memory.rs", "use crate::sim::firmware::Wake;"),
    ("src/usb/host/handle.rs", "fn planted() { super::open(device, stack); }"),
    ("src/cli/context.rs", "fn planted() { super::status::run(); }"),
    ("python/src/held.rs", "use crate::device::Device;"),
    ("python/usbpci/_errors.py", "def planted(): from usbpci import CopyEngine"),
    ("firmware/chip.c", '#include "wait.h"'),
    ("firmware/spi.rel", "S _keep_alive Ref000000"),
]


def main() -> None:
    files = [*Path("src").rglob("*.rs"), *Path("firmware").glob("*.[ch]")]
    files += [*Path("python/src").rglob("*.rs"), *Path("python/usbpci").rglob("*.py")]
    sources = {file.as_posix(): file.read_text() for file in files}
    sources |= {
        f"firmware/{file.name}": file.read_text() for file in Path(sys.argv[1]).glob("*.rel")
    }
    if found := faults(sources):
        sys.exit("\n".join(f"layers: {fault}" for fault in sorted(found)))
    print("layers: in order, and without a circle")
    for file, line in PLANTED:
        found = faults(sources | {file: f"{sources[file]}\n{line}\n"})
        if not found:
            sys.exit(f"layers: the check misses `{line}` in {file}")
        print(f"layers: `{line}` in {file} would fail: {min(found)}")


if __name__ == "__main__":
    main()
