import pytest

import usbpci


@pytest.fixture
def drive(firmware):
    with usbpci.open(f"sim:pm174x,fw={firmware}", interrupts=True) as card:
        card.set_bus_master(True)
        yield card


def test_data_that_came_unasked_is_fetched(drive):
    dock, incoming = drive.simulator, drive.alloc_dma(64, "from_card")
    with drive.interrupts("msi-x") as interrupts:
        interrupts.reserve()
        assert interrupts.fetch(0, incoming, timeout=0.01) is None
        dock.card_write(incoming.bus_address, b"frame")
        assert dock.card_interrupt()
        assert bytes(interrupts.fetch(0, incoming)[:5]) == b"frame"
    with pytest.raises(usbpci.UnsupportedError, match=r"Interrupts\.fetch"):
        incoming.read(0, 5)
    assert dock.violations == []


def test_a_prepared_read_lets_a_batch_by_and_can_be_cancelled(drive):
    first, second = drive.alloc_dma(64, "from_card"), drive.alloc_dma(64, "from_card")
    outgoing = drive.alloc_dma(64, "to_card")
    first.prepare_read(0, 64)
    outgoing.write_batch([(0, b"ab"), (2, bytearray(b"cd"))])
    assert drive.simulator.card_read(outgoing.bus_address, 4) == b"abcd"
    with pytest.raises(usbpci.BusyError, match="cancel_read"):
        second.prepare_read(0, 64)
    first.cancel_read()
    second.prepare_read(0, 64)


def test_two_polled_buffers_can_be_waited_for(drive):
    for index in drive.alloc_dma(4, "polled"), drive.alloc_dma(4, "polled"):
        assert drive.wait_for_change(index, 2, bytes(2), timeout=0.01) is None
        drive.simulator.card_write(index.bus_address + 2, b"\0\1")
        assert drive.wait_for_change(index, 2, bytes(2)) == b"\0\1"


def test_the_pin_needs_no_option(card):
    with card.interrupts("intx") as pin:
        assert pin.wait(timeout=0.01) == 0
