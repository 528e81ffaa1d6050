//! What every transport must do, shown on a bridge with the field firmware and an AMD card.

use std::time::Duration;

use usbpci::ErrorKind;
use usbpci::asm24::{Bridge, Options};
use usbpci::usb::{Buffer, Completion, Fault, Operation, Pipe, Request, Setup, Transport};

use crate::support::noise;

/// Opens one more connection to the same bridge.
pub type Connect<'a> = &'a dyn Fn() -> Box<dyn Transport>;

pub const CARD: &str = "rx7900xtx";
pub const LONG: Duration = Duration::from_secs(30);
const SHORT: Duration = Duration::from_millis(30);
const VIDEO_MEMORY: u64 = 0x8_0000_0000;
/// XDATA that shows the start of the SRAM.
pub const SRAM: u16 = 0xf000;

macro_rules! checks {
    ($($check:ident),* $(,)?) => {
        [$((stringify!($check), $check as fn(Connect))),*]
    };
}

pub fn bridge(transport: Box<dyn Transport>) -> Bridge {
    let mut options = Options::default();
    options.layout_cache = None;
    Bridge::open(transport, options).unwrap()
}

pub fn run(connect: Connect) {
    bridge(connect()).up().unwrap();
    for (name, check) in checks![
        describes_the_device,
        an_idle_pipe_has_nothing_to_reap,
        control_transfers_complete_in_order,
        a_control_read_may_come_up_short,
        an_unanswered_control_transfer_ends_by_itself,
        a_cancelled_control_transfer_is_not_taken_for_the_next,
        bulk_data_round_trips_at_any_length,
        bulk_transfers_complete_in_order,
        a_short_packet_ends_a_bulk_read,
        surplus_data_is_an_overflow,
        buffers_are_reused_in_place,
        cancelled_bulk_transfers_come_back,
        bulk_needs_the_claim,
        there_is_one_owner_and_any_number_of_observers,
        dropping_releases_the_claim_and_the_transfers,
        standard_operations_keep_the_claim,
    ] {
        println!("{name}");
        check(connect);
    }
}

pub fn claimed(connect: Connect) -> Box<dyn Transport> {
    let mut usb = connect();
    usb.perform(Operation::Claim).unwrap();
    usb.perform(Operation::SelectSetting).unwrap();
    usb
}

pub fn vendor(request_type: u8, request: u8, value: u16, index: u16, length: u16) -> Request {
    Request::Control { setup: Setup { request_type, request, value, index, length }, timeout: LONG }
}

pub fn read_xdata(address: u16, length: u16) -> Request {
    vendor(0xc0, 0xe4, address, 0, length)
}

pub fn write_xdata(address: u16, byte: u8) -> Request {
    vendor(0x40, 0xe5, address, byte.into(), 0)
}

/// A request that the firmware does not know, and so never answers.
fn unanswered(timeout: Duration) -> Request {
    let setup = Setup { request_type: 0xc0, request: 0x77, value: 0, index: 0, length: 4 };
    Request::Control { setup, timeout }
}

pub fn finish(usb: &mut dyn Transport, pipe: Pipe) -> Completion {
    usb.reap(pipe, LONG).expect("the transfer ends")
}

fn succeed(usb: &mut dyn Transport, pipe: Pipe) -> Buffer {
    let done = finish(usb, pipe);
    assert_eq!((done.status, done.transferred), (Ok(()), done.buffer.len()));
    done.buffer
}

pub fn transfer(usb: &mut dyn Transport, request: Request, data: &[u8]) -> Vec<u8> {
    usb.submit(request, data.into());
    let buffer = succeed(usb, request.pipe());
    // The firmware is still at work when a TLP request or a write stream completes.
    usb.clock().sleep(Duration::from_millis(1));
    buffer.to_vec()
}

fn start_stream(usb: &mut dyn Transport, pipe: Pipe, length: usize) {
    let (format, mode) = if pipe == Pipe::BulkOut { (0x0f60, 1) } else { (0x0f20, 2) };
    let payload = [&VIDEO_MEMORY.to_le_bytes()[..], &(length as u32 / 4).to_le_bytes()].concat();
    transfer(usb, vendor(0x40, 0xf0, format, mode, 12), &payload);
}

