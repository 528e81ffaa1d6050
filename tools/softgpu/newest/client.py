"""Batches of copies and kernels, made with the newest tinygrad's requests.

The card gets all of a batch's commands first. The host then moves the data through the bridge's
SRAM in pieces, which are numbered from zero in each batch. The card counts the pieces that it
has finished in the fence, a byte of the bridge's memory.
"""

import time
from collections.abc import Callable, Iterator

from .card import RING, RING_SIZE, VIDEO, Command
from .libusb import BULK_IN, BULK_OUT, Sender, UsbError
from .link import DOORBELL_BAR, MEMORY_BAR, REGISTER_BAR, SECTOR, SLOT, Link

# As the card sees the bridge's memory.
SRAM, FENCE, COMPLETION = 0x20_0000, 0x82_0800, 0x82_200C
FENCE_XDATA = 0xA800
# The last sector of each half of the SRAM is kept for a marker.
HALF = 256 << 10
PIECE = HALF - SECTOR
MARKER = 0x5100_0000
# In video memory.
TIMELINE, WRITE_POINTER, GO = 0x1000, 0x2000, 0x3000
DOWNLOAD_TIMEOUT = 1000
# In seconds of the host's time. tinygrad itself would wait for ever.
LONGEST_WAIT = 20


def round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def cut(place: int, size: int, most: int) -> Iterator[tuple[int, int]]:
    return ((place + at, min(most, size - at)) for at in range(0, size, most))


def upload_place(n: int, size: int) -> tuple[int, int]:
    """Pieces take the halves in turn, and each ends where its half does."""
    end = (n % 2 + 1) * HALF
    return end - round_up(size + SECTOR, SLOT), end


def upload_commands(n: int, place: int, size: int) -> bytes:
    start, end = (SRAM + at for at in upload_place(n, size))
    commands = Command.AWAIT(end - 4, MARKER | n) + Command.COPY(VIDEO + place, size, start)
    return commands + Command.STORE(end - 4, 0) + Command.STORE(FENCE, n + 1)


def download_commands(n: int, place: int, size: int) -> bytes:
    commands = Command.AWAIT(VIDEO + GO, n + 1) + Command.STORE(VIDEO + GO, 0)
    for half, (at, part) in enumerate(cut(place, size, PIECE)):
        commands += Command.COPY(SRAM + half * HALF, part, VIDEO + at)
    return commands + Command.STORE(COMPLETION, 0) + Command.STORE(FENCE, n + 1)


def wait_until(condition: Callable[[], bool], what: str) -> None:
    deadline = time.monotonic() + LONGEST_WAIT
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"the card has not {what}")


class Client:
    """Places are offsets in video memory. After a `UsbError`, only `recover` may be called."""

    def __init__(self, link: Link) -> None:
        self.link, self.senders = link, [Sender(link), Sender(link)]
        self.recover()

    def recover(self) -> None:
        """Clears the fence and the markers by E5 and F2 alone, and then restarts the card's ring."""
        for at in range(4):
            self.link.write_xdata(FENCE_XDATA + at, 0)
        self.link.arm(0, 2 * HALF)
        self.link.bulk(BULK_OUT, bytes(2 * HALF))
        for sender in self.senders:
            sender.forget_failure()
        self.link.store(REGISTER_BAR, 1)
        self.link.store(MEMORY_BAR + TIMELINE, 0, size=8)
        self.link.store(MEMORY_BAR + GO, 0)
        self.ring_bytes = self.batches = self.pieces = 0

    def run(
        self, uploads: dict[int, bytes], kernels: bytes = b"", download: range = range(0)
    ) -> bytes:
        """Does the three in that order as one batch, and gives the bytes at `download`."""
        going = [
            (at, data[at - place :][:size])
            for place, data in uploads.items()
            for at, size in cut(place, len(data), PIECE)
        ]
        coming = list(enumerate(cut(download.start, len(download), 2 * PIECE), len(going)))
        commands = [upload_commands(n, place, len(data)) for n, (place, data) in enumerate(going)]
        commands += [kernels, *(download_commands(n, *piece) for n, piece in coming)]
        self.submit(b"".join(commands))
        self.await_fence(self.pieces + 1)
        self.link.write_xdata(FENCE_XDATA, 0)
        self.pieces = len(going) + len(coming)
        if going:
            self.await_fence(1)
        for n, (_, data) in enumerate(going):
            self.send(n, data)
        if coming:
            self.await_fence(len(going) + 1)
        received = b"".join(self.receive(n, size) for n, (_, size) in coming)
        self.synchronize()
        return received

    def send(self, n: int, data: bytes) -> None:
        start, end = upload_place(n, len(data))
        self.senders[n % 2].reap()
        self.await_fence(n)
        # The other half's transfer may still be in flight.
        self.link.arm(start, end - start)
        marker = (MARKER | n).to_bytes(4, "little")
        self.senders[n % 2].submit(data.ljust(end - start - 4, b"\0") + marker)

    def receive(self, n: int, size: int) -> bytes:
        length = round_up(size + SECTOR * (size > PIECE), SECTOR)
        self.link.arm(0, length, is_download=True)
        self.link.store(MEMORY_BAR + GO, n + 1)
        halves = self.link.bulk(BULK_IN, bytes(length), DOWNLOAD_TIMEOUT)
        return (halves[:PIECE] + halves[HALF:])[:size]

    def synchronize(self) -> None:
        def is_done() -> bool:
            found = int.from_bytes(self.link.load(MEMORY_BAR + TIMELINE, 8), "little")
            if found > self.batches:
                raise UsbError(f"the timeline reads {found:#x}")
            return found == self.batches

        wait_until(is_done, f"finished batch {self.batches}")

    def submit(self, commands: bytes) -> None:
        commands = Command.AWAIT(VIDEO + TIMELINE, self.batches) + commands
        self.batches += 1
        commands += Command.SIGNAL(VIDEO + TIMELINE, self.batches)
        place = self.ring_bytes % RING_SIZE
        self.link.write(MEMORY_BAR + RING + place, commands[: RING_SIZE - place])
        self.link.write(MEMORY_BAR + RING, commands[RING_SIZE - place :])
        self.ring_bytes += len(commands)
        self.link.store(MEMORY_BAR + WRITE_POINTER, self.ring_bytes, size=8)
        self.link.store(DOORBELL_BAR, self.ring_bytes, size=8)

    def await_fence(self, n: int) -> None:
        """Waits until the card has finished all but the last of `n` pieces."""
        wait_until(
            lambda: (n - self.link.read_xdata(FENCE_XDATA)[0]) % 256 <= 1, f"reached piece {n - 1}"
        )
