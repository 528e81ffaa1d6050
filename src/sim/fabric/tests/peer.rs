//! The `qtest` card, played by a thread that answers only what the manual asks of a peer.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::{Clock, ErrorKind};

const ROOT_PORT: u64 = 0xb000_8000;
const CARD: u64 = 0xb010_0000;
/// A write of an address here makes the card write to that address by DMA.
const DOORBELL: u64 = 0x10;
const HANG_UP: u64 = 0x20;

/// One endpoint, whose BAR 0 resizes from 1 MiB to 16 GiB and reads back its own offsets.
fn play_card(stream: UnixStream, ram: &File) {
    let (mut bar, mut size_code) = (0u64, 0);
    for line in BufReader::new(&stream).lines().map_while(|line| line.ok()) {
        let words: Vec<_> = line.split(' ').collect();
        let number = |n: usize| u64::from_str_radix(&words[n][2..], 16).unwrap();
        let (address, size) = (number(1), 1u64 << (20 + size_code));
        let base = bar & !(size - 1);
        let in_bar = address.checked_sub(base).filter(|&offset| base != 0 && offset < size);
        let reply = if words[0].starts_with("read") {
            let value = match address.wrapping_sub(CARD) {
                0x000 => 0x5678_1234,
                0x010 => base & 0xffff_ffff | 0xc,
                0x014 => base >> 32,
                0x100 => 0x0001_0015,
                0x104 => 0x7_fff0,
                0x108 => size_code << 8 | 0x20,
                offset if offset < 0x1000 => 0,
                _ if address == ROOT_PORT + 0x0c => 0x1_0000,
                _ => in_bar.map_or(0xffff_ffff, |offset| offset >> 4),
            };
            format!("IRQ raise 1\nOK {value:#018x}\r\n")
        } else {
            match (address.wrapping_sub(CARD), in_bar) {
                (0x010, _) => bar = bar >> 32 << 32 | number(2),
                (0x014, _) => bar = bar & 0xffff_ffff | number(2) << 32,
                (0x108, _) => size_code = number(2) >> 8,
                (_, Some(DOORBELL)) => ram.write_all_at(b"card", number(2)).unwrap(),
                (_, Some(HANG_UP)) => return,
                _ => {}
            }
            "OK\n".to_owned()
        };
        if (&stream).write_all(reply.as_bytes()).is_err() {
            return;
        }
    }
}

struct Place(TempDir);

impl Place {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    fn ram(&self) -> File {
        let file = File::create_new(self.path("ram")).unwrap();
        file.set_len(16 << 20).unwrap();
        file
    }

    fn listen(&self, serve: impl FnOnce(UnixStream) + Send + 'static) {
        let listener = UnixListener::bind(self.path("socket")).unwrap();
        thread::spawn(move || serve(listener.accept().unwrap().0));
    }

    fn open(&self, timeout: &str) -> Result<Host> {
        let (socket, ram) = (self.path("socket"), self.path("ram"));
        Host::open("QTest", &[("socket", &socket), ("ram", &ram), ("peer-timeout", timeout)])
    }

    fn running_card(&self) -> Host {
        let ram = self.ram();
        self.listen(move |stream| play_card(stream, &ram));
        let mut host = self.open("30").unwrap();
        host.open_bridges(2);
        host.set(SLOT + 0x108, 14 << 8);
        host.place(SLOT + 0x10, 4 * HIGH);
        host.set(SLOT + 4, 6);
        host
    }
}

#[test]
fn a_listening_peer_is_resized_and_translated() {
    let mut host = Place::new().running_card();
    assert!(host.fabric.is_live() && host.fabric.has_card());
    assert_eq!(host.read(4 * HIGH + (15 << 30)), 15 << 26);
    host.broke(&[]);
    assert_eq!(host.try_read(4 * HIGH + (16 << 30)), UNSUPPORTED);
    host.broke(&["unclaimed-address"]);
    assert!(host.fabric.peek(4 * HIGH, &mut [0]).is_err());
}

#[test]
fn a_peer_may_connect_later_even_past_a_stale_socket() {
    let place = Place::new();
    let (socket, ram) = (place.path("socket"), place.ram());
    drop(UnixListener::bind(&socket).unwrap());
    // A child that another test is spawning can keep the old listener alive for a moment.
    let patience = Duration::from_secs(30);
    Clock::default().poll(patience, || Ok(UnixStream::connect(&socket).err())).unwrap();
    thread::spawn(move || {
        let stream = Clock::default().poll(patience, || Ok(UnixStream::connect(&socket).ok()));
        play_card(stream.unwrap().unwrap(), &ram);
    });
    let mut host = place.open("30").unwrap();
    host.open_bridges(2);
    assert_eq!(host.get(SLOT), 0x5678_1234);
}

