//! The NVMe driver's manners, seen from between it and QEMU's drive.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use tempfile::NamedTempFile;
use usbpci::device::{DmaMemory, Features, Identity, RegionAccess};
use usbpci::nvme::{AdminCommand, Disk, Drive};
use usbpci::pci::Bar;
use usbpci::{
    Caching, Clock, DmaBuffer, DmaRequest, DmaUse, Error, ErrorKind, Layer, PciDevice, Region,
    Result,
};

use crate::support::{Dock, noise};

const CONFIGURATION: u64 = 0x14;
const STATUS: u64 = 0x1c;
const SUBMISSION_DOORBELLS: [u64; 2] = [0x1000, 0x1008];
const COMPLETION_DOORBELLS: [u64; 2] = [0x1004, 0x100c];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Command { opcode: u8, id: u16, dword10: u8 },
    Configured(u32),
    Status(u32),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Clearing {
    #[default]
    AtOnce,
    Late,
    Never,
}

#[derive(Default)]
struct State {
    events: Vec<Event>,
    clearing: Clearing,
    /// Writes to the completion page that have not landed.
    on_the_way: Vec<(usize, Vec<u8>)>,
    /// A doorbell that the drive notices only at the driver's second look at the completions.
    unnoticed: Option<(Region, u64, Vec<u8>)>,
    looks: usize,
    /// Which submission doorbells, counted from 0, meet a USB error.
    spoilt: Vec<usize>,
    doorbells: usize,
}

struct Spy<T> {
    inner: T,
    state: Arc<Mutex<State>>,
}

impl<T> Spy<T> {
    fn on<U>(&self, inner: U) -> Spy<U> {
        Spy { inner, state: self.state.clone() }
    }
}

impl PciDevice for Spy<Box<dyn PciDevice>> {
    fn identity(&self) -> &Identity {
        self.inner.identity()
    }

    fn features(&self) -> Features {
        self.inner.features()
    }

    fn clock(&self) -> Clock {
        self.inner.clock()
    }

    fn read_config(&self, offset: u16, data: &mut [u8]) -> Result<()> {
        self.inner.read_config(offset, data)
    }

    fn write_config(&self, offset: u16, data: &[u8]) -> Result<()> {
        self.inner.write_config(offset, data)
    }

    fn bars(&self) -> Result<Vec<Bar>> {
        self.inner.bars()
    }

    fn map_bar(&self, index: u8, caching: Caching) -> Result<Region> {
        let region = self.inner.map_bar(index, caching)?;
        Ok(Region::new(index, region.len(), Arc::new(self.on(region))))
    }

    fn alloc_dma(&self, request: DmaRequest) -> Result<DmaBuffer> {
        let buffer = self.inner.alloc_dma(request)?;
        Ok(match request.usage {
            DmaUse::ToCard | DmaUse::Completion => {
                let segments = buffer.segments().to_vec();
                DmaBuffer::new(segments, Box::new(self.on((buffer, request.usage))))
            }
            _ => buffer,
        })
    }

    fn flush(&self) -> Result<()> {
        self.inner.flush()
    }
}

impl RegionAccess for Spy<Region> {
    fn read(&self, offset: u64, data: &mut [u8]) -> Result<()> {
        self.inner.read(offset, data)?;
        if offset == STATUS {
            self.state.lock().unwrap().events.push(Event::Status(data[0].into()));
        }
        Ok(())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<()> {
        let mut state = self.state.lock().unwrap();
        if offset == CONFIGURATION {
            state.events.push(Event::Configured(u32::from_le_bytes(data.try_into().unwrap())));
        }
        if COMPLETION_DOORBELLS.contains(&offset) && state.unnoticed.is_some() {
            return Err(broken_rule("an old completion was taken for a new one"));
        }
        if !SUBMISSION_DOORBELLS.contains(&offset) {
            return self.inner.write(offset, data);
        }
        if !state.on_the_way.is_empty() {
            return Err(broken_rule("the doorbell overtook the clearing"));
        }
        state.doorbells += 1;
        if state.spoilt.contains(&(state.doorbells - 1)) {
            return Err(Error::new(Layer::Usb, ErrorKind::Indeterminate, "no acknowledgement"));
        }
        (state.unnoticed, state.looks) = (Some((self.inner.clone(), offset, data.to_vec())), 0);
        Ok(())
    }

    fn flush(&self) -> Result<()> {
        self.inner.flush()
    }
}

impl DmaMemory for Spy<(DmaBuffer, DmaUse)> {
    fn write(&self, offset: usize, data: &[u8]) -> Result<()> {
        let ((buffer, usage), mut state) = (&self.inner, self.state.lock().unwrap());
        match (usage, state.clearing) {
            (DmaUse::Completion, Clearing::Never) => return Ok(()),
            (DmaUse::Completion, Clearing::Late) => {
                let mut old = vec![0; data.len()];
                buffer.read(offset, &mut old)?;
                state.on_the_way.extend((old != data).then(|| (offset, data.to_vec())));
                return Ok(());
            }
            (DmaUse::ToCard, _) if data.len() == 64 => {
                let id = u16::from_le_bytes([data[2], data[3]]);
                state.events.push(Event::Command { opcode: data[0], id, dword10: data[40] });
            }
            _ => {}
        }
        buffer.write(offset, data)
    }

