import io
import random

import pytest

import usbpci

DATA = random.Random(0).randbytes(1_300_001)


class DriveLikeEngine(usbpci.CopyEngine):
    """Copies one piece at a time, as the simulated card, and polls nothing."""

    def __init__(self, card):
        card.set_bus_master(True)
        self.dock, self.completion = card.simulator, card.alloc_dma(16, "completion")
        self.memory, self.queued = bytearray(len(DATA)), []

    def queue(self, commands):
        self.queued += commands

    def start(self):
        while self.queued:
            copy = self.queued.pop(0)
            place = memoryview(self.memory)[copy.card :][: copy.size]
            if copy.to_card:
                place[:] = self.dock.card_read(copy.bus, copy.size)
            else:
                self.dock.card_write(copy.bus, place)
                self.dock.card_write(self.completion.bus_address + 12, b"done")

    def wait(self):
        assert not self.queued


class EngineWithAperture(DriveLikeEngine):
    aperture = 0


def test_slices(card):
    with usbpci.Copier(card) as copier:
        copier.write(4096, DATA)
        assert card.simulator.peek(card.bars[0].address + 4096, len(DATA)) == DATA
        copier.readinto(4096, back := bytearray(len(DATA)))
        assert (back, copier.read(4100, 3)) == (DATA, DATA[4:7])
        counters = copier.counters
        assert (counters.uploaded, counters.downloaded, counters.direct) == (
            len(DATA),
            len(DATA),
            3,
        )


@pytest.mark.parametrize("engine", [lambda _: None, EngineWithAperture])
def test_copies_below_the_crossover_take_the_bar(card, engine):
    copier = usbpci.Copier(card, engine(card))
    small = DATA[: copier.crossover.write - 1]
    copier.write(1, small)
    assert card.simulator.peek(card.bars[0].address + 1, len(small)) == small
    assert (copier.counters.direct, copier.counters.copies) == (len(small), 0)
    copier.write(1, small + b"!")
    assert (copier.counters.direct, copier.counters.copies) == (len(small), 1)


def test_streams(card):
    copier, file = usbpci.Copier(card), io.BytesIO()
    chunks = (DATA[at : at + 70_001] for at in range(0, len(DATA), 70_001))
    assert copier.upload(0, chunks) == len(DATA)
    copier.download(0, len(DATA), file.write)
    assert file.getvalue() == DATA


def test_an_engine_in_python(card):
    engine = DriveLikeEngine(card)
    copier = usbpci.Copier(card, engine)
    copier.write(0, DATA)
    assert engine.memory == DATA
    assert copier.read(0, len(DATA)) == DATA


def test_exceptions_pass_through_and_the_copier_lives(card):
    copier = usbpci.Copier(card)
    with pytest.raises(ZeroDivisionError):
        copier.upload(0, (bytes(1 // left) for left in (1, 0)))
    with pytest.raises(usbpci.BusyError):
        copier.download(0, len(DATA), lambda _: copier.read(0, 4))
    copier.write(0, DATA)
    assert copier.read(0, len(DATA)) == DATA


def test_a_card_without_the_simulated_engine():
    with usbpci.open("sim:pm174x") as drive, pytest.raises(usbpci.UnsupportedError):
        usbpci.Copier(drive)


@pytest.mark.parametrize(("options", "lost_starts"), [({}, 1), ({"overlap": False}, 0)])
def test_uploads_overlap_and_survive_a_lost_start(options, lost_starts):
    with usbpci.open("sim:rx9070,hazards=on") as card:
        copier, data = usbpci.Copier(card, **options), DATA * 8
        copier.write(0, data)
        assert card.simulator.peek(card.bars[0].address, len(data)) == data
        assert min(copier.counters.lost_starts, 1) == lost_starts
        assert card.simulator.violations == []
