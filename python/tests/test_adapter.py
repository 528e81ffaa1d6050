"""The adapter, driven by tinygrad's own device, allocator, queues and signals."""

import gc
import random
import tempfile
import threading
import time
from types import SimpleNamespace

import pytest
from tinygrad import Device, Tensor, TinyJit, dtypes
from tinygrad.device import Buffer, BufferSpec
from tinygrad.engine import realize
from tinygrad.helpers import Context
from tinygrad.runtime import ops_amd
from tinygrad.runtime.support.am import ip
from tinygrad.runtime.support.hcq import HCQCompiled

import usbpci
import usbpci.tinygrad
from copy_gpu import COMPUTE_DOORBELL, COUNTDOWN, HDP_FLUSH, VRAM_VA, Booted, CopyGpu
from usbpci.tinygrad import _sdma

THEIR_ALLOCATOR = ops_amd.AMDAllocator
usbpci.tinygrad.install()


@pytest.fixture(scope="module", params=["field", "usbpci"])
def rig(request):
    # A socket's path must be short, which pytest's directories are not.
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        card = CopyGpu(directory)
        card.thread.start()
        patch.setenv("USBPCI_DEVICE", f"{card.selector},fw={request.param},lockstep=on")
        patch.setattr(ops_amd, "AMDev", Booted)
        with Context(DEV="USB+AMD"):
            gpu = ops_amd.AMDDevice("AMD")
        pci = gpu.iface.pci_dev
        assert pci.bridge.firmware == request.param
        yield SimpleNamespace(card=card, gpu=gpu, pci=pci, firmware=request.param)
        gc.collect()
        gpu.finalize()
        pci.device.close()
        assert pci.device.simulator.violations == []
        for shared in HCQCompiled.peer_groups, HCQCompiled.signal_pages, HCQCompiled.signal_pool:
            shared.pop(gpu.peer_group)


@pytest.fixture
def as_default(rig, monkeypatch):
    others = type(Device).__getitem__
    monkeypatch.setattr(
        type(Device), "__getitem__", lambda all, it: rig.gpu if it == "AMD" else others(all, it)
    )
    with Context(DEV="USB+AMD:LLVM"):
        yield
    # Programs are cached by the device's name, which the next rig has too.
    realize.runtime_cache.clear()


def noise(size):
    return random.Random(size).randbytes(size)


def in_vram(rig, buffer, size):
    rig.gpu.allocator.send_held()
    return rig.card.at(buffer.va_addr, size).tobytes()


def fetch(gpu, buffer, size):
    gpu.allocator._copyout(memoryview(back := bytearray(size)), buffer)
    return back


def transfers(rig):
    return rig.pci.bridge.counters.transfers


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.mark.parametrize("size", [4093, 300_000, (4 << 20) + 5])
def test_copies_run_on_our_streams(rig, size):
    allocator, data = rig.gpu.allocator, noise(size)
    buffer, before = allocator.alloc(size), allocator.copier.counters
    allocator._copyin(buffer, memoryview(data))
    assert in_vram(rig, buffer, size + 1) == data + b"\0"
    assert fetch(rig.gpu, buffer, size) == data
    after = allocator.copier.counters
    assert (after.uploaded - before.uploaded, after.downloaded - before.downloaded) == (size, size)


@pytest.mark.parametrize("size", [1, 4, 79])
def test_small_copies_take_the_bar_and_flush_its_cache(rig, size):
    allocator, data = rig.gpu.allocator, noise(size)
    buffer, before = allocator.alloc(8192).offset(4095), allocator.copier.counters
    allocator._copyin(buffer, memoryview(data))
    assert fetch(rig.gpu, buffer, size) == data == in_vram(rig, buffer, size)
    assert rig.card.log[-1] == (5, 4 * HDP_FLUSH)
    assert allocator.copier.counters == before


@pytest.mark.parametrize("looks", [0, _sdma.MOST_LOOKS])
def test_many_packets_reach_the_ring_by_dma_or_else_through_the_bar(rig, monkeypatch, looks):
    monkeypatch.setattr(_sdma, "MOST_LOOKS", looks)
    monkeypatch.setattr(_sdma, "DETOUR", {"field": 200})
    allocator, data = rig.gpu.allocator, noise((1 << 20) + looks)
    buffer, ring = allocator.alloc(len(data)), rig.gpu.sdma_queue(0)
    rig.card.log.clear()
    allocator._copyin(buffer, memoryview(data))
    assert fetch(rig.gpu, buffer, len(data)) == data == in_vram(rig, buffer, len(data))
    start = ring.params[0] - VRAM_VA
    written = sum(bar == 0 and 0 <= at - start < ring.ring.nbytes for bar, at in rig.card.log)
    assert (4 * written == 2 * _sdma.LOADER_SIZE) == bool(looks)


