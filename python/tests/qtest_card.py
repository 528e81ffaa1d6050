"""A PCI function in the simulator's slot, played over qtest by a thread."""

import mmap
import select
import socket
import threading

ECAM = 0xB000_0000
ROOT_PORT, SLOT = 1 << 15, 1 << 20
RAM_SIZE = 16 << 20
IS_64_BIT = 4
WIDTHS = {"b": 1, "w": 2, "l": 4}


class QtestCard:
    """Subclasses give `read`, `write` and `step`, and do DMA through `ram`."""

    def __init__(self, directory, vendor, device, bars):
        """`bars` maps an index to its size and its type bits."""
        self.selector = f"sim:qtest,socket={directory}/qtest,ram={directory}/ram"
        with open(f"{directory}/ram", "w+b") as file:
            file.truncate(RAM_SIZE)
            self.ram = mmap.mmap(file.fileno(), RAM_SIZE)
        self.bars = bars
        self.config = {
            ROOT_PORT: self.header(0x1B36, 0x000C, 0x060400, 1),
            SLOT: self.header(vendor, device, 0x030000, 0),
        }
        self.settle_bars()
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(f"{directory}/qtest")
        self.listener.listen()
        self.thread = threading.Thread(target=self.serve, daemon=True)

    @staticmethod
    def header(vendor, device, class_code, kind):
        config = bytearray(4096)
        config[:4] = (device << 16 | vendor).to_bytes(4, "little")
        config[9:12], config[14] = class_code.to_bytes(3, "little"), kind
        return config

    def settle_bars(self):
        """Keeps only the bits that each BAR implements, and notes where it lies."""
        config, settled, self.places = self.config[SLOT], bytearray(24), []
        for index, (size, kind) in self.bars.items():
            at, width = 4 * index, 8 if kind & IS_64_BIT else 4
            base = int.from_bytes(config[0x10 + at :][:width], "little") & -size
            settled[at : at + width] = (base | kind).to_bytes(width, "little")
            self.places.append((index, base, size))
        config[0x10:0x28], config[0x30:0x34] = settled, bytes(4)

    def serve(self):
        with self.listener, self.listener.accept()[0] as peer:
            unread = b""
            while True:
                if select.select([peer], [], [], 0.001)[0]:
                    if not (received := peer.recv(1 << 16)):
                        return
                    *lines, unread = (unread + received).split(b"\n")
                    replies = [self.answer(*line.decode().split()) for line in lines]
                    peer.sendall("".join(replies).encode())
                self.step()

    def answer(self, verb, address, value=None):
        if verb == "outl":
            return "OK\n"
        address, size = int(address, 16), WIDTHS[verb[-1]]
        data = None if value is None else int(value, 16).to_bytes(size, "little")
        if 0 <= address - ECAM < 256 << 20:
            found = self.access_config(address - ECAM, size, data)
        else:
            bar, at = next((i, address - b) for i, b, n in self.places if 0 <= address - b < n)
            found = self.write(bar, at, data) if data else self.read(bar, at, size)
        return "OK\n" if data else f"OK {int.from_bytes(found, 'little'):#x}\n"

    def access_config(self, address, size, data):
        config, at = self.config.get(address & ~0xFFF), address & 0xFFF
        if config is None:
            return b"\xff" * size
        if data and 4 <= at < 0x40 and at // 4 not in (2, 3):
            config[at : at + size], config[6:8] = data, bytes(2)
            self.settle_bars()
        return config[at : at + size]

    def step(self):
        """Lets the card work."""
