import runpy
from pathlib import Path

import pytest

import usbpci

EXAMPLE = runpy.run_path(str(Path(__file__).parents[2] / "examples/edu.py"))


def test_the_example_takes_edus_interrupt(firmware, capsys):
    EXAMPLE["main"](f"sim:qemu-edu,fw={firmware}")
    assert capsys.readouterr().out == "there and back again\n10! = 3628800\n"


def test_they_are_off_unless_asked_for(card):
    with pytest.raises(usbpci.UnsupportedError, match="interrupts=True"):
        card.interrupts()


def test_a_wait_times_out_and_closing_turns_them_off():
    with usbpci.open(interrupts=True) as card:
        with pytest.raises(usbpci.InvalidInputError, match="msi-x"):
            card.interrupts("irq")
        control = next(it.offset for it in card.capabilities if it.id == 0x05) + 2
        with card.interrupts("MSI") as interrupts:
            assert card.config[control] & 1
            assert interrupts.wait(timeout=0.01) == 0
        assert not card.config[control] & 1
        with pytest.raises(usbpci.StaleError):
            interrupts.wait()
