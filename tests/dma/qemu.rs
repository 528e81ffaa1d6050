//! Streams through device models that we did not write.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::time::Duration;

use usbpci::device::Direction;
use usbpci::dma::{Command, Copier, CopyEngine, CopyOptions, EngineLimits, Transfer};
use usbpci::nvme::Disk;
use usbpci::{Caching, Clock, DmaBuffer, DmaRequest, DmaUse, ErrorKind, Region, Result};

use crate::support::{Dock, Tool, noise};

const EDU_MEMORY: u64 = 0x4_0000;

struct Edu {
    registers: Region,
    completion: DmaBuffer,
    clock: Clock,
    copy: Option<Transfer>,
}

impl Edu {
    fn begin(&self, direction: Direction, bus: u64, card: u64, len: usize) -> Result<()> {
        let (from, to, command) = match direction {
            Direction::ToCard => (bus, EDU_MEMORY + card, 1),
            Direction::FromCard => (EDU_MEMORY + card, bus, 3),
        };
        let values = [(0x80, from), (0x88, to), (0x90, len as u64), (0x98, command)];
        values.into_iter().try_for_each(|(at, value)| self.registers.write_u32(at, value as u32))
    }

    fn end(&self) -> Result<()> {
        let done = || Ok((self.registers.read_u32(0x98)? & 1 == 0).then_some(()));
        self.clock.poll(Duration::from_secs(20), done).map(Option::unwrap)
    }
}

impl CopyEngine for Edu {
    fn limits(&self) -> EngineLimits {
        let mut limits = EngineLimits::default();
        // Its memory is one page, so small copies are the way to go round the ring.
        (limits.largest_copy, limits.card_end) = (1400, 4095);
        limits
    }

    fn queue(&mut self, commands: &[Command]) -> Result<()> {
        let &[Command::Copy(copy)] = commands else { panic!("{commands:?}") };
        self.copy = Some(copy);
        Ok(())
    }

    fn start(&mut self) -> Result<()> {
        let copy = self.copy.unwrap();
        self.begin(copy.direction, copy.bus, copy.card, copy.len)
    }

    fn wait(&mut self) -> Result<()> {
        self.end()?;
        if self.copy.unwrap().direction == Direction::FromCard {
            self.begin(Direction::FromCard, self.completion.bus_address() + 12, 0, 4)?;
        }
        self.end()
    }
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn data_round_trips_through_edu() {
    let dock = Dock::new("qemu-edu,hazards=on");
    let device = dock.device();
    let alloc = |len, usage| device.alloc_dma(DmaRequest::new(len, usage)).unwrap();
    let (registers, clock) = (device.map_bar(0, Caching::Uncached).unwrap(), device.clock());
    let edu = Edu { registers, completion: alloc(16, DmaUse::Completion), clock, copy: None };
    let mut options = CopyOptions::default();
    options.staging = Some(alloc(32 << 10, DmaUse::Bidirectional));
    let mut copier = Copier::new(&*device, edu, options).unwrap();
    let (data, mut back) = (noise(1, 4001), vec![0; 4001]);
    copier.write(3, &data).unwrap();
    copier.read(3, &mut back).unwrap();
    assert!(back == data);
    assert_eq!(copier.counters().copies, 6);
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn data_round_trips_through_nvme() {
    let image = tempfile::NamedTempFile::new().unwrap();
    image.as_file().set_len(4 << 20).unwrap();
    let dock = Dock::new(&format!("qemu-nvme,disk={},hazards=on", image.path().display()));
    let mut disk = Disk::open(&*dock.device()).unwrap();
    let data = noise(2, (3 << 20) + 512);
    let mut writer = disk.writer(1).unwrap();
    writer.write_all(&data[..100]).unwrap();
    assert_eq!(writer.flush().unwrap_err().kind(), io::ErrorKind::InvalidInput);
    data[100..].chunks(100_000).for_each(|piece| writer.write_all(piece).unwrap());
    writer.flush().unwrap();
    drop(writer);
    disk.flush().unwrap();
    assert!(std::fs::read(&image).unwrap()[512..][..data.len()] == data);
    let mut back = Vec::new();
    disk.reader(1, data.len() as u64).unwrap().read_to_end(&mut back).unwrap();
    assert!(back == data);
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn a_drive_goes_on_wherever_a_write_was_interrupted() {
    thread_local!(static PATIENCE: Cell<u32> = const { Cell::new(0) });
    let should_stop = || PATIENCE.replace(PATIENCE.get().saturating_sub(1)) == 0;
    let image = tempfile::NamedTempFile::new().unwrap();
    image.as_file().set_len(2 << 20).unwrap();
    let dock = Dock::new(&format!("qemu-nvme,disk={}", image.path().display()));
    let mut disk = Disk::open(&*dock.device()).unwrap();
    let (ones, mut back) = (vec![1; 1 << 20], vec![0; 256 << 10]);
    for patience in 0..12 {
        PATIENCE.set(patience);
        if let Err(error) = usbpci::interruptible(should_stop, || disk.write(0, &ones)) {
            assert_eq!(error.kind(), ErrorKind::Interrupted, "{error}");
        }
        let data = noise(patience.into(), back.len());
        disk.write(2048, &data).unwrap();
        disk.read(2048, &mut back).unwrap();
        assert!(back == data);
    }
    disk.flush().unwrap();
    assert!(std::fs::read(&image).unwrap()[..ones.len()].iter().all(|&byte| byte <= 1));
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn bench_writes_to_a_drive_only_when_told_where_and_changes_nothing() {
    let (tool, image) = (Tool::new(), noise(3, 1 << 20));
    tool.write("disk", &image);
    for (option, uploads) in [("", false), ("--scratch-lba 9", true)] {
        let report = tool.json(&format!("-d sim:qemu-nvme,disk=disk bench --size 600KiB {option}"));
        assert!(crate::bench::rate(&report, "dma-download").is_some());
        assert_eq!(crate::bench::rate(&report, "dma-upload").is_some(), uploads);
        assert!(tool.read("disk") == image);
    }
}
