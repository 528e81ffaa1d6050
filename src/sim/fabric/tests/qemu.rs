//! QEMU's own devices in the slot.

use std::process::{Child, Command};
use std::time::Duration;

use super::*;
use crate::Clock;

const ADMIN_SUBMISSION: u64 = 0x80_0000;
const ADMIN_COMPLETION: u64 = 0x80_2000;
const IO_SUBMISSION: u64 = 0x82_0000;
const IO_COMPLETION: u64 = 0x82_2000;

impl Host {
    fn store(&mut self, address: u64, data: &[u8]) {
        self.chip.memory[address as usize..][..data.len()].copy_from_slice(data);
        self.fabric.host_wrote(address, data);
    }

    #[track_caller]
    fn wait_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) {
        let outcome = Clock::default().poll(Duration::from_secs(30), || {
            self.fabric.advance(self.now, &mut self.chip);
            Ok(done(self).then_some(()))
        });
        assert!(outcome.unwrap().is_some(), "{:?}", self.violations.first());
    }

    fn edu_copy(&mut self, from: u64, to: u64, command: u32) {
        for (register, value) in
            [(0x80, from as u32), (0x88, to as u32), (0x90, 8), (0x98, command)]
        {
            self.write(LOW + register, value);
        }
        self.wait_until(|host| host.read(LOW + 0x98) & 1 == 0);
        self.fabric.advance(self.now, &mut self.chip);
    }

    /// Runs the `n`th command of a queue; `dwords` are the command's 10 to 12.
    fn nvme(&mut self, queue: u64, n: u64, opcode: u32, data: u64, dwords: [u32; 3]) {
        let (submission, completion) =
            [(ADMIN_SUBMISSION, ADMIN_COMPLETION), (IO_SUBMISSION, IO_COMPLETION)][queue as usize];
        let mut command = [0; 16];
        (command[0], command[1], command[6]) = (opcode, queue as u32, data as u32);
        command[10..13].copy_from_slice(&dwords);
        self.store(submission + 64 * n, &command.map(u32::to_le_bytes).concat());
        self.write(LOW + 0x1000 + 8 * queue, n as u32 + 1);
        let status = (completion + 16 * n + 14) as usize;
        self.wait_until(|host| host.chip.memory[status] & 1 != 0);
        assert_eq!(self.chip.memory[status..][..2], [1, 0]);
    }
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn edu_copies_through_the_sram_also_after_resets() {
    let mut host = Host::new("qemu-edu");
    host.open_bridges(2);
    for round in 1..4 {
        assert_eq!((host.get(SLOT), host.get(SLOT + 4) & 7), (0x11e8_1234, 0));
        host.set(SLOT + 0x10, !0);
        assert_eq!(host.get(SLOT + 0x10), 0xfff0_0000);
        host.set(SLOT + 0x10, LOW as u32);
        host.set(SLOT + 4, 6);
        host.store(SRAM, &[round; 8]);
        host.edu_copy(SRAM, 0x4_0000, 1);
        host.edu_copy(0x4_0000, SRAM + 0x7_fff8, 3);
        assert_eq!(host.chip.memory[0x27_fff8..0x28_0000], [round; 8]);
        if round == 1 {
            host.reset_bus(at(1, 0, 0));
        } else {
            host.fabric.set_link(false);
            host.fabric.set_link(true);
        }
    }
    host.fabric.find_stray_dma();
    host.broke(&[]);
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn nvme_reads_and_writes_a_disk_with_an_awkward_name() {
    let folder = tempfile::tempdir().unwrap();
    let disk = folder.path().join("nbd:a disk,1.img");
    let mut image: Vec<u8> = (0..1 << 16).map(|n: u32| (n % 251) as u8).collect();
    std::fs::write(&disk, &image).unwrap();
    let mut host = Host::open("qemu-nvme", &[("disk", disk.to_str().unwrap())]).unwrap();
    host.open_bridges(2);
    let control = SLOT + host.capability(SLOT, 0x10) + 8;
    let can_reset = host.get(control - 4) & 1 << 28 != 0;
    assert!(can_reset);
    host.set(SLOT + 4, 6);
    host.set(control, 1 << 15);
    host.now += 120 * MS;
    assert_eq!(host.get(SLOT + 4) & 7, 0);

    host.place(SLOT + 0x10, LOW);
    host.set(SLOT + 4, 6);
    for (register, value) in [
        (0x24, 0x7_0007),
        (0x28, ADMIN_SUBMISSION as u32),
        (0x30, ADMIN_COMPLETION as u32),
        (0x14, 0x46_0001),
    ] {
        host.write(LOW + register, value);
    }
    host.wait_until(|host| host.read(LOW + 0x1c) == 1);
    host.nvme(0, 0, 0x05, IO_COMPLETION, [0x7_0001, 1, 0]);
    host.nvme(0, 1, 0x01, IO_SUBMISSION, [0x7_0001, 0x1_0001, 0]);
    host.nvme(1, 0, 0x02, SRAM, [8, 0, 7]);
    assert_eq!(host.chip.memory[SRAM as usize..][..4096], image[4096..8192]);
    assert_eq!(host.chip.writes.last(), Some(&(host.now, IO_COMPLETION)));

    image[..512].fill(0x77);
    host.store(SRAM, &image[..512]);
    host.nvme(1, 1, 0x01, SRAM, [0, 0, 0]);
    host.fabric.find_stray_dma();
    host.broke(&[]);
    drop(host);
    assert!(std::fs::read(&disk).unwrap() == image);
}

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn a_users_qemu_with_a_switch_takes_any_numbers_and_addresses() {
    let folder = tempfile::tempdir().unwrap();
    let arguments = "-S -machine q35,memory-backend=ram -m 128M -nodefaults -display none \
        -qtest unix:socket,server=on -qtest-log none \
        -object memory-backend-file,id=ram,size=128M,mem-path=ram,share=on \
        -device pcie-root-port,id=rp,bus=pcie.0,addr=1.0,chassis=1 -device x3130-upstream,id=up,bus=rp \
        -device xio3130-downstream,id=d0,bus=up,addr=1.0,chassis=2,slot=0 -device edu,bus=d0 \
        -device xio3130-downstream,id=d1,bus=up,addr=4.0,chassis=2,slot=1 \
        -object memory-backend-ram,id=vram,size=256M -device ivshmem-plain,bus=d1,memdev=vram";
    let mut qemu = Command::new("qemu-system-x86_64");
    qemu.args(arguments.split_whitespace())
        .current_dir(&folder)
        .stderr(std::process::Stdio::null());
    let _qemu = Running(qemu.spawn().unwrap());
    let [socket, ram] = ["socket", "ram"].map(|name| folder.path().join(name));
    Clock::default().poll(Duration::from_secs(30), || Ok(socket.exists().then_some(()))).unwrap();
    let keys = [("socket", socket.to_str().unwrap()), ("ram", ram.to_str().unwrap())];
    let mut host = Host::open("qtest", &keys).unwrap();

    host.open_bridge(0, 1, 99);
    host.open_bridge(at(1, 0, 0), 2, 99);
    // The second round finds the peer's own bus numbers and BARs wiped by the reset.
    for _ in 0..2 {
        host.open_bridge(SLOT, 50, 99);
        host.open_bridge(at(50, 4, 0), 77, 77);
        assert_eq!(host.probe(at(50, 0, 0)), Answer::Lost);
        let memory = at(77, 0, 0);
        assert_eq!(host.get(memory), 0x1110_1af4);
        // QEMU's ECAM lies here.
        host.place(memory + 0x18, 0xb000_0000);
        host.set(memory + 4, 2);
        host.write(0xb000_0100, 0x1122_3344);
        host.send(0x40, 0b1110, 0xb000_0100, 0xaabb_ccdd);
        assert_eq!(host.read(0xb000_0100), 0xaabb_cc44);
        assert_eq!(data(host.send(0x00, 0b0110, 0xb000_0100, 0)), 0xa5bb_cca5);
        host.reset_bus(SLOT);
    }
    host.broke(&[]);
}