def test_a_small_copy_across_two_pieces_of_memory_takes_dma(rig):
    allocator = rig.gpu.allocator
    buffer, before = allocator.alloc(16384), allocator.copier.counters.uploaded
    [(start, _)] = buffer.meta.mapping.paddrs
    buffer.meta.mapping.paddrs[:] = [(start, 4096), (start + 4096, 12288)]
    for offset in (4092, 5000):
        allocator._copyin(buffer.offset(offset), memoryview(noise(8)))
        assert fetch(rig.gpu, buffer.offset(offset), 8) == noise(8)
        assert in_vram(rig, buffer.offset(offset), 8) == noise(8)
    assert allocator.copier.counters.uploaded - before == 8


@pytest.mark.parametrize("delay", [0.002, 0.2])
@pytest.mark.parametrize("is_write", [False, True])
def test_small_copies_wait_for_the_gpus_work(rig, is_write, delay):
    gpu, buffer = rig.gpu, rig.gpu.allocator.alloc(4)
    rig.card.is_paused = True
    queue = gpu.hw_compute_queue_t().write(buffer, int.from_bytes(b"card", "little"))
    queue.signal(gpu.timeline_signal, gpu.next_timeline()).submit(gpu)
    threading.Timer(delay, setattr, [rig.card, "is_paused", False]).start()
    if is_write:
        gpu.allocator._copyin(buffer, memoryview(b"host"))
    assert fetch(gpu, buffer, 4) == (b"host" if is_write else b"card")


def test_a_jit_step_with_a_new_input_and_a_result(rig, as_default):
    @TinyJit
    def model(x):
        return ((x + 1).contiguous() * 2).sum().realize()

    costs = []
    for step in range(12):
        before = transfers(rig)
        model(x := Tensor([float(step)] * 8, device="AMD").realize()).item()
        costs.append(transfers(rig) - before)
        assert memoryview(in_vram(rig, x.uop.buffer._buf, 32)).cast("f").tolist() == [step] * 8
        assert not rig.card.packets
    # The median, since a pause of the machine makes a run of writes go out in two parts.
    assert sorted(costs[3:])[4] <= {"field": 23, "usbpci": 5}[rig.firmware]


@pytest.mark.parametrize("mask", [0xFFFFFFFF, 0xF0])
def test_a_poll_of_the_boot_is_one_round_trip_on_our_firmware(rig, mask):
    registers = rig.gpu.iface.dev_impl.mmio
    registers[COUNTDOWN] = 40
    before = transfers(rig)
    assert ip.wait_cond(lambda: registers[COUNTDOWN] & mask, value=0x10) == 0x10
    left = rig.card.registers[COUNTDOWN]
    assert left == (0x1F if mask == 0xF0 else 0x10)
    # Every 256th paired stream is audited by one more transfer, and earlier tests vary in how many.
    on_field = [2 * (40 - left), 2 * (40 - left) + 1]
    assert transfers(rig) - before in {"field": on_field, "usbpci": [2]}[rig.firmware]


def test_other_conditions_and_timeouts_stay_tinygrads(rig):
    registers = rig.gpu.iface.dev_impl.mmio
    registers[COUNTDOWN] = 20
    assert ip.wait_cond(lambda: registers[COUNTDOWN] >> 2, value=1) == 1
    assert rig.card.registers[COUNTDOWN] == 7
    with pytest.raises(TimeoutError, match="never"):
        ip.wait_cond(lambda: registers[COUNTDOWN], value=99, timeout_ms=30, msg="never")


def test_weights_stream_from_disk(rig, tmp_path):
    data = noise(5_000_000)
    (tmp_path / "weights").write_bytes(data)
    file = Buffer(f"DISK:{tmp_path / 'weights'}", len(data), dtypes.uint8).allocate()
    part = file.view(len(data) - 123, dtypes.uint8, 123).allocate()
    buffer = rig.gpu.allocator.alloc(part.nbytes)
    rig.gpu.allocator.copy_from_disk(buffer, part._buf, part.nbytes)
    assert in_vram(rig, buffer, part.nbytes) == data[123:]


def test_tinygrads_own_copies_work_between_ours(rig):
    theirs, ours = THEIR_ALLOCATOR(rig.gpu), rig.gpu.allocator
    buffer = ours.alloc(600_000)
    for turn, (writer, reader) in enumerate([(theirs, ours), (ours, theirs), (theirs, theirs)]):
        data = noise(600_000 - turn)
        writer._copyin(buffer, memoryview(data))
        reader._copyout(memoryview(back := bytearray(len(data))), buffer)
        assert back == data


