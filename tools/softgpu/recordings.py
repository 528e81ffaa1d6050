"""Cuts what the rig has recorded down to the files in workloads/, whose README has the format.

Usage: python -m tools.softgpu.recordings RECORDING.txt >FILE.requests
The capture RECORDING.pcap, from which the card's answers are taken, must lie beside it.
"""

import re
import struct
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from .meter import START

STEADY = ["A step of eight numbers", "A frame", "Tiny LLM, a token", "SmolLM2, a token"]
# How many lines of each are kept.
SLICES = {
    "SmolLM2, 269 MB of safetensors": 100,
    "SmolLM2, 145 MB of GGUF": 50,
    "SmolLM2, the first three tokens": 200,
}
# The request that starts a TLP stream, and the bulk transfer that follows it.
STREAM = re.compile(r"control 40 f0 0f[26]0 000[12] 12 (\w{16})\w{8}\n(in|out) (\d+)")
PCAP_HEADER, USBMON_HEADER, BULK_IN = 24, 64, 0x81
LONGEST_ANSWER = 8


def answers(capture: Path) -> Iterator[bytes]:
    """What each bulk IN has brought."""
    with capture.open("rb") as file:
        file.seek(PCAP_HEADER)
        while header := file.read(16):
            packet = file.read(struct.unpack_from("<I", header, 8)[0])
            if packet[8:9] == b"C" and packet[10] == BULK_IN:
                yield packet[USBMON_HEADER:]


def parts(recording: Path) -> dict[str, list[list[str]]]:
    """The lines between each mark and its end, by the mark's name."""

    def one_line(stream: re.Match[str]) -> str:
        address = int.from_bytes(bytes.fromhex(stream[1]), "little")
        return f"{'read' if stream[2] == 'in' else 'write'} {address:x} {stream[3]}"

    found, brought = (
        defaultdict[str, list[list[str]]](list),
        answers(recording.with_suffix(".pcap")),
    )
    lines: list[str] = []
    found[START].append(lines)
    for line in STREAM.sub(one_line, recording.read_text("utf-8")).splitlines()[1:]:
        if line.startswith("# "):
            found[line[2:]].append(lines := [])
            continue
        answer = next(brought) if line.startswith(("read", "in")) else b""
        is_kept = line.startswith("read") and len(answer) <= LONGEST_ANSWER
        lines.append(f"{line} {answer.hex()}" if is_kept else line)
    return found


def middle(lines: list[str], count: int) -> list[str]:
    """About `count` lines, with no transfer in flight before or after them."""
    reads = [n for n, line in enumerate(lines) if line.startswith("read")]
    start = next(n for n in reads if n >= len(lines) // 2)
    end = next(n for n in reads if n >= start + count)
    return lines[start:end]


def main(recording: Path) -> None:
    found = parts(recording)
    kept = [(START, found[START][0])]
    kept += [(name, lines) for name in STEADY for lines in found[name][-2:]]
    for name, count in SLICES.items():
        kept += [(f"{name}: a slice", middle(lines, count)) for lines in found[name]]
    for name, lines in kept:
        print(f"# {name}", *lines, sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
