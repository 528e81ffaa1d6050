import array
import ctypes
import pickle
import struct
import time

import pytest

import usbpci


def test_identity(card, firmware):
    assert (card.vendor_id, card.device_id, card.class_code) == (0x1002, 0x744C, 0x030000)
    assert (card.address, card.bridge.firmware) == ("04:00.0", firmware)
    assert card.bars[0] == usbpci.Bar("mem64-pref", 32 << 30, 32 << 30)
    assert card.config.cast("H")[:2].tolist() == [0x1002, 0x744C]


def test_the_environment_and_function_choose_the_device():
    with usbpci.open(function="04:00.1") as audio:
        assert audio.class_code >> 8 == 0x0403
    with usbpci.open() as gpu:
        assert gpu.device_id == 0x7550


@pytest.mark.parametrize("code", "BHIQbhiq")
def test_a_region_acts_as_a_memoryview(card, code):
    data = bytes(range(100, 228))
    region, model = card.map_bar(0)[4096:4224], memoryview(bytearray(data))
    region[:] = data
    region, model = region.cast(code), model.cast(code)
    for view in region, model:
        view[1], view[-1] = 5, -3 if code.islower() else 3
        view[2:4] = array.array(code, [8, 9])
    assert (len(region), region.nbytes, region.itemsize) == (len(model), 128, model.itemsize)
    assert (region[0], region[-2], list(region[:3])) == (model[0], model[-2], list(model[:3]))
    for part in slice(None), slice(3, -2), slice(-4, 999), slice(9, 2):
        assert region[part].tolist() == model[part].tolist()
        assert bytes(region[part]) == bytes(model[part])


def test_bad_accesses_write_nothing(card):
    words = card.map_bar(0)[:16].cast("I")
    for error, key, value in [
        (IndexError, 4, 1),
        (IndexError, -5, 1),
        (ValueError, 0, 1 << 32),
        (ValueError, 0, -1),
        (TypeError, 0, 1.5),
        (TypeError, "0", 1),
        (TypeError, slice(0, 1), "text"),
        (ValueError, slice(0, 1), b"too long"),
        (ValueError, slice(0, 4, 2), b"12345678"),
        (BufferError, slice(0, 1), memoryview(b"12345678")[::2]),
    ]:
        with pytest.raises(error):
            words[key] = value
    for offset in 13, -1:
        with pytest.raises(usbpci.InvalidInputError, match="outside"):
            words.write(offset, b"1234")
    with pytest.raises(TypeError, match="read-only"):
        words.readinto(0, b"1234")
    with pytest.raises(ValueError, match="1 GiB"):
        bytes(card.map_bar(0))
    assert bytes(words) == bytes(16)


def test_any_buffer_goes_in_and_out(card):
    class Pair(ctypes.Structure):
        _fields_ = (("low", ctypes.c_uint32), ("high", ctypes.c_uint32))

    memory, pair, words = card.map_bar(0), Pair(), array.array("I", [0, 0])
    memory.write(3, Pair(1, 2))
    memory.readinto(3, pair)
    memory.readinto(3, words)
    assert (pair.low, pair.high, list(words)) == (1, 2, [1, 2])


def test_a_long_unaligned_access():
    data = bytes(range(251)) * 1100
    with usbpci.open("sim:rx9070") as card:
        card.map_bar(0).write(1, data)
        assert card.map_bar(0).read(1, len(data)) == data


def test_combined_writes_leave_by_themselves(card):
    words = card.map_bar(0, write_combining=True).cast("I")
    before = card.bridge.counters.transfers
    for index in range(1000):
        words[index] = index
    card.flush()
    assert card.bridge.counters.transfers - before < 100
    before, words[5000] = card.bridge.counters.transfers, 1
    deadline = time.monotonic() + 20
    while card.bridge.counters.transfers == before:
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_batch(card):
    batch = usbpci.Batch()
    batch.write(0, 8, struct.pack("<I", 0x1234))
    batch.poll(0, 8, 0x34, mask=0xFF)
    batch.read("config", 0, 2)
    assert card.run(batch) == [b"\x34\x12\0\0", b"\x02\x10"]
    batch.poll(0, 8, 0, timeout=0.001)
    with pytest.raises(usbpci.TimeoutError, match="still reads 0x00001234"):
        card.run(batch)
    assert (batch.completed, len(batch.results)) == (3, 2)
    with pytest.raises(usbpci.InvalidInputError):
        batch.read(0, 0, 1 << 40)
    with pytest.raises(usbpci.InvalidInputError):
        batch.poll(0, 0, 0, timeout=float("nan"))


def test_dma_buffers(card):
    card.set_bus_master(True)
    with card.alloc_dma(20_000) as buffer, card.alloc_dma(16, "completion") as completion:
        buffer[16_384:16_389] = b"hello"
        card.flush()
        assert card.simulator.card_read(buffer.bus_address + 16_384, 5) == b"hello"
        buffer.prepare_read(0, 8)
        card.simulator.card_write(buffer.bus_address, b"the card")
        card.simulator.card_write(completion.bus_address + 12, b"done")
        assert buffer.read(0, 8) == b"the card"
        with pytest.raises(usbpci.OutOfMemoryError):
            card.alloc_dma(card.dma_capacity)
    assert len(card.alloc_dma(card.dma_capacity)) == 512 << 10


def test_closing_voids_everything_and_flushes():
    with usbpci.open() as card:
        memory, address = card.map_bar(0, write_combining=True), card.bars[0].address
        memory[:4] = b"last"
    assert card.simulator.peek(address, 4) == b"last"
    for use in lambda: memory[0], card.flush, lambda: card.bridge.counters:
        with pytest.raises(usbpci.StaleError, match="closed"):
            use()
    card.close()


def test_errors_keep_their_kind_layer_and_advice():
    with pytest.raises(usbpci.InvalidInputError) as caught:
        usbpci.open("floppy:a")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (type(error), error.layer) == (usbpci.InvalidInputError, "input")
    assert str(error) == f"input: {error.message}; {error.advice}"
    with pytest.raises(usbpci.LinkDownError):
        usbpci.open("sim:rx9070,link=stuck", link_timeout=0.5)
    with pytest.raises(usbpci.DisconnectedError, match=r"^usb: "), usbpci.open() as card:
        card.simulator.unplug()
        card.config.read(0, 4)
