"""Other threads and Ctrl-C, while the library waits."""

import os
import signal
import threading
import time
from contextlib import contextmanager

import pytest

import usbpci


def endless_poll(card):
    batch = usbpci.Batch()
    batch.poll(0, 0, 1, timeout=1e8)
    return card.run(batch)


@contextmanager
def later(action, delay=0.2):
    timer = threading.Timer(delay, action)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


def press_ctrl_c():
    os.kill(os.getpid(), signal.SIGINT)


@pytest.fixture(autouse=True)
def usual_handler():
    # A job in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_another_thread_runs_during_a_wait(card):
    address = card.bars[0].address
    with later(lambda: card.simulator.poke(address, b"\1")):
        assert endless_poll(card) == [b"\1\0\0\0"]


@pytest.mark.parametrize(
    "work",
    [endless_poll, lambda card: card.map_bar(0).read(0, 64 << 20)],
    ids=["poll", "read"],
)
def test_ctrl_c_ends_a_long_call_and_the_card_works_on(card, work):
    start = time.monotonic()
    with later(press_ctrl_c), pytest.raises(KeyboardInterrupt):
        work(card)
    assert time.monotonic() - start < 60
    assert card.config.cast("H")[0] == 0x1002


def test_ctrl_c_ends_a_stream_and_the_copier_works_on(card):
    copier, size = usbpci.Copier(card), 255 << 20
    with pytest.raises(KeyboardInterrupt), later(press_ctrl_c, delay=0.01):
        copier.download(0, size, len)
    assert copier.counters.downloaded < size
    copier.write(0, b"again")
    assert copier.read(0, 5) == b"again"


def test_a_handler_that_uses_the_device_is_refused_and_does_not_hang(card):
    spare = [card.map_bar(0, write_combining=True)]

    def handler(*_):
        spare.clear()
        card.flush()

    signal.signal(signal.SIGINT, handler)
    with later(press_ctrl_c), pytest.raises(usbpci.BusyError, match="signal handler"):
        endless_poll(card)


def test_ctrl_c_ends_a_wait_for_an_interrupt_and_a_soak():
    with usbpci.open(interrupts=True) as card, card.interrupts() as interrupts:
        with later(press_ctrl_c), pytest.raises(KeyboardInterrupt):
            interrupts.wait(timeout=1e8)
        assert interrupts.wait(timeout=0) == 0
    with later(press_ctrl_c), pytest.raises(KeyboardInterrupt):
        usbpci.soak(duration=1e6)