def test_fixed_addresses_keep_their_meaning(rig):
    view, pages = rig.pci.alloc_sysmem(512 << 10)
    assert (view.addr, pages) == (0xF000, [0x200000])
    view[:20_000] = noise(20_000)
    rig.gpu.iface.sys_buf.cpu_view()[0x900] = 0x5A
    assert rig.pci.usb.read(0xA900, 1) == b"\x5a"
    assert rig.card.ram[0x200000:][:20_000] == noise(20_000)
    assert rig.card.ram[0x820900] == 0x5A


def test_a_submission_is_combined_and_precedes_its_doorbell(rig):
    gpu, ring = rig.gpu, rig.gpu.compute_queue
    costs, signal = [], gpu.new_signal(value=1)
    # The cheapest of several, since a pause of the machine makes a run go out in two parts.
    for _ in range(5):
        queue = gpu.hw_compute_queue_t().memory_barrier().signal(signal, 0)
        start, before = ring.put_value, transfers(rig)
        queue.submit(gpu)
        costs.append(transfers(rig) - before)
        rig.pci.device.flush()
        assert (COMPUTE_DOORBELL, ring.put_value) in rig.card.doorbells
        at = VRAM_VA + ring.ring.addr - rig.pci.bar_info(0)[0]
        assert rig.card.at(at, 4 * ring.put_value).cast("I")[start:].tolist() == queue._q
    assert min(costs) == {"field": 6, "usbpci": 1}[rig.firmware]


def test_registers_and_signals_are_sent_at_once(rig):
    signal = rig.gpu.new_signal()
    for value in range(1, 4):
        before = transfers(rig)
        rig.gpu.iface.dev_impl.mmio[100 + value] = value
        between = transfers(rig)
        signal.value = value
        assert before < between < transfers(rig)
    assert signal.value == 3


def test_video_memory_is_sent_before_tinygrad_sleeps(rig, monkeypatch):
    seen = []
    monkeypatch.setattr(time, "sleep", lambda _: seen.append(transfers(rig)))
    before = transfers(rig)
    rig.gpu.iface.dev_impl.vram.view(60 << 20, 8, "Q")[0] = 7
    ip.time.sleep(1)
    assert seen[0] > before


def test_video_memory_is_sent_while_the_script_sleeps(rig):
    before = transfers(rig)
    rig.gpu.iface.dev_impl.vram.view(60 << 20, 8, "Q")[0] = 8
    eventually(lambda: transfers(rig) > before)


def test_views_behave_as_tinygrads(rig):
    view = rig.pci.map_bar(0, off=61 << 20, size=16)
    view[:8] = b"abcdefgh"
    assert (len(view), len(view.view(fmt="I")), view[2:5], view[1]) == (16, 4, b"cde", ord("b"))
    past_its_parent = view.view(offset=12, size=16, fmt="i")
    past_its_parent[2] = -2
    assert past_its_parent[2] == -2
    assert past_its_parent.addr == rig.pci.bar_info(0)[0] + (61 << 20) + 12
    assert rig.pci.read_config(0, 2) == 0x1002


