//! Our client against a stand-in for TinyGPU's socket, and against servers that misbehave.

use std::fs::File;
use std::io::{IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;

use rustix::net::{RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, recv, sendmsg};
use usbpci::device::{Batch, Reset, Segment, Space};
use usbpci::pci::{Bar, BarKind};
use usbpci::remote::RemoteDevice;
use usbpci::{Caching, DmaRequest, DmaUse, ErrorKind, PciDevice, Result};

use crate::rig::*;

const SHARED_SIZE: u64 = 16384;

fn connect_to(
    options: &str,
    server: impl FnOnce(UnixStream) + Send + 'static,
) -> Result<RemoteDevice> {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    thread::spawn(move || server(listener.accept().unwrap().0));
    connect(&format!("unix:{}{options}", path.display()))
}

fn reply(status: u8, r0: u64, r1: u64) -> Vec<u8> {
    [&[status][..], &r0.to_le_bytes(), &r1.to_le_bytes()].concat()
}

/// Knows commands 1 to 7 and 11, refuses the others without a reason, and hands out `shared`.
fn tinygpu(mut socket: UnixStream, shared: File) {
    let config = [0x744c_1002, 6, 0x0300_0000, 0, 0xc, 0x4, 0, 0, 0x2001, 0].map(u32::to_le_bytes);
    let mut memory = [0; 4096];
    let mut header = [0; 33];
    while socket.read_exact(&mut header).is_ok() {
        let [a0, a1] = [9, 17].map(|at| usize::from_le_bytes(*header[at..].first_chunk().unwrap()));
        if header[0] != MMIO_WRITE {
            // What came with a frame is lost.
            let _ = recv(&socket, &mut [0; 4096], RecvFlags::DONTWAIT);
        }
        let answer = match header[0] {
            MAP_BAR if header[5] == 0 => reply(0, 0x7fff_dead_0000, 4096),
            CFG_READ => reply(0, u32::from_le_bytes(config[a0 / 4]).into(), 0),
            CFG_WRITE | RESET | RESIZE_BAR => reply(0, 0, 0),
            MMIO_READ => [&reply(0, a1 as u64, 0), &memory[a0..][..a1]].concat(),
            MMIO_WRITE => socket.read_exact(&mut memory[a0..][..a1]).map(|()| vec![]).unwrap(),
            MAP_SYSMEM_FD => {
                let table = [0x8000_0000, 0x1000, 0x9000_0000, 0x3000, 0, 0].map(u64::to_le_bytes);
                shared.write_all_at(table.as_flattened(), 0).unwrap();
                let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
                let descriptors = [shared.as_fd()];
                let mut control = SendAncillaryBuffer::new(&mut space);
                control.push(SendAncillaryMessage::ScmRights(&descriptors));
                let answer = reply(0, SHARED_SIZE, 0);
                sendmsg(&socket, &[IoSlice::new(&answer)], &mut control, SendFlags::empty())
                    .unwrap();
                vec![]
            }
            _ => reply(1, 0, 0),
        };
        socket.write_all(&answer).unwrap();
    }
}

fn open_tinygpu(file_size: u64) -> (RemoteDevice, File) {
    let shared = tempfile::tempfile().unwrap();
    shared.set_len(file_size).unwrap();
    let its_copy = shared.try_clone().unwrap();
    (connect_to(",timeout=5", |socket| tinygpu(socket, its_copy)).unwrap(), shared)
}

#[test]
fn tinygpu_is_driven_without_probe_or_ping() {
    let (device, _) = open_tinygpu(SHARED_SIZE);
    assert_eq!((device.identity().vendor, device.identity().class), (0x1002, 0x03_0000));
    let bar = Bar::new(0, BarKind::Mem64Pref, Some(0x4_0000_0000), 4096);
    assert_eq!(device.bars().unwrap(), [bar]);
    let region = device.map_bar(0, Caching::Uncached).unwrap();
    region.write_u32(8, 7).unwrap();
    region.flush().unwrap();
    assert_eq!(region.read_u32(8).unwrap(), 7);
    device.reset(Reset::Function).unwrap();
    assert_eq!(device.reset(Reset::Bus).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(device.resize_bar(0, 8192).unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn tinygpu_gets_a_batch_one_frame_at_a_time() {
    let (device, _) = open_tinygpu(SHARED_SIZE);
    let memory = device.map_bar(0, Caching::WriteCombining).unwrap();
    let mut batch = Batch::new();
    let reads = [0, 16, 32].map(|offset| {
        memory.write_u32(offset, offset as u32 + 1).unwrap();
        batch.read(Space::Bar(0), offset, 4)
    });
    device.run(&mut batch).unwrap();
    assert_eq!(reads.map(|read| batch.u32(read)), [1, 17, 33].map(Some));
    assert_eq!(batch.completed(), 3);
}

#[test]
fn tinygpu_shares_its_dma_memory_by_descriptor() {
    let (device, shared) = open_tinygpu(SHARED_SIZE);
    let request = DmaRequest::new(5000, DmaUse::Polled);
    assert_mentions(device.alloc_dma(request).unwrap_err(), &["not contiguous"]);
    let buffer = device.alloc_dma(request.scattered()).unwrap();
    let first = Segment { address: 0x8000_0000, len: 4096 };
    assert_eq!(buffer.segments(), [first, Segment { address: 0x9000_0000, len: 904 }]);

    let mut bytes = [0xee; 23];
    buffer.read(1, &mut bytes).unwrap();
    assert_eq!(bytes, [0; 23]);
    buffer.write(4089, b"from the host, unevenly").unwrap();
    shared.read_exact_at(&mut bytes, 4089).unwrap();
    assert_eq!(&bytes, b"from the host, unevenly");
    shared.write_all_at(b"card", 4098).unwrap();
    buffer.read(4089, &mut bytes).unwrap();
    assert_eq!(&bytes, b"from the card, unevenly");
}

#[test]
fn a_descriptor_shorter_than_announced_is_not_mapped() {
    let (device, _) = open_tinygpu(64);
    let error = device.alloc_dma(DmaRequest::new(8192, DmaUse::ToCard)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Protocol);
}

#[test]
fn bad_replies_give_errors() {
    let shouting = [reply(1, 9, 0), b"\x1b[2Jgone\xff".to_vec()].concat();
    for (answer, kind, part) in [
        (vec![], ErrorKind::Timeout, "no progress for 1s"),
        (b"SSH-2.0-OpenSSH_9.2\r\n".to_vec(), ErrorKind::Protocol, "not in this protocol"),
        (reply(1, u64::MAX, 0), ErrorKind::Protocol, "not in this protocol"),
        ([reply(0, 0, 0), reply(0, 1 << 40, 1)].concat(), ErrorKind::Protocol, "announces"),
        (shouting, ErrorKind::Device, "PING: \\u{1b}[2Jgone"),
    ] {
        let server = move |mut socket: UnixStream| {
            socket.write_all(&answer).unwrap();
            let _ = socket.read_to_end(&mut Vec::new());
        };
        let error = connect_to(",timeout=1", server).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert_mentions(error, &[part]);
    }
    assert_eq!(connect_to("", drop).unwrap_err().kind(), ErrorKind::Disconnected);
}
