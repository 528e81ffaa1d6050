import pytest

import usbpci


@pytest.fixture(autouse=True)
def no_real_dock(monkeypatch):
    monkeypatch.setenv("USBPCI_DEVICE", "sim:rx9070")


@pytest.fixture(params=["field", "usbpci"])
def firmware(request):
    return request.param


@pytest.fixture
def card(firmware):
    with usbpci.open(f"sim:rx7900xtx,fw={firmware}") as card:
        yield card
    assert card.simulator.violations == []
