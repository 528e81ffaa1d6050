"""A whole driver for QEMU's `edu` device.

python examples/edu.py sim:qemu-edu        # needs qemu-system-x86
python examples/edu.py vfio:0000:02:00.0   # in a virtual machine
"""

import sys

import usbpci

FACTORIAL, STATUS, INTERRUPT_CAUSES, INTERRUPT_ACKNOWLEDGE = 0x08, 0x20, 0x24, 0x64
DMA_SOURCE, DMA_DESTINATION, DMA_LENGTH, DMA_COMMAND = 0x80, 0x88, 0x90, 0x98
INTERRUPT_WHEN_DONE = 1 << 7
RUNNING, FROM_CARD = 1 << 0, 1 << 1
CARD_MEMORY = 0x4_0000
TIMEOUT = 10.0


def copy(card: usbpci.Device, source: int, destination: int, size: int) -> None:
    """Program one copy and wait for it, as a single batch."""
    command = RUNNING | (FROM_CARD if source == CARD_MEMORY else 0)
    values = {
        DMA_SOURCE: source,
        DMA_DESTINATION: destination,
        DMA_LENGTH: size,
        DMA_COMMAND: command,
    }
    batch = usbpci.Batch()
    for register, value in values.items():
        batch.write(0, register, value.to_bytes(4, "little"))
    batch.poll(0, DMA_COMMAND, 0, mask=RUNNING, timeout=TIMEOUT)
    card.run(batch)


def echo(card: usbpci.Device, message: bytes) -> bytes:
    """Send `message` to the card's memory by DMA, and fetch it back."""
    size = len(message)
    with (
        card.alloc_dma(size, "to_card") as outgoing,
        card.alloc_dma(size, "from_card") as incoming,
        card.alloc_dma(16, "completion") as completion,
    ):
        outgoing[:] = message
        copy(card, outgoing.bus_address, CARD_MEMORY, size)
        incoming.prepare_read(0, size)
        copy(card, CARD_MEMORY, incoming.bus_address, size)
        if card.features.read_needs_completion:
            copy(card, CARD_MEMORY, completion.bus_address + 12, 4)
        return bytes(incoming)


def factorial(card: usbpci.Device, number: int) -> int:
    """Have the card compute a factorial, and sleep until its interrupt."""
    registers = card.map_bar(0).cast("I")
    with card.interrupts("msi") as interrupts:
        registers[STATUS // 4] = INTERRUPT_WHEN_DONE
        registers[FACTORIAL // 4] = number
        if not interrupts.wait(timeout=TIMEOUT):
            raise usbpci.TimeoutError("edu raised no interrupt", "pcie")
    registers[INTERRUPT_ACKNOWLEDGE // 4] = registers[INTERRUPT_CAUSES // 4]
    return registers[FACTORIAL // 4]


def main(selector: str = "sim:qemu-edu") -> None:
    with usbpci.open(selector, interrupts=True) as card:
        card.set_bus_master(True)
        print(echo(card, b"there and back again").decode())
        if card.features.interrupts:
            print("10! =", factorial(card, 10))


if __name__ == "__main__":
    main(*sys.argv[1:])