/// Fills the start of video memory with fresh bytes.
fn store(usb: &mut dyn Transport, length: usize) -> Vec<u8> {
    let data = noise(length as u64, length);
    start_stream(usb, Pipe::BulkOut, length);
    transfer(usb, Request::BulkOut, &data);
    data
}

fn assert_works(usb: &mut dyn Transport) {
    let data = store(usb, 24);
    start_stream(usb, Pipe::BulkIn, 24);
    assert_eq!(transfer(usb, Request::BulkIn { length: 24 }, &[]), data);
}

fn describes_the_device(connect: Connect) {
    let info = connect().info().clone();
    assert_eq!((info.vendor_id, info.product_id, info.interface_class), (0x3801, 1, 0xff));
    assert_eq!((info.manufacturer.as_str(), info.serial.len()), ("tiny", 8));
    assert!(info.product.starts_with("custom "), "{info:?}");
    assert_eq!(info.has_uas, Some(false));
}

fn an_idle_pipe_has_nothing_to_reap(connect: Connect) {
    let mut usb = claimed(connect);
    for pipe in [Pipe::Control, Pipe::BulkOut, Pipe::BulkIn] {
        usb.cancel(pipe);
        assert!(usb.reap(pipe, Duration::ZERO).is_none());
    }
}

fn control_transfers_complete_in_order(connect: Connect) {
    let usb = &mut *claimed(connect);
    for byte in 0..8 {
        usb.submit(write_xdata(SRAM, byte), Buffer::default());
        usb.submit(read_xdata(SRAM, 1), Buffer::from(&b"replaced"[..]));
    }
    for byte in 0..8 {
        assert!(succeed(usb, Pipe::Control).is_empty());
        assert_eq!(succeed(usb, Pipe::Control)[..], [byte]);
    }
}

fn a_control_read_may_come_up_short(connect: Connect) {
    let device_descriptor = transfer(&mut *connect(), vendor(0x80, 6, 0x0100, 0, 64), &[]);
    assert_eq!((device_descriptor.len(), &device_descriptor[..2]), (18, &[18, 1][..]));
}

fn an_unanswered_control_transfer_ends_by_itself(connect: Connect) {
    let usb = &mut *claimed(connect);
    usb.submit(unanswered(SHORT), Buffer::default());
    let done = finish(usb, Pipe::Control);
    assert_eq!((done.status, done.buffer.len()), (Err(Fault::Cancelled), 0));
    assert_works(usb);
}

fn a_cancelled_control_transfer_is_not_taken_for_the_next(connect: Connect) {
    let usb = &mut *claimed(connect);
    usb.submit(unanswered(10 * SHORT), Buffer::default());
    usb.cancel(Pipe::Control);
    assert_eq!(finish(usb, Pipe::Control).status, Err(Fault::Cancelled));
    assert_eq!(transfer(usb, read_xdata(0xb450, 1), &[]), [0x78]);
}

fn bulk_data_round_trips_at_any_length(connect: Connect) {
    let usb = &mut *claimed(connect);
    for length in [4, 508, 512, 1024, 1028, 70_000] {
        let data = store(usb, length);
        start_stream(usb, Pipe::BulkIn, length);
        assert!(transfer(usb, Request::BulkIn { length }, b"replaced") == data, "{length} bytes");
    }
}

fn bulk_transfers_complete_in_order(connect: Connect) {
    let usb = &mut *claimed(connect);
    let data = noise(1, 8 * 2048);
    start_stream(usb, Pipe::BulkOut, data.len());
    data.chunks(2048).for_each(|piece| usb.submit(Request::BulkOut, piece.into()));
    data.chunks(2048).for_each(|piece| assert!(succeed(usb, Pipe::BulkOut)[..] == *piece));
    usb.clock().sleep(Duration::from_millis(1));

    start_stream(usb, Pipe::BulkIn, data.len());
    (0..8).for_each(|_| usb.submit(Request::BulkIn { length: 2048 }, Buffer::default()));
    data.chunks(2048).for_each(|piece| assert!(succeed(usb, Pipe::BulkIn)[..] == *piece));
}

