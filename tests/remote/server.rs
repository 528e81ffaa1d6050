//! The server as a client sees it that knows only tinygrad's protocol.

use usbpci::device::Reset;
use usbpci::remote::Dialect::{Addresses, Handles};

use crate::memory_card::Event;
use crate::rig::*;

#[test]
fn probe_filters_by_vendor_class_and_masked_id() {
    let rig = Rig::new(Handles);
    let mut raw = rig.raw();
    let mut probe = |class, vendor, mask: u32, id: u32| {
        let pairs = [0xffff, 0x0001, mask, id].map(u32::to_le_bytes);
        raw.send(PROBE, 0, [class, 16, vendor], pairs.as_flattened());
        let [len, count] = raw.reply().unwrap();
        (count, String::from_utf8(raw.bytes(len as usize)).unwrap())
    };
    assert_eq!(probe(3, 0x1234, 0xff00, 0x1100), (2, "03:00.0:0\n03:00.0:1".into()));
    assert_eq!(probe(0, 0x1234, 0xffff, 0x11e8).0, 2);
    assert_eq!(probe(1, 0x1234, 0, 0), (0, String::new()));
    assert_eq!(probe(0, 0x1002, 0, 0).0, 0);
    assert_eq!(probe(0, 0x1234, 0xffff, 0x1100).0, 0);
}

#[test]
fn each_access_reaches_the_card_as_one() {
    let rig = Rig::new(Addresses);
    let mut raw = rig.raw();
    assert_eq!(raw.call(MAP_BAR, 2, [0; 3]), Ok([0x8_0000_0000, 16 << 20]));
    let address_in_server = raw.word();
    raw.send(MMIO_WRITE, 2, [8, 8, 0], b"register");
    assert_eq!(raw.read(MMIO_READ, 2, 12, 4).unwrap(), b"ster");
    assert_eq!(raw.call(CFG_READ, 0, [2, 2, 0]), Ok([0x11e8, 0]));
    raw.call(RESET, 0, [0; 3]).unwrap();
    let write = Event::Write { bar: 2, offset: 8, len: 8 };
    let read = Event::Read { bar: 2, offset: 12, len: 4 };
    assert_eq!(rig.take_events(), [write, read, Event::Reset(Reset::Function)]);
    assert!(raw.read(SYSMEM_READ, 0, address_in_server, 4).is_err());
}

#[test]
fn refusals_name_the_command_and_leave_the_connection_usable() {
    let rig = Rig::new(Handles);
    let mut raw = rig.raw();
    raw.call(MAP_BAR, 0, [0; 3]).unwrap();
    for (command, bar, args, parts) in [
        (MMIO_READ, 2, [0, 4, 0], &["MMIO_READ", "BAR 2", "MAP_BAR first"][..]),
        (MMIO_READ, 0, [4094, 4, 0], &["MMIO_READ", "BAR 0", "outside"]),
        (MMIO_READ, 0, [u64::MAX, 4, 0], &["outside"]),
        (MMIO_READ, 0, [0, u64::MAX, 0], &["256 MiB allowed"]),
        (MAP_BAR, 258, [0; 3], &["MAP_BAR", "BAR 258", "[0, 2, 4]"]),
        (RESIZE_BAR, 2, [0; 3], &["RESIZE_BAR", "BAR 2", "not resizable"]),
        (CFG_READ, 0, [0x1_0000, 4, 0], &["CFG_READ", "outside"]),
        (CFG_READ, 0, [0, 9, 0], &["1 to 8"]),
        (CFG_WRITE, 0, [0x3c, 1, 0x100], &["CFG_WRITE", "does not fit"]),
        (MAP_SYSMEM, 0, [0; 3], &["MAP_SYSMEM", "0 bytes"]),
        (MAP_SYSMEM, 0, [u64::MAX, 0, 0], &["4 GiB of DMA memory"]),
        (MAP_SYSMEM_FD, 0, [4096, 0, 0], &["use MAP_SYSMEM"]),
        (SYSMEM_READ, 0, [0, 4, 0], &["SYSMEM_READ", "handle 0"]),
        (UNMAP_SYSMEM, 0, [0; 3], &["dialect"]),
        (99, 0, [0; 3], &["command 99", "unknown"]),
    ] {
        assert_mentions(raw.call(command, bar, args).unwrap_err(), parts);
    }
    raw.device = 2;
    assert_mentions(raw.call(RESET, 0, [0; 3]).unwrap_err(), &["device 2", "no such device"]);
    raw.assert_usable();
    assert_eq!(rig.take_events(), []);
}