#[test]
fn a_peers_dma_is_delivered_or_recorded() {
    let mut host = Place::new().running_card();
    let ring = |host: &mut Host, address: u64| {
        host.write(4 * HIGH + DOORBELL, address as u32);
        host.read(4 * HIGH);
        host.fabric.advance(0, &mut host.chip);
    };
    for address in [SRAM + 8, 0x82_2000, 0x82_2000] {
        ring(&mut host, address);
    }
    assert_eq!(host.chip.writes, [(0, SRAM + 8), (0, 0x82_2000), (0, 0x82_2000)]);
    host.broke(&[]);
    ring(&mut host, 0x90_0000);
    host.fabric.find_stray_dma();
    host.broke(&["stray-dma"]);
    host.set(4, 2);
    ring(&mut host, SRAM);
    host.broke(&["dma-not-routed"]);
    assert_eq!(host.chip.writes.len(), 3);
}

#[test]
fn a_lockstep_peers_dma_arrives_at_a_modelled_time() {
    let place = Place::new();
    let (socket, ram_path, ram) = (place.path("socket"), place.path("ram"), place.ram());
    place.listen(move |stream| play_card(stream, &ram));
    let keys = [("socket", &*socket), ("ram", &*ram_path), ("lockstep", "on")];
    let mut host = Host::open("qtest", &keys).unwrap();
    host.open_bridges(2);
    host.place(SLOT + 0x10, 4 * HIGH);
    host.set(SLOT + 4, 6);
    host.write(4 * HIGH + DOORBELL, SRAM as u32);
    let due = host.fabric.next_event().unwrap();
    host.fabric.advance(due - 1, &mut host.chip);
    assert_eq!(host.chip.writes, []);
    host.fabric.advance(due, &mut host.chip);
    assert_eq!(host.chip.writes, [(due, SRAM)]);
    assert_eq!(host.fabric.next_event(), None);
}

#[test]
fn a_peer_that_goes_away_is_recorded_once() {
    let mut host = Place::new().running_card();
    host.write(4 * HIGH + HANG_UP, 0);
    assert_eq!(
        [host.try_read(4 * HIGH), host.probe(SLOT), host.probe(SLOT + 0x10)],
        [Answer::Lost; 3]
    );
    host.broke(&["peer-failed"]);
}

#[test]
fn bad_peers_fail_quickly_and_clearly() {
    for (replies, timeout, kind) in [
        (String::new(), "0.05", ErrorKind::Timeout),
        ("FAIL Unknown command 'outl'\n".into(), "30", ErrorKind::Protocol),
        ("OK\n".repeat(5), "30", ErrorKind::Protocol),
        ("OK 0xffffffff\n".repeat(5), "30", ErrorKind::Protocol),
        ("x".repeat(1000), "30", ErrorKind::Protocol),
    ] {
        let place = Place::new();
        place.listen(move |mut stream| {
            let _ = stream.write_all(replies.as_bytes());
            let _ = std::io::copy(&mut stream, &mut std::io::sink());
        });
        assert_eq!(place.open(timeout).err().unwrap().kind(), kind);
    }
}

#[test]
fn bad_keys_are_refused_and_nothing_is_left_or_lost() {
    let place = Place::new();
    assert_eq!(place.open("0.05").err().unwrap().kind(), ErrorKind::Timeout);
    assert_eq!(place.0.path().read_dir().unwrap().count(), 0);
    assert_eq!(place.open("nan").err().unwrap().kind(), ErrorKind::InvalidInput);
    std::fs::write(place.path("socket"), "precious").unwrap();
    assert_eq!(place.open("1").err().unwrap().kind(), ErrorKind::InvalidInput);
    assert_eq!(std::fs::read(place.path("socket")).unwrap(), b"precious");

    let refusal = |card, keys: &[(&str, &str)]| Host::open(card, keys).err().unwrap().to_string();
    assert!(refusal("qtest", &[]).contains("socket=PATH,ram=FILE"));
    assert!(refusal("qemu-nvme", &[]).contains("disk=FILE"));
    assert!(refusal("qemu-nvme", &[("disk", &place.path("no.img"))]).contains("no.img"));
    assert!(refusal("qemu-nvme", &[("disk", &place.path("socket"))]).contains("512 bytes"));
}
