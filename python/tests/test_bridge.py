"""The dock itself: power, link, recovery, and the card's other functions."""

import pytest

import usbpci


@pytest.fixture
def bridge(firmware):
    with usbpci.open_bridge(f"sim:rx7900xtx,fw={firmware}") as bridge:
        yield bridge
    assert bridge.simulator.violations == []


def test_power_moves_the_link_and_voids_regions(bridge):
    registers = bridge.device().map_bar(5)
    assert bridge.link() == usbpci.Link("up", 0x78, 3, 2)
    assert 11_000 < bridge.telemetry().millivolts < 15_000
    bridge.power_off()
    assert bridge.link().state == "off"
    assert bridge.power_on().state == "up"
    bridge.up()
    with pytest.raises(usbpci.StaleError):
        registers[0]


def test_a_dock_without_a_card_can_be_looked_at():
    with usbpci.open_bridge("sim:empty", link_timeout=0.5) as bridge:
        assert bridge.link().state == "detect"
        with pytest.raises(usbpci.LinkDownError):
            bridge.up()


def test_functions_share_the_bridge_and_close_with_it(bridge):
    gpu, audio = [function for function in bridge.up() if not function.is_bridge]
    assert (audio.address, audio.device_id, list(audio.bars)) == ("04:00.1", 0xAB30, [0])
    with bridge.device(audio.address) as other:
        assert other.bars == audio.bars
    registers = bridge.device().map_bar(5)
    registers[0] = 7
    assert (registers[0], bridge.device().bars) == (7, gpu.bars)
    bridge.close()
    with pytest.raises(usbpci.StaleError, match="closed"):
        registers[0]


def test_features_and_capabilities(card):
    assert card.features.read_needs_completion and not card.features.interrupts
    assert not card.features.whole_64_bit_accesses
    assert not card.is_bar_small(0)
    assert card.peer_address(card, 0) is None
    found = {(it.id, it.extended): it.offset for it in card.capabilities}
    assert card.config[found[0x05, False]] == 0x05
    assert card.config[found[0x15, True]] == 0x15


def test_options_are_checked():
    with pytest.raises(TypeError, match="may_rest"):
        usbpci.open(may_rest=True)
    with pytest.raises(TypeError):
        usbpci.open(may_reset="no")
    usbpci.open(function=None, gap=None).close()


def test_status_has_the_supply_and_its_faults():
    assert usbpci.status()["faults"] == []
    assert usbpci.status("sim:rx9070,supply=fault")["faults"][0]["step"] == "power"


def test_bench_says_what_it_measured_and_what_it_needs():
    results = usbpci.bench(size=64 << 10)["results"]
    assert any(it["name"] == "dma-upload" and it["modelled"] for it in results)
    assert "`scratch`" in usbpci.bench("sim:pm174x", size=4096)["skipped"][0]["reason"]


def test_doctor_names_the_broken_link():
    assert usbpci.doctor()["ok"]
    diagnosis = usbpci.doctor("sim:rx9070,supply=off")
    assert not diagnosis["ok"]
    assert "no-supply" in [finding["code"] for finding in diagnosis["findings"]]


def test_selftest_asks_for_permission_in_pythons_words():
    (check,) = usbpci.selftest(only=["single-write"])["checks"]
    assert check["result"] == "skipped" and "allow=['write']" in check["detail"]
    assert usbpci.selftest(only=["single-write"], allow=["write"])["passed"] == 1
    with pytest.raises(usbpci.InvalidInputError, match="read-disk"):
        usbpci.selftest(allow=["everything"])


def test_soak_counts_errors():
    report = usbpci.soak("sim:rx7900xtx,errors=0.01", operations=300)
    assert (report["operations"], report["corruptions"], report["failure"]) == (300, 0, None)
    assert report["usb_errors"] > 0


def test_errors_and_recoveries_are_counted(card):
    assert card.bridge.error_counts.warning is None
    card.simulator.set_error_rate(0.05)
    assert all(card.config.cast("H")[0] == 0x1002 for _ in range(200))
    counts = card.bridge.error_counts
    assert counts.error_rate == counts.usb_errors / counts.transfers > 0
    assert counts.recoveries == sum(counts.steps.values()) > 0
    assert counts.last_cause and "cable" in counts.warning
    card.simulator.set_error_rate(0)