    fn read(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        let (buffer, mut state) = (&self.inner.0, self.state.lock().unwrap());
        buffer.read(offset, data)?;
        if let Some((offset, data)) = state.on_the_way.pop() {
            buffer.write(offset, &data)?;
        }
        state.looks += 1;
        let is_due = state.looks > 1;
        let doorbell = state.unnoticed.take_if(|_| is_due);
        doorbell.map_or(Ok(()), |(registers, offset, data)| registers.write(offset, &data))
    }
}

fn broken_rule(rule: &str) -> Error {
    Error::new(Layer::Sim, ErrorKind::Protocol, rule)
}

/// Opens the disk, writes and reads a block, and closes it.
fn watch(state: State) -> State {
    let image = NamedTempFile::new().unwrap();
    image.as_file().set_len(1 << 20).unwrap();
    let dock = Dock::new(&format!("qemu-nvme,disk={}", image.path().display()));
    let spy = Spy { inner: dock.device(), state: Arc::new(Mutex::new(state)) };
    let mut disk = Disk::open(&spy).unwrap();
    let (data, mut back) = (noise(1, 512), vec![0; 512]);
    disk.write(3, &data).unwrap();
    disk.read(3, &mut back).unwrap();
    assert_eq!(back, data);
    drop(disk);
    std::mem::take(&mut spy.state.lock().unwrap())
}

fn commands(state: &State) -> Vec<(u8, u16, u8)> {
    let fields = |event: &Event| match *event {
        Event::Command { opcode, id, dword10 } => Some((opcode, id, dword10)),
        _ => None,
    };
    state.events.iter().filter_map(fields).collect()
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn queues_are_asked_for_first_and_the_drive_is_shut_down_last() {
    let state = watch(State::default());
    let after_identify = commands(&state).into_iter().filter(|&(opcode, ..)| opcode != 0x06);
    let admin: Vec<_> = after_identify.map(|(opcode, _, dword10)| (opcode, dword10)).collect();
    // Set Features with Number of Queues, then the completion and the submission queue 1.
    assert_eq!(admin[..3], [(0x09, 0x07), (0x05, 1), (0x01, 1)]);
    let (normal_shutdown, complete) = (Event::Configured(0x46_4001), Event::Status(0b1001));
    let ending = [normal_shutdown, complete, Event::Configured(0), Event::Status(0)];
    assert!(state.events.ends_with(&ending), "{:x?}", state.events);
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn old_completions_do_no_harm_however_clearing_them_goes() {
    for clearing in [Clearing::Late, Clearing::Never] {
        watch(State { clearing, ..State::default() });
    }
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn no_command_id_comes_twice_across_retries() {
    // One error while the disk opens, and one in the write.
    let state = watch(State { spoilt: vec![1, 8], ..State::default() });
    let ids: Vec<_> = commands(&state).into_iter().map(|(_, id, _)| id).collect();
    assert_eq!(ids.len(), 14, "both errors must have caused a retry");
    assert_eq!(BTreeSet::from_iter(&ids).len(), ids.len(), "{ids:?}");
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn admin_commands_move_data_both_ways_and_go_on_after_a_refusal() {
    let image = NamedTempFile::new().unwrap();
    image.as_file().set_len(1 << 20).unwrap();
    let command = |opcode, dword10| {
        let mut command = AdminCommand::new(opcode);
        command.dwords[0] = dword10;
        command
    };
    for firmware in ["field", "usbpci"] {
        let dock = Dock::new(&format!("qemu-nvme,fw={firmware},disk={}", image.path().display()));
        let device = dock.device();
        Disk::open(&*device).unwrap().write(0, &vec![1; 1 << 20]).unwrap();
        let mut drive = Drive::open(&*device).unwrap();
        for (command, len, words) in [
            (command(0xfc, 0), 0, "0xfc failed: invalid opcode (status type 0, code 0x01)"),
            (command(0x06, 0xfe), 4096, "invalid field in the command"),
            (command(0x06, 1), 0, "returns 4096 bytes"),
            (command(0x02, 0x7ff << 16 | 2), 512, "returns 8192 bytes"),
            (command(0x06, 1), 1 << 20, "at most 128 KiB"),
        ] {
            let error = drive.admin(&command, &mut vec![0; len]).unwrap_err();
            assert!(error.to_string().contains(words), "{error}");
        }

        // Set Features and Get Features for the timestamp, which counts milliseconds.
        let mut time = (1u64 << 40).to_le_bytes();
        drive.admin(&command(0x09, 0x0e), &mut time).unwrap();
        let mut later = [0; 8];
        drive.admin(&command(0x0a, 0x0e), &mut later).unwrap();
        assert_eq!(later[3..6], time[3..6]);

        let mut pages = vec![0; 3 * 4096];
        drive.admin(&command(0x06, 1), &mut pages).unwrap();
        assert!(pages[24..].starts_with(drive.info().model.as_bytes()));
        assert_eq!(drive.health().unwrap().bytes_written, 3 * 512_000);
    }
}
