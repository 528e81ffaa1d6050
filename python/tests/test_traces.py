import pytest

import usbpci


def test_a_script_runs_and_names_the_line_that_differs(card):
    card.replay("write bar5 0x40 4 0x81\nwait bar5 0x40 1:1\nread xdata 0xb450 1 0x78")
    assert card.map_bar(5)[0x40] == 0x81
    with pytest.raises(usbpci.DeviceError, match="line 2"):
        card.replay("read config 0 2 0x1002\nread bar5 0x40 4 0x82")
    with pytest.raises(usbpci.InvalidInputError, match="line 2"):
        card.replay("write bar5 0x40 4 0\nwrite bar1 0 4 0")
    assert card.map_bar(5)[0x40] == 0x81


def test_a_capture_decodes_to_events_and_to_a_trace_that_replays(firmware, card, tmp_path):
    capture = tmp_path / "run.pcap"
    with usbpci.open(f"sim:rx7900xtx,fw={firmware}", capture=capture) as recorded:
        recorded.map_bar(5)[0x10:0x14] = b"abcd"
    (write,) = [event for event in usbpci.decode(capture) if event.get("space") == "bar5"]
    assert (write["verb"], write["offset"], write["data"]) == ("write", 0x10, b"abcd".hex())

    decoder = usbpci.decode(capture)
    card.replay(decoder.to_trace())
    assert bytes(card.map_bar(5)[0x10:0x14]) == b"abcd"
    assert decoder.other_docks == []


def test_a_bad_capture_is_named(tmp_path):
    with pytest.raises(usbpci.NotFoundError, match="absent.pcap"):
        usbpci.decode(tmp_path / "absent.pcap")
    with pytest.raises(usbpci.InvalidInputError, match="test_traces.py"):
        usbpci.decode(__file__)
    with pytest.raises(usbpci.InvalidInputError, match="BAR 6"):
        usbpci.decode(__file__, bars={6: 0})
