"""Registers by name, links, errors, the ROM, and waiting."""

import pytest

import usbpci


def test_registers_go_by_name_and_a_mask_keeps_the_rest(card):
    assert card.read_register("vendor_id") == 0x1002
    assert card.write_register("COMMAND", 0, mask=4) == card.read_register("04.w") == 2
    with pytest.raises(usbpci.InvalidInputError):
        card.read_register("NO_SUCH")


def test_a_description_has_text_and_fields(card):
    description = card.describe()
    assert "LnkSta:" in str(description)
    assert description.field("Control", "BusMaster") is True
    with pytest.raises(KeyError):
        description.field("Control", "Nothing")
    assert "MSI" in [capability.name for capability in card.capabilities]


def test_the_link_changes_speed(card):
    assert card.set_link_speed(1)["speed"] == card.retrain_link()["speed"] == 1
    assert card.links()[0]["speed"] == card.bridge.link().generation == 1
    with pytest.raises(usbpci.InvalidInputError):
        card.set_link_speed(5)


def test_errors_are_listed_along_the_path_and_cleared(tmp_path):
    file = tmp_path / "card.toml"
    file.write_text(
        "[[function]]\npath = '00.0'\nid = '1234:5678'\nclass = 0x030000\nerrors.correctable = 0x40"
    )
    with usbpci.open(f"sim:{file}") as card:
        *_, port, function = card.errors(clear=True)
        assert (port["address"], port["errors"]) == (card.upstream().address, [])
        assert [error["name"] for error in function["errors"]] == ["bad TLP"]
        assert card.errors()[-1]["errors"] == []


def test_the_rom_is_for_the_card(card):
    first, *_ = usbpci.rom_images(card.read_rom())
    assert (first["offset"], first["vendor"]) == (0, card.vendor_id)
    assert usbpci.rom_images(b"\x55\xaa") == []


def test_waiting_and_watching(card):
    watch = card.watch(5, 0x10, 12)
    assert [change.old for change in watch.changes()] == [None] * 3
    with pytest.raises(usbpci.TimeoutError, match="reads 0x0"):
        card.wait_for(5, 0x14, 2, mask=2, timeout=0.01)
    card.map_bar(5)[0x14] = 3
    assert card.wait_for(5, 0x14, 2, mask=2) == 3
    assert watch.changes() == [usbpci.Change(0x14, 4, 0, 3)]


def test_as_is_and_the_bring_up_options():
    with usbpci.open("sim:rx7900xtx", as_is=True, function="00:00.0") as port:
        assert port.read_register("SECONDARY_BUS") == 0
    with usbpci.open("sim:rx7900xtx", grow_bars=False) as card:
        assert card.is_bar_small(0)
    with pytest.raises(usbpci.UnsupportedError, match="hook"):
        usbpci.open(fast=True)