def test_copies_go_on_after_an_interrupted_one(rig, monkeypatch):
    allocator, data = rig.gpu.allocator, noise(900_000)
    buffer = allocator.alloc(len(data))
    ring = ops_amd.AMDQueueDesc.signal_doorbell

    def ring_and_interrupt(*arguments):
        ring(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(ops_amd.AMDQueueDesc, "signal_doorbell", ring_and_interrupt)
        allocator._copyin(buffer, memoryview(data))
        rig.gpu.synchronize()
    assert fetch(rig.gpu, buffer, len(data)) == data


def test_a_doorbell_that_may_be_lost_ends_the_run(rig, monkeypatch):
    allocator, data, ring = rig.gpu.allocator, noise(9000), rig.gpu.sdma_queue(0)
    buffer = allocator.alloc(len(data))

    class Failing:
        def __setitem__(self, index, value):
            raise usbpci.IndeterminateError("the doorbell may not have rung", "usb")

    allocator._copyin(buffer, memoryview(data))
    with monkeypatch.context() as patch:
        patch.setattr(ring, "doorbell", Failing())
        patch.setattr(rig.gpu, "error_state", None)
        for _ in range(2):
            with pytest.raises(usbpci.IndeterminateError, match="doorbell"):
                rig.gpu.synchronize()
    assert fetch(rig.gpu, buffer, len(data)) == data


def test_copies_and_submissions_get_through_a_bad_cable(rig):
    gpu, allocator, dock = rig.gpu, rig.gpu.allocator, rig.pci.device.simulator
    buffer, before = allocator.alloc(600_000), rig.pci.bridge.counters.errors
    dock.set_error_rate(0.03)
    for turn in range(20):
        data = noise(600_000 - turn)
        allocator._copyin(buffer, memoryview(data))
        queue = gpu.hw_compute_queue_t().write(buffer, turn)
        queue.signal(gpu.timeline_signal, gpu.next_timeline()).submit(gpu)
        assert fetch(gpu, buffer, len(data)) == turn.to_bytes(4, "little") + data[4:]
    dock.set_error_rate(0)
    assert rig.pci.bridge.counters.errors - before >= 5


def test_short_uploads_go_as_one_and_in_order(rig):
    allocator, data = rig.gpu.allocator, bytearray(noise(300_000))
    buffer, before = allocator.alloc(400_000), allocator.copier.counters.submissions
    allocator._copyin(buffer, memoryview(data))
    data.reverse()
    allocator._copyin(buffer.offset(100_000), memoryview(data))
    assert in_vram(rig, buffer, 400_000) == noise(300_000)[:100_000] + data
    assert allocator.copier.counters.submissions - before == 1


@pytest.mark.parametrize("size", [5000, 2 << 20])
def test_only_so_much_is_held(rig, size):
    allocator, count = rig.gpu.allocator, {5000: 8, 2 << 20: 2}[size]
    buffer, before = allocator.alloc(size), allocator.copier.counters.uploaded
    for _ in range(count + 1):
        assert allocator.copier.counters.uploaded == before
        allocator._copyin(buffer, memoryview(bytes(size)))
    assert allocator.copier.counters.uploaded == before + count * size
    rig.gpu.synchronize()


@pytest.mark.parametrize("observer", ["compute", "copy", "wait", "small write", "read", "free"])
def test_a_held_upload_goes_before_whatever_could_notice_it(rig, observer):
    gpu, allocator, data = rig.gpu, rig.gpu.allocator, noise(6000 + len(observer))
    buffer = allocator.alloc(len(data))
    allocator._copyin(buffer, memoryview(data))
    if observer in ("compute", "copy"):
        queue = getattr(gpu, f"hw_{observer}_queue_t")()
        queue.write(buffer, int.from_bytes(b"late", "little"))
        queue.signal(gpu.timeline_signal, gpu.next_timeline()).submit(gpu)
    elif observer == "small write":
        allocator._copyin(buffer, memoryview(b"late"))
    elif observer == "read":
        assert fetch(gpu, buffer, 4) == data[:4]
    elif observer == "free":
        allocator._free(buffer)
    else:
        gpu.synchronize()
    assert rig.card.at(buffer.va_addr, len(data))[4:] == data[4:]
    if observer in ("compute", "copy", "small write"):
        assert fetch(gpu, buffer, 4) == b"late"


def test_an_upload_to_a_buffer_with_a_view_is_not_held(rig):
    buffer = rig.gpu.allocator.alloc(5000, BufferSpec(cpu_access=True))
    rig.gpu.allocator._copyin(buffer, memoryview(noise(5000)))
    assert buffer.cpu_view()[:16] == noise(5000)[:16]


def test_a_tensor_goes_there_and_back(rig, as_default):
    tensor = Tensor(noise(70_000), device="PYTHON").to("AMD").realize()
    assert in_vram(rig, tensor.uop.buffer._buf, 70_000) == noise(70_000)
    assert bytes(tensor.uop.buffer.as_memoryview()) == noise(70_000)


@pytest.mark.parametrize(
    ("name", "setting", "overlap"),
    [
        ("SAFE_UPLOADS", "0", True),
        ("SAFE_UPLOADS", "1", False),
        ("OVERLAP", "", True),
        ("OVERLAP", "1", True),
        ("OVERLAP", "0", False),
    ],
)
def test_uploads_overlap_unless_that_is_switched_off(monkeypatch, name, setting, overlap):
    monkeypatch.setenv(f"USBPCI_{name}", setting)
    assert ops_amd.USBPCIDevice("AM", "sim:rx9070", "usb:test").overlap == overlap


def test_another_makers_card_is_refused():
    with pytest.raises(usbpci.UnsupportedError, match=r"10de:.* is not an AMD GPU"):
        ops_amd.USBPCIDevice("AM", "sim:rtx3090", "usb:test")


def test_the_environment_carries_the_bridges_options(monkeypatch, tmp_path):
    monkeypatch.setenv("USBPCI_FIELD_REQUESTS", " 1")
    monkeypatch.setenv("USBPCI_CAPTURE", str(tmp_path / "usb.pcap"))
    pci = ops_amd.USBPCIDevice("AM", "sim:rx9070,fw=usbpci", "usb:test")
    before = pci.bridge.counters.transfers
    pci.map_bar(2, fmt="Q")[0] = 1
    # A command list would take one.
    assert pci.bridge.counters.transfers - before == 2
    pci.device.close()
    assert (tmp_path / "usb.pcap").stat().st_size > 1000
    monkeypatch.setenv("USBPCI_GAP_US", "long")
    with pytest.raises(usbpci.InvalidInputError, match="USBPCI_GAP_US is 'long'"):
        ops_amd.USBPCIDevice("AM", "sim:rx9070", "usb:test")