fn a_short_packet_ends_a_bulk_read(connect: Connect) {
    let usb = &mut *claimed(connect);
    let data = store(usb, 1100);
    start_stream(usb, Pipe::BulkIn, data.len());
    assert!(transfer(usb, Request::BulkIn { length: 5000 }, &[]) == data);
}

fn surplus_data_is_an_overflow(connect: Connect) {
    let usb = &mut *claimed(connect);
    start_stream(usb, Pipe::BulkIn, 64);
    usb.submit(Request::BulkIn { length: 8 }, Buffer::default());
    let done = finish(usb, Pipe::BulkIn);
    assert_eq!(done.status, Err(Fault::Overflow));
    assert!(done.buffer.len() <= 8);
    usb.perform(Operation::ClearHalt(Pipe::BulkIn)).unwrap();
    assert_works(usb);
}

fn buffers_are_reused_in_place(connect: Connect) {
    let usb = &mut *claimed(connect);
    let data = noise(1, 5000);
    let mut buffer = usb.allocate(data.len());
    assert!(buffer.is_empty() && buffer.capacity() >= data.len());
    buffer.extend_from_slice(&data);
    let memory = (buffer.as_ptr(), buffer.is_zero_copy());

    start_stream(usb, Pipe::BulkOut, data.len());
    usb.submit(Request::BulkOut, buffer);
    let mut buffer = succeed(usb, Pipe::BulkOut);
    usb.clock().sleep(Duration::from_millis(1));
    buffer.fill(0);
    start_stream(usb, Pipe::BulkIn, data.len());
    usb.submit(Request::BulkIn { length: data.len() }, buffer);
    let buffer = succeed(usb, Pipe::BulkIn);
    assert!(buffer[..] == data);
    assert_eq!((buffer.as_ptr(), buffer.is_zero_copy()), memory);
}

fn cancelled_bulk_transfers_come_back(connect: Connect) {
    let usb = &mut *claimed(connect);
    (0..3).for_each(|_| usb.submit(Request::BulkIn { length: 1024 }, Buffer::default()));
    assert!(usb.reap(Pipe::BulkIn, Duration::ZERO).is_none());
    assert!(usb.reap(Pipe::BulkIn, SHORT).is_none());
    assert_eq!(transfer(usb, read_xdata(0xb450, 1), &[]), [0x78], "control goes on meanwhile");
    usb.cancel(Pipe::BulkIn);
    for _ in 0..3 {
        let done = finish(usb, Pipe::BulkIn);
        assert_eq!((done.status, done.transferred), (Err(Fault::Cancelled), 0));
    }
    assert_works(usb);
}

fn bulk_needs_the_claim(connect: Connect) {
    let usb = &mut *connect();
    usb.submit(Request::BulkIn { length: 1024 }, Buffer::default());
    assert_eq!(finish(usb, Pipe::BulkIn).status, Err(Fault::Io));
}

fn there_is_one_owner_and_any_number_of_observers(connect: Connect) {
    let (owner, observer) = (&mut *claimed(connect), &mut *connect());
    for operation in [Operation::Claim, Operation::DetachAndClaim] {
        let error = observer.perform(operation).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Busy, "{error}");
        assert!(error.advice().is_some(), "{error}");
    }
    transfer(owner, write_xdata(SRAM, 0x5a), &[]);
    assert_eq!(transfer(observer, read_xdata(SRAM, 1), &[]), [0x5a]);
    assert_works(owner);
}

fn dropping_releases_the_claim_and_the_transfers(connect: Connect) {
    let (mut first, second) = (claimed(connect), &mut *connect());
    first.submit(Request::BulkIn { length: 1024 }, Buffer::default());
    drop(first);
    second.perform(Operation::Claim).unwrap();
    assert_works(second);
}

fn standard_operations_keep_the_claim(connect: Connect) {
    let usb = &mut *claimed(connect);
    for operation in [
        Operation::Claim,
        Operation::Configure,
        Operation::SelectSetting,
        Operation::ClearHalt(Pipe::BulkOut),
        Operation::ClearHalt(Pipe::BulkIn),
        Operation::Reset,
    ] {
        usb.perform(operation).unwrap();
        assert_works(usb);
        let rival = connect().perform(Operation::Claim);
        assert_eq!(rival.unwrap_err().kind(), ErrorKind::Busy, "after {operation:?}");
    }
}
