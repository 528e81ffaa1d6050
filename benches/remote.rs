//! Register reads over loopback TCP: tinygrad's client, ours, and ours in batches, all against
//! one server. The three take turns, so that a busy machine slows them alike.

#[path = "../tests/conformance/memory_card.rs"]
mod memory_card;

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::Instant;

use usbpci::device::{Batch, Space};
use usbpci::remote::{Listener, RemoteDevice, Server, ServerOptions};
use usbpci::{Caching, PciDevice};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const ROUNDS: usize = 7;
const READS: usize = 10_000;
const BATCH: usize = 1000;

fn main() -> Result<()> {
    if !Command::new("tools/venv.sh").status()?.success() {
        return Err("tinygrad could not be installed".into());
    }
    println!("Reads a second, as the median of {ROUNDS} rounds of {READS}:");
    println!(
        "| Served card | tinygrad | Ours | Ours / tinygrad | Batches of {BATCH} | Batch / single |"
    );
    compare("Plain memory", Box::new(memory_card::MemoryCard::new(|_| Ok(()))))?;
    compare("Simulated bridge", usbpci::open("sim:rx7900xtx")?)
}

fn compare(name: &str, card: Box<dyn PciDevice>) -> Result<()> {
    let listener = Listener::loopback("127.0.0.1:0")?;
    let address = listener.to_string().replace("tcp:", "");
    let server = Server::start(vec![card], listener, ServerOptions::default())?;
    let device = RemoteDevice::connect(&server.selector(0).parse()?)?;
    let registers = device.map_bar(0, Caching::Uncached)?;
    let mut batch = Batch::new();
    for _ in 0..BATCH {
        batch.read(Space::Bar(0), 0, 4);
    }

    let mut seconds = [[0.0; ROUNDS]; 3];
    for round in 0..ROUNDS {
        let times = [
            time_tinygrad(&address, device.identity().vendor)?,
            time(READS, || registers.read_u32(0).map(drop))?,
            time(READS / BATCH, || device.run(&mut batch))?,
        ];
        seconds.iter_mut().zip(times).for_each(|(series, time)| series[round] = time);
    }
    let [theirs, single, batched] = seconds.map(|mut series| {
        series.sort_by(f64::total_cmp);
        READS as f64 / series[ROUNDS / 2]
    });
    let (lead, gain) = (single / theirs, batched / single);
    println!("| {name} | {theirs:.0} | {single:.0} | {lead:.2} | {batched:.0} | {gain:.1} |");
    Ok(())
}

fn time(count: usize, mut work: impl FnMut() -> usbpci::Result<()>) -> Result<f64> {
    let start = Instant::now();
    (0..count).try_for_each(|_| work())?;
    Ok(start.elapsed().as_secs_f64())
}

fn time_tinygrad(address: &str, vendor: u16) -> Result<f64> {
    let lock_directory = tempfile::tempdir()?;
    let output = Command::new("target/venv/bin/python")
        .args(["tools/remote/tinygrad_client.py", "time", &vendor.to_string(), &READS.to_string()])
        .env("REMOTE", address)
        .env("TMPDIR", lock_directory.path())
        .stderr(Stdio::inherit())
        .output()?;
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}
