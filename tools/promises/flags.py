"""Lists the tool's commands, arguments, flags, values and variables, from its help."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from .listing import needs

# The start of an entry, as in `  -o, --output <FILE>`, `      --ftdi[=<PORT>]` or `  [LENGTH]`.
ENTRY = re.compile(
    r"^(?:  (-\w), |      )(--[\w-]+)(\[=| <)?|^  [<\[]\S+[>\]](\.\.\.)?", re.MULTILINE
)


def read(tool: Path, *command: str) -> dict[str, str]:
    """The help of `command` and of each command below it."""
    text = subprocess.check_output([tool, *command, "--help"], text=True, timeout=60)
    pages = {" ".join(["usbpci", *command]): text}
    commands = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for name in re.findall(r"^  (?!help\b)([\w-]+)", commands, re.MULTILINE):
        pages |= read(tool, *command, name)
    return pages


def listing(pages: dict[str, str]) -> set[str]:
    return {line for command, text in pages.items() for line in _page(command, text)}


def _page(command: str, text: str) -> Iterator[str]:
    usage = text.partition("Usage: ")[2].partition("\n")[0]
    without_flags = re.sub(r"--\S+( <\S+>)?", "", usage)
    required = [f"#{place}" for place in range(without_flags.count("<"))]
    yield needs(command, required + re.findall(r"--[\w-]+", usage))
    own, _, shared = text.partition("\nGlobal options:\n")
    if command == "usbpci":
        own += shared
    else:
        yield f"{command} takes the global options: {'--json' in shared}"
    entries = list(ENTRY.finditer(own))
    for place, entry in enumerate(entries):
        short, long, value, repeats = entry.groups()
        name = f"{command} {long or f'#{place}'}"
        yield from (
            name + form for form in {" <": [" VALUE"], "[=": ["", "=VALUE"]}.get(value, [""])
        )
        if short:
            yield f"{name} is also {short}"
        if repeats:
            yield f"{name} repeats"
        about = own[entry.end() : entries[place + 1].start() if entries[place + 1 :] else None]
        yield from (f"{name} reads ${variable}" for variable in re.findall(r"\[env: (\w+)", about))
        choices = re.findall(r"^ {10}- ([\w+-]+)", about, re.MULTILINE)
        for listed in re.findall(r"\[possible values: (.*?)\]", about):
            choices += listed.split(", ")
        yield from (f"{name} may be {choice}" for choice in choices)
