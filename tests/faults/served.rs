//! Real processes and real time, against a dock served over usbredir.

use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use usbpci::asm24::{Bridge, Options};
use usbpci::dma::{Copier, CopyOptions, SimulatedEngine};
use usbpci::sim::{Mishap, Server, Simulator};
use usbpci::usb::connect_redir;
use usbpci::{Caching, ErrorKind, PciDeviceExt};

use crate::support::{Dock, Tool, noise};
use crate::{assert_works, kind};

struct Served {
    sim: Simulator,
    tool: Tool,
    socket: PathBuf,
    is_silent: AtomicBool,
}

impl Served {
    fn bridge(&self) -> Bridge {
        let mut options = Options::default();
        options.layout_cache = Some(self.tool.dir.path().join("usbpci/layouts"));
        Bridge::open(connect_redir(&self.socket).unwrap(), options).unwrap()
    }

    fn line(&self, command: &str) -> String {
        format!("-d redir:{} {command}", self.socket.display())
    }
}

/// Runs `test` beside the server that `usbpci sim serve` runs, whose dock it can look into.
fn serve(spec: &str, test: impl FnOnce(&Served) + Send) {
    let (dock, tool) = (Dock::new(spec), Tool::new());
    let socket = tool.dir.path().join("dock");
    let mut server = Server::bind(dock.sim.clone(), &socket).unwrap();
    let is_silent = AtomicBool::new(false);
    let served = Served { sim: dock.sim.clone(), tool, socket, is_silent };
    thread::scope(|scope| {
        let test = scope.spawn(|| test(&served));
        while !test.is_finished() {
            match served.is_silent.load(Relaxed) {
                true => thread::sleep(Duration::from_millis(20)),
                false => server.step().unwrap(),
            }
        }
    });
}

/// Kills a client at a random transfer, and then uses the dock in every way.
fn kill_and_reopen(firmware: &str, rounds: u64) {
    let rounds = std::env::var("USBPCI_TEST_KILLS").map_or(rounds, |text| text.parse().unwrap());
    serve(&format!("rtx3090,fw={firmware}"), |served| {
        let (sim, mut random) = (&served.sim, fastrand::Rng::with_seed(1));
        let attachment = sim.attachment();
        let mut was_busy = 0;
        for round in 0..rounds {
            let (command, span) = match round % 4 {
                0 => ("up --force".into(), 100),
                1 => ("bench --size 64MiB".into(), 250),
                _ => (format!("soak --duration 1m --seed {round}"), 400),
            };
            let fatal = sim.stats().transfers + random.u64(1..span);
            let mut client = served.tool.command(&served.line(&command));
            let mut client = client.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            while sim.stats().transfers < fatal && client.try_wait().unwrap().is_none() {
                thread::sleep(Duration::from_micros(300));
            }
            client.kill().unwrap();
            was_busy += u64::from(client.wait().unwrap().code().is_none());

            println!("round {round}: {command}");
            let device = served.bridge().device(None).unwrap();
            assert_works(&*device);
            let engine = SimulatedEngine::open(&*device).unwrap().unwrap();
            let mut copier = Copier::new(&*device, engine, CopyOptions::default()).unwrap();
            let (data, mut back) = (noise(round, 20_000), vec![0; 20_000]);
            copier.write(0, &data).unwrap();
            copier.read(0, &mut back).unwrap();
            assert!(back == data);
        }
        println!("{was_busy} of {rounds} clients died of the signal");
        assert!(was_busy >= rounds * 3 / 4);
        assert_eq!(sim.attachment(), attachment);
    });
}

#[test]
fn the_field_firmware_outlives_100_killed_clients() {
    kill_and_reopen("field", 100);
}

#[test]
fn our_firmware_outlives_killed_clients() {
    kill_and_reopen("usbpci", 12);
}

