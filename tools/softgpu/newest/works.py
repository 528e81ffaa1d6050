"""What the rig has the stand-in do. Every byte that comes back is checked.

Usage: python -m tools.softgpu.newest.works WORK...
"""

import random
import sys

from .. import meter
from ..meter import measure, require
from ..works import frame_count
from .card import FOLDED_BYTES, VIDEO, Command, folded
from .client import DOWNLOAD_TIMEOUT, Client
from .libusb import BULK_IN, UsbError
from .link import MEMORY_BAR, SECTOR, Link

# In video memory.
FIRST, SECOND = 16 << 20, 32 << 20
TENSOR_BYTES, FRAME_BYTES = 8 << 20, 512 * 256 * 3
STREAMS, COPIES = 9, 3

chance = random.Random(1)


def first_kernel(client: Client) -> None:
    """The start of the other programs is counted up to a kernel's result too."""
    data = chance.randbytes(FOLDED_BYTES)
    kernel = Command.FOLD(VIDEO + SECOND, len(data), VIDEO + FIRST)
    found = client.run({FIRST: data}, kernel, range(SECOND, SECOND + FOLDED_BYTES))
    require(found == data, "the first kernel")


def streams(client: Client) -> None:
    sent = {MEMORY_BAR + FIRST + 64 * n: chance.randbytes(16) for n in range(STREAMS)}
    for address, data in sent.items():
        with measure("A stream of 16 bytes up"):
            client.link.write(address, data)
    for address, data in sent.items():
        with measure("A stream of 16 bytes down"):
            found = client.link.load(address, len(data))
        require(found == data, f"the stream at {address:#x}")


def copies(client: Client) -> None:
    for _ in range(COPIES):
        data = chance.randbytes(TENSOR_BYTES)
        with measure("8 MiB up", len(data)):
            client.run({FIRST: data})
        with measure("8 MiB down", len(data)):
            back = client.run({}, download=range(FIRST, FIRST + len(data)))
        require(back == data, "the tensor that came back")


def run_frame(client: Client) -> bool:
    """Whether the card folds two new frames rightly into an output, on which every byte bears."""
    data = chance.randbytes(2 * FRAME_BYTES)
    uploads = {FIRST: data[:FRAME_BYTES], FIRST + FRAME_BYTES: data[FRAME_BYTES:]}
    kernel = Command.FOLD(VIDEO + SECOND, len(data), VIDEO + FIRST)
    return client.run(uploads, kernel, range(SECOND, SECOND + FOLDED_BYTES)) == folded(data)


def frames(client: Client) -> None:
    for n in range(frame_count()):
        with measure("A frame"):
            is_right = run_frame(client)
        require(is_right, f"frame {n}")


def recovery(client: Client) -> None:
    """Lets a download time out, as when a kernel hangs, and goes on."""
    client.link.arm(0, SECTOR, is_download=True)
    try:
        client.link.bulk(BULK_IN, bytes(SECTOR), DOWNLOAD_TIMEOUT)
    except UsbError:
        client.recover()
    else:
        require(False, "a download that the card never started")
    require(run_frame(client), "the frame after a recovery")


def main(works: list[str]) -> None:
    meter.dock = meter.Library()
    with meter.reporting():
        link = Link()
        link.bring_up()
        client = Client(link)
        first_kernel(client)
        meter.note("Start", meter.Reading())
        for work in streams, copies, frames, recovery:
            if work.__name__ in works:
                work(client)


if __name__ == "__main__":
    main(sys.argv[1:])
