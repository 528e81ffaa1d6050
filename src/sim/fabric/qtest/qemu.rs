//! Running QEMU with no guest, as a holder of one device.

use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::contact::Contact;
use super::ram::WATCHED;
use super::socket;
use super::wire::Wire;
use crate::text::printable;
use crate::{Clock, Error, ErrorKind, Layer, Result};

const PROGRAM: &str = "qemu-system-x86_64";
const TIME_TO_FLUSH: Duration = Duration::from_secs(20);

/// A QEMU process, which ends when this is dropped or our own process dies.
struct Qemu {
    process: Child,
    /// A shell that ends QEMU when its input closes, which happens even if we are killed.
    watchdog: Option<Child>,
}

pub(super) fn start_edu(timeout: Duration) -> Result<Contact> {
    start(PROGRAM, &["-device", "edu,bus=dock,dma_mask=0xffffffffffffffff"], timeout)
}

pub(super) fn start_nvme(disk: &str, timeout: Duration) -> Result<Contact> {
    let shown = printable(disk);
    let metadata = fs::metadata(disk).map_err(|cause| {
        Error::io(Layer::Sim, format!("opening disk image {shown}"), cause)
            .advise("name an existing image, or make one with truncate -s 16M FILE")
    })?;
    if !metadata.is_file() || metadata.len() < 512 {
        let message = format!("disk image {shown} is not a plain file of at least 512 bytes");
        return Err(Error::invalid(Layer::Sim, message));
    }
    let read_only = if File::options().write(true).open(disk).is_ok() { "off" } else { "on" };
    let drive = format!(
        "driver=raw,node-name=disk,read-only={read_only},file.driver=file,file.filename={}",
        escape(disk)
    );
    let device = "nvme,bus=dock,drive=disk,serial=usbpci-sim";
    start(PROGRAM, &["-blockdev", &drive, "-device", device], timeout)
}

/// A virtio-net card, whose frames go to and from whatever listens at the socket `wire`.
pub(super) fn start_net(wire: &str, msi_x: Option<&str>, timeout: Duration) -> Result<Contact> {
    let vectors = match msi_x.map(|value| value.trim().to_ascii_lowercase()).as_deref() {
        None | Some("on") => 4,
        Some("off") => 0,
        Some(other) => {
            return Err(Error::invalid(Layer::Sim, format!("msi-x={other:?} is unknown"))
                .advise("choose on or off"));
        }
    };
    // QEMU would start all the same, and drop every frame.
    if !fs::metadata(wire).is_ok_and(|metadata| metadata.file_type().is_socket()) {
        let message = format!("there is no Unix socket at {}", printable(wire));
        return Err(Error::new(Layer::Sim, ErrorKind::NotFound, message)
            .advise("start the program that takes the card's frames first"));
    }
    let netdev = format!("stream,id=wire,server=off,addr.type=unix,addr.path={}", escape(wire));
    let device =
        format!("virtio-net-pci,bus=dock,netdev=wire,disable-legacy=on,romfile=,vectors={vectors}");
    start(PROGRAM, &["-netdev", &netdev, "-device", &device], timeout)
}

/// QEMU reads a doubled comma in an option as a plain one.
fn escape(value: &str) -> String {
    value.replace(',', ",,")
}

