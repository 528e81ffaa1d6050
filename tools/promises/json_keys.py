"""Lists the keys that the tool prints with --json, and their types, by running it."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

GPU, DRIVE = "-d sim:rx9070", "-d sim:qemu-nvme,disk=disk"
OURS, DOCK = "-d sim:pm174x,fw=usbpci", "-d sim:empty,flash=dock"
HOOKED = "-d sim:empty,flash=hooked"
# In order: later ones use the files of earlier ones.
COMMANDS = [
    f"{GPU} list",
    f"{GPU} doctor --report report",
    "-d sim:empty doctor",
    f"{GPU} status",
    f"{OURS} status",
    f"{GPU} up",
    f"{GPU} lspci",
    f"{GPU} lspci -vv -xxx",
    f"{GPU} link",
    f"{GPU} link retrain",
    "-d sim:faulty.toml errors",
    f"{GPU} rom read",
    f"{GPU} config read 0",
    f"{GPU} config write 0x3c 1",
    f"{GPU} bar read 0 0 512",
    f"{GPU} bar read 0 0 512 -o block",
    f"{GPU} bar write 0 0 -i block",
    f"{GPU} bar wait 5 0 0",
    f"{GPU} bar read 5 0 --watch --duration 10ms",
    f"{GPU} xdata read 0xb450",
    f"{GPU} xdata write 0x5000 1",
    f"{GPU} sram read 0",
    f"{GPU} sram write 0 1",
    f"{GPU} power on",
    f"{GPU} power off",
    f"{GPU} reset",
    f"{OURS} reset bridge",
    f"{GPU} recover",
    f"{DRIVE} nvme identify",
    f"{DRIVE} nvme read --blocks 1 -o blocks",
    f"{DRIVE} nvme write -i block --yes",
    f"{GPU} replay trace",
    "-d sim:pm174x --capture capture bar read 0 0",
    "decode capture",
    f"{GPU} bench --size 4KiB",
    f"{GPU} selftest",
    f"{GPU} soak --operations 20",
    "udev print",
    "udev install --root root",
    "udev uninstall --root root",
    "firmware pack code -o image",
    "firmware info image",
    "firmware info code",
    f"{DOCK} firmware backup -o backup",
    "firmware info backup",
    f"{DOCK} firmware verify backup",
    f"{DOCK} firmware flash image --accept-brick-risk --dry-run",
    f"{DOCK} firmware flash --builtin --accept-brick-risk --yes",
    f"{DOCK} firmware restore backup --yes",
    f"{DOCK} firmware recover --ftdi",
    f"{HOOKED} firmware hook --yes",
    f"{HOOKED} firmware load --builtin",
    f"{HOOKED} firmware unload",
]
# Each with the commands that run while it serves.
SERVERS = {
    f"{GPU} serve --socket card": [],
    f"{GPU} sim serve --socket bridge": [
        "sim unplug --socket bridge",
        "sim replug --socket bridge",
    ],
}
FILES = {
    "disk": bytes(1 << 20),
    "code": b"\x02\x00\x03\x80\xfe",
    "trace": b"read bar5 0 4\n",
    "faulty.toml": b"""[[function]]
        path = "00.0"
        id = "1234:5678"
        class = 0x010802
        errors = { correctable = 1, uncorrectable = 0x100000, header = [1, 2, 3, 4] }""",
}
TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array"}


def read(tool: Path) -> dict[str, list[Any]]:
    """The JSON values that each command prints."""
    with tempfile.TemporaryDirectory() as folder:
        for name, contents in FILES.items():
            Path(folder, name).write_bytes(contents)
        environment = {"PATH": os.environ["PATH"], "HOME": folder}

        def start(command: str) -> subprocess.Popen[str]:
            return subprocess.Popen(
                [tool, *command.split(), "--json"],
                cwd=folder,
                env=environment,
                text=True,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
            )

        printed = {command: _finish(start(command)) for command in COMMANDS}
        printed["the doctor's report"] = [json.loads(Path(folder, "report").read_text())]
        for command, clients in SERVERS.items():
            server = start(command)
            assert server.stderr
            # It says where it serves once it does.
            server.stderr.readline()
            printed |= {client: _finish(start(client)) for client in clients}
            server.send_signal(signal.SIGINT)
            printed[command] = _finish(server)
        return printed


def _finish(process: subprocess.Popen[str]) -> list[Any]:
    try:
        text = process.communicate(timeout=300)[0].strip()
    finally:
        process.kill()
    values = []
    while text:
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:].lstrip()
    return values


def listing(printed: dict[str, list[Any]]) -> set[str]:
    return {
        line
        for command, values in printed.items()
        for value in values
        for line in _keys(f"{command}: $", value)
    }


def _keys(path: str, value: Any) -> Iterator[str]:
    yield path
    if type(value) in TYPES:
        yield f"{path}: {TYPES[type(value)]}"
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _keys(f"{path}.{key}", inner)
    elif isinstance(value, list):
        # Plain elements have no key, and a list of warnings may well become empty.
        for inner in value:
            if isinstance(inner, dict):
                yield from _keys(f"{path}[]", inner)