#[test]
fn one_bar_read_takes_25_transfers_at_most_and_gives_no_data_of_a_sleeping_card() {
    for firmware in crate::FIRMWARES {
        serve(&format!("rx7900xtx,fw={firmware}"), |served| {
            let run = |command: &str| served.tool.ok(&served.line(command));
            run("bar write 0 0 0x1234abcd");
            let before = served.sim.stats().transfers;
            let awake = run("bar read 0 0 8");
            assert!(served.sim.stats().transfers - before <= 25);

            run("config write 0x54 3 -w 2");
            assert_eq!(run("bar read 0 0 8"), awake);
            run("config write 0x54 3 -w 2");
            assert!(run("recover").contains("04:00.0 was asleep, in D3hot"));
            run("config write 0x54 3 -w 2");
            let up = served.tool.run(&served.line("up"));
            assert!(up.status.success() && String::from_utf8_lossy(&up.stderr).contains("D3hot"));
        });
    }
}

/// The processor time that this thread has used.
fn cpu_time() -> Duration {
    let stat = std::fs::read_to_string("/proc/thread-self/stat").unwrap();
    let user_and_system = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
    let ticks: u32 = user_and_system.map(|ticks| ticks.parse::<u32>().unwrap()).sum();
    Duration::from_secs(ticks.into()) / rustix::param::clock_ticks_per_second() as u32
}

#[test]
fn a_server_that_goes_silent_costs_one_deadline_and_no_processor_time() {
    serve("pm174x,fw=field", |served| {
        let device = served.bridge().device(None).unwrap();
        let memory = device.map_bar(0, Caching::WriteCombining).unwrap();
        memory.write_u32(0, 1).unwrap();
        served.is_silent.store(true, Relaxed);
        thread::sleep(Duration::from_millis(300));
        let (start, cpu) = (Instant::now(), cpu_time());
        assert_eq!(kind(device.read_config_u32(0)), ErrorKind::Timeout);
        assert_eq!(kind(memory.read_u32(0)), ErrorKind::Timeout);
        drop((memory, device));
        // 2.5 s for the first call and 1 s for the drop; the rest is for a loaded machine.
        assert!(start.elapsed() < Duration::from_secs(6), "{:?}", start.elapsed());
        assert!(cpu_time() - cpu < Duration::from_millis(200));
    });
}

#[test]
fn recover_resets_the_card_only_when_allowed() {
    serve("pm174x,fw=field", |served| {
        let tool = &served.tool;
        assert!(tool.json(&served.line("recover"))["step"].is_null());
        served.sim.inject(Mishap::AllOnes);
        assert!(tool.fails(1, &served.line("recover")).contains("--may-reset"));
        assert_eq!(tool.json(&served.line("recover --may-reset"))["step"], "slot-cycled");
    });
}

#[test]
fn soak_fails_on_a_corruption() {
    serve("pm174x,fw=field", |served| {
        let base = served.bridge().device(None).unwrap().bars().unwrap()[0].address.unwrap();
        let line = served.line("soak --operations 400 --scratch-bar 0 --json");
        let mut soak = served
            .tool
            .command(&line)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        while soak.try_wait().unwrap().is_none() {
            served.sim.poke(base, &[0x55; 4096]).unwrap();
            thread::sleep(Duration::from_millis(20));
        }
        let output = soak.wait_with_output().unwrap();
        let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(output.status.code() == Some(1) && result["corruptions"] != 0, "{result}");
    });
}

#[test]
fn bench_leaves_a_served_cards_memory_as_it_was() {
    serve("rx7900xtx", |served| {
        let bar = served.bridge().device(None).unwrap().memory_bar(0).unwrap();
        // The copy engine's registers and FIFO lie in the last mebibyte.
        let places = [0, bar.size - (1 << 20)].map(|offset| bar.address.unwrap() + offset);
        let (data, mut seen) = (noise(1, 1 << 20), vec![0; 1 << 20]);
        places.iter().for_each(|&place| served.sim.poke(place, &data).unwrap());
        let report = served.tool.ok(&served.line("bench --size 600KiB"));
        assert!(report.contains("dma-upload") && report.contains("dma-download"), "{report}");
        for place in places {
            served.sim.peek(place, &mut seen).unwrap();
            assert!(seen == data, "at {place:#x}");
        }
    });
}