fn start(program: &str, device: &[&str], timeout: Duration) -> Result<Contact> {
    let failed = |cause| Error::io(Layer::Sim, "preparing to run QEMU", cause);
    // Removed as soon as QEMU has opened its files, so that nothing is left if we are killed.
    let folder = tempfile::Builder::new().prefix("usbpci-qemu").tempdir().map_err(failed)?;
    let (bios, ram_path) = (folder.path().join("bios"), folder.path().join("ram"));
    fs::write(&bios, halting_bios()).map_err(failed)?;
    let ram = File::create_new(&ram_path).map_err(failed)?;
    ram.set_len(WATCHED as u64).map_err(failed)?;
    let mut complaints = tempfile::tempfile().map_err(failed)?;
    let (ours, theirs) = UnixStream::pair().map_err(failed)?;
    let mut wire = socket::wire(ours, timeout).map_err(failed)?;

    let memory = format!(
        "memory-backend-file,id=ram,size={WATCHED},share=on,mem-path={}",
        escape(&ram_path.to_string_lossy())
    );
    let process = Command::new(program)
        .args(["-machine", "q35,memory-backend=ram", "-m", &format!("{WATCHED}B")])
        .args(["-object", &memory, "-nodefaults", "-no-user-config", "-display", "none"])
        .args(["-accel", "tcg", "-qtest", "stdio", "-qtest-log", "none", "-bios"])
        .arg(bios)
        .args(["-device", "pcie-root-port,id=dock,bus=pcie.0,addr=1.0,chassis=1"])
        .args(device)
        .stdin(OwnedFd::from(theirs.try_clone().map_err(failed)?))
        .stdout(OwnedFd::from(theirs))
        .stderr(complaints.try_clone().map_err(failed)?)
        // Out of reach of Ctrl-C, so that an interrupted command can still stop the card.
        .process_group(0)
        .spawn()
        .map_err(|cause| {
            Error::io(Layer::Sim, format!("running {program}"), cause)
                .advise("install QEMU (the package qemu-system-x86 on Debian and Ubuntu)")
        })?;
    let mut qemu = Qemu { process, watchdog: None };
    qemu.watchdog = Some(watchdog(qemu.process.id()).map_err(failed)?);
    await_start(&mut wire, &mut complaints)?;
    Ok(Contact { wire, ram: Box::new(|| Ok(ram)), process: Some(Box::new(qemu)) })
}

fn await_start(wire: &mut Wire, complaints: &mut File) -> Result<()> {
    let Err(error) = wire.read(0) else { return Ok(()) };
    let mut text = String::new();
    let _ = complaints.rewind().and_then(|()| complaints.take(2048).read_to_string(&mut text));
    if text.is_empty() {
        return Err(error.context("starting QEMU"));
    }
    let text = printable(&text.trim().replace('\n', " "));
    Err(Error::new(Layer::Sim, ErrorKind::Io, format!("QEMU did not start: {text}")))
}

/// Halts at once: a real BIOS would set the bus up, and a paused machine's timers do not run.
fn halting_bios() -> Vec<u8> {
    const HALT: u8 = 0xf4;
    const JUMP_BACK_TO_HALT: [u8; 2] = [0xeb, 0xfd];
    let mut bios = vec![HALT; 0x1_0000];
    bios[0xfff1..0xfff3].copy_from_slice(&JUMP_BACK_TO_HALT);
    bios
}

fn watchdog(qemu: u32) -> io::Result<Child> {
    Command::new("/bin/sh")
        .args(["-c", "read -r _; kill \"$1\"", "usbpci-watchdog", &qemu.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}

impl Drop for Qemu {
    fn drop(&mut self) {
        // On this signal QEMU flushes its disk and exits.
        let _ = kill_process(Pid::from_child(&self.process), Signal::TERM);
        // The watchdog goes first, while QEMU's process ID cannot yet be anyone else's.
        if let Some(watchdog) = &mut self.watchdog {
            let _ = watchdog.kill().and_then(|()| watchdog.wait());
        }
        let exit =
            Clock::default().poll(TIME_TO_FLUSH, || Ok(self.process.try_wait().ok().flatten()));
        if !matches!(exit, Ok(Some(_))) {
            let _ = self.process.kill().and_then(|()| self.process.wait());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    #[test]
    fn a_missing_qemu_names_its_package() {
        let error = start("/nonexistent/qemu", &[], TIMEOUT).err().unwrap();
        assert!(error.to_string().contains("qemu-system-x86 "), "{error}");
    }

    #[test]
    fn the_watchdog_ends_its_charge_when_our_end_of_the_pipe_closes() {
        let mut charge = Command::new("sleep").arg("60").spawn().unwrap();
        // Waiting closes the child's input, as our death would.
        watchdog(charge.id()).unwrap().wait().unwrap();
        assert!(!charge.wait().unwrap().success());
    }

    #[test]
    #[ignore = "needs qemu-system-x86"]
    fn qemus_own_complaint_is_passed_on() {
        let error = start(PROGRAM, &["-device", "no-such-card"], TIMEOUT).err().unwrap();
        assert!(error.to_string().contains("no-such-card"), "{error}");
    }
}
