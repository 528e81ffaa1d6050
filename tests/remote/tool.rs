//! `usbpci serve`, and the other commands as its clients.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use crate::rig::*;
use crate::support::{Tool, noise};

/// A running `usbpci serve`.
struct Serving {
    child: Child,
    selectors: Vec<String>,
}

impl Serving {
    fn start(tool: &Tool, line: &str, devices: usize) -> Self {
        let mut command = tool.command(line);
        command.env("XDG_RUNTIME_DIR", tool.dir.path());
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines().take(devices);
        let selectors = lines.map(|line| line.unwrap().split(' ').next().unwrap().into()).collect();
        Self { child, selectors }
    }
}

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn commands_reach_each_of_several_served_cards() {
    let tool = Tool::new();
    let line = "-d sim:rx7900xtx serve sim:a750 --listen 127.0.0.1:0 --dialect addresses";
    let serving = Serving::start(&tool, line, 2);
    for (selector, (vendor, bar)) in serving.selectors.iter().zip([(0x1002u16, 0), (0x8086, 2)]) {
        tool.ok(&format!("-d {selector} config read 0 2 -o id"));
        assert_eq!(tool.read("id"), vendor.to_le_bytes());
        tool.write("sent", selector);
        tool.ok(&format!("-d {selector} bar write {bar} 0x1001 -i sent"));
        tool.ok(&format!("-d {selector} bar read {bar} 0x1001 {} -o back", selector.len()));
        assert_eq!(tool.read("back"), selector.as_bytes());
    }
    let elsewhere = format!("-d {} -s 3f:00.0 config read 0 2", serving.selectors[1]);
    assert_mentions(tool.fails(1, &elsewhere), &["no device 1 at 3f:00.0"]);
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn a_served_bridge_identifies_and_writes_a_disk_but_cannot_read_it() {
    for dialect in ["handles", "addresses"] {
        let tool = Tool::new();
        let image = noise(1, 1 << 20);
        tool.write("new.img", &image);
        tool.write("disk.img", vec![0; image.len()]);
        let line = format!("serve sim:qemu-nvme,disk=disk.img --dialect {dialect}");
        let serving = Serving::start(&tool, &format!("{line} --listen 127.0.0.1:0"), 1);
        let nvme = format!("-d {} nvme", serving.selectors[0]);
        assert_eq!(tool.json(&format!("{nvme} identify"))["blocks"], 2048);
        tool.ok(&format!("{nvme} write -i new.img --yes"));
        assert!(tool.read("disk.img") == image);
        assert_mentions(tool.fails(1, &format!("{nvme} read -o copy.img")), &["cannot express"]);
    }
}

#[test]
fn a_network_address_needs_a_further_flag() {
    let stderr = Tool::new().fails(2, "-d sim:rx7900xtx serve --listen 0.0.0.0:0");
    assert_mentions(stderr, &["SSH tunnel", "--allow-unauthenticated-network"]);
}

#[cfg(target_os = "linux")]
mod linux {
    use std::fs;
    use std::io::{Read, Write};
    use std::net::Shutdown;

    use rustix::process::{Pid, Signal, kill_process};

    use super::*;
    use crate::support::Dock;

    #[test]
    fn the_default_is_a_unix_socket_that_goes_with_the_server() {
        let tool = Tool::new();
        let socket = tool.dir.path().join("usbpci.sock");
        for signal in [Signal::INT, Signal::TERM] {
            let mut serving = Serving::start(&tool, "-d sim:rx7900xtx serve", 1);
            assert_eq!(serving.selectors, [format!("unix:{},0", socket.display())]);
            let mut client = tool.command("-d unix: config read 0 4");
            assert!(
                client.env("XDG_RUNTIME_DIR", tool.dir.path()).output().unwrap().status.success()
            );
            kill_process(Pid::from_child(&serving.child), signal).unwrap();
            assert!(serving.child.wait().unwrap().success());
            assert!(!socket.exists());
        }
    }

    #[test]
    fn the_systemd_unit_serves_on_the_private_socket() {
        let unit = include_str!("../../systemd/usbpci.service");
        let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/bin/usbpci "));
        let tool = Tool::new();
        let serving = Serving::start(&tool, &format!("-d sim:rx7900xtx {}", line.unwrap()), 1);
        let socket = tool.dir.path().join("usbpci.sock");
        assert_eq!(serving.selectors, [format!("unix:{},0", socket.display())]);
    }

    #[test]
    fn the_tool_serves_on_after_a_replug() {
        let (dock, tool) = (Dock::new("rx7900xtx"), Tool::new());
        let socket = tool.dir.path().join("dock");
        let mut cable = usbpci::sim::Server::bind(dock.sim.clone(), &socket).unwrap();
        let test = || {
            let serving = Serving::start(&tool, &format!("-d redir:{} serve", socket.display()), 1);
            let read = format!("-d {} config read 0 2", serving.selectors[0]);
            let before = tool.ok(&read);
            dock.sim.unplug();
            assert_mentions(tool.fails(1, &read), &["unplugged"]);
            dock.sim.replug();
            assert_eq!(tool.ok(&read), before);
        };
        std::thread::scope(|scope| {
            let test = scope.spawn(test);
            while !test.is_finished() {
                cable.step().unwrap();
            }
        });
    }

    /// Mostly well-formed requests with hostile numbers, cut off at a random byte.
    fn malformed_stream(random: &mut fastrand::Rng) -> Vec<u8> {
        const NUMBERS: [u64; 10] =
            [0, 1, 4, 0x3c, 4095, 1 << 28 | 1, 1 << 40, 1 << 63, u64::MAX - 3, u64::MAX];
        let mut bytes = frame(MAP_BAR, 0, 0, [0; 3]);
        if random.bool() {
            bytes.extend(frame(PING, 0, 0, [u64::from_le_bytes(*b"usbpci\0\x01"), 0, 0]));
        }
        for _ in 0..random.usize(..20) {
            // These three would rightly change the card under the later streams.
            let command = match random.u8(..18) {
                CFG_WRITE | RESET | RESIZE_BAR => random.u8(16..),
                command => command,
            };
            let device = random.choice([0, 0, 0, 1, 1 << 31, u32::MAX]).unwrap();
            let bar = random.choice([0, 0, 1, 0x3f01, u32::MAX]).unwrap();
            bytes.extend(frame(
                command,
                device,
                bar,
                [(); 3].map(|()| NUMBERS[random.usize(..10)]),
            ));
        }
        // The longest write allowed, whose payload never comes.
        bytes.extend(frame(MMIO_WRITE, 0, 0, [0, 256 << 20, 0]));
        bytes.truncate(bytes.len() - random.choice([0, 0, 1, 20, 32]).unwrap());
        bytes
    }

    #[test]
    fn malformed_and_truncated_frames_neither_crash_nor_grow_the_server() {
        let tool = Tool::new();
        let mut command = tool.command("-d sim:rx7900xtx serve --listen 127.0.0.1:0");
        let log = tool.dir.path().join("log");
        command.stdout(Stdio::piped()).stderr(fs::File::create(&log).unwrap());
        let mut serving = Serving { child: command.spawn().unwrap(), selectors: Vec::new() };
        let mut line = String::new();
        BufReader::new(serving.child.stdout.take().unwrap()).read_line(&mut line).unwrap();

        let process = format!("/proc/{}", serving.child.id());
        let count = |what| fs::read_dir(format!("{process}/{what}")).unwrap().count();
        let peak_kib = || -> u64 {
            let status = fs::read_to_string(format!("{process}/status")).unwrap();
            let after = status.split_once("VmHWM:").unwrap().1;
            after.split_whitespace().next().unwrap().parse().unwrap()
        };
        let mut random = fastrand::Rng::with_seed(5);
        let mut send_streams = |streams| {
            for _ in 0..streams {
                let mut socket = Raw::connect(&line).socket;
                socket.write_all(&malformed_stream(&mut random)).unwrap();
                socket.shutdown(Shutdown::Write).unwrap();
                socket.read_to_end(&mut Vec::new()).unwrap();
            }
        };

        let (at_rest, at_start) = ([count("task"), count("fd")], peak_kib());
        send_streams(100);
        let warm = peak_kib();
        send_streams(900);
        eventually(|| [count("task"), count("fd")] == at_rest);
        let at_end = peak_kib();
        println!("peak memory: {at_start}, then {warm}, then {at_end} KiB");
        assert!(at_end < at_start + (32 << 10) && at_end < warm + (8 << 10));
        assert_eq!(Raw::connect(&line).call(CFG_READ, 0, [0, 2, 0]), Ok([0x1002, 0]));
        assert!(!fs::read_to_string(log).unwrap().contains("panicked"));
    }
}