#[test]
fn a_bad_posted_write_closes_the_connection_and_writes_nothing() {
    let rig = Rig::new(Handles);
    for (command, bar, offset) in [(MMIO_WRITE, 0, 4094), (MMIO_WRITE, 2, 0), (SYSMEM_WRITE, 0, 0)]
    {
        let mut raw = rig.raw();
        raw.call(MAP_BAR, 0, [0; 3]).unwrap();
        raw.send(command, bar, [offset, 4, 0], b"data");
        raw.assert_closed();
    }
    assert_eq!(rig.take_events(), []);
}

#[test]
fn programs_are_refused() {
    let rig = Rig::new(Addresses);
    let mut raw = rig.raw();
    raw.send(LOAD_PROG, 0, [100, 0, 0], &[0xc3; 100]);
    assert_mentions(raw.reply().unwrap_err(), &["LOAD_PROG", "never loads or runs"]);
    raw.assert_usable();
    // The length of this payload cannot be known, so the connection ends.
    raw.send(EXEC_PROG, 0, [0, 0, 1], &[0; 40]);
    assert_mentions(raw.reply().unwrap_err(), &["EXEC_PROG", "never loads or runs"]);
    raw.assert_closed();
}

#[test]
fn handles_reach_only_the_buffers_of_their_client() {
    let rig = Rig::new(Handles);
    let (mut owner, mut other) = (rig.raw(), rig.raw());
    let (handle, pages) = owner.allocate(5000, 0).unwrap();
    assert_eq!(pages, [0x1_0000_0000, 0x1_0000_1000]);
    owner.send(SYSMEM_WRITE, handle, [4996, 4, 0], b"mine");
    assert_eq!(owner.read(SYSMEM_READ, handle, 4996, 4).unwrap(), b"mine");
    assert!(owner.read(SYSMEM_READ, handle, 4997, 4).is_err());
    assert!(other.read(SYSMEM_READ, handle, 4996, 4).is_err());
}

#[test]
fn addresses_reach_only_the_buffers_of_their_client() {
    let rig = Rig::new(Addresses);
    let (mut owner, mut other) = (rig.raw(), rig.raw());
    let (_, words) = owner.allocate(8192, 0).unwrap();
    let base = words[0];
    assert_eq!(words[1..], [0x1_0000_0000, 0x1_0000_1000]);
    owner.send(SYSMEM_WRITE, 0, [base + 8188, 4, 0], b"mine");
    assert_eq!(owner.read(SYSMEM_READ, 0, base + 8188, 4).unwrap(), b"mine");
    for outside in [0, base - 1, base + 8189, words[1], u64::MAX] {
        assert!(owner.read(SYSMEM_READ, 0, outside, 4).is_err(), "{outside:#x}");
    }
    assert!(other.read(SYSMEM_READ, 0, base, 4).is_err());
    assert!(other.call(UNMAP_SYSMEM, 0, [base, 8192, 0]).is_err());

    assert_eq!(owner.allocate(4096, base + 12288).unwrap().1[0], base + 12288);
    assert!(owner.allocate(8192, 0).unwrap().1[0] >= base + 16384);
    for taken in [base - 1, base + 8191, u64::MAX] {
        assert_mentions(owner.allocate(4096, taken).unwrap_err(), &["not free"]);
    }

    assert!(owner.call(UNMAP_SYSMEM, 0, [base + 4096, 4096, 0]).is_err());
    owner.call(UNMAP_SYSMEM, 0, [base, 8192, 0]).unwrap();
    assert!(owner.read(SYSMEM_READ, 0, base, 4).is_err());
}

#[test]
fn dma_memory_is_limited_for_all_clients_together() {
    let rig = Rig::with(|options| options.max_dma_bytes = 8192, |_| Ok(()));
    let (mut first, mut second) = (rig.raw(), rig.raw());
    first.allocate(4097, 0).unwrap();
    assert_mentions(second.allocate(1, 0).unwrap_err(), &["8 KiB is in use"]);
    drop(first);
    eventually(|| second.allocate(8192, 0).is_ok());
}

#[test]
fn clients_are_limited() {
    let rig = Rig::with(|options| options.max_clients = 1, |_| Ok(()));
    let first = rig.client();
    assert_mentions(connect(&rig.server.selector(0)).unwrap_err(), &["limit of 1 clients"]);
    drop(first);
    eventually(|| connect(&rig.server.selector(0)).is_ok());
}
