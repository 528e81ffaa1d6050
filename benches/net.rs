//! What a frame of `examples/net` costs on each firmware, with QEMU's virtio-net card behind the
//! simulated bridge. A frame counts once for going out and coming back. Needs `qemu-system-x86`.

#[cfg(unix)]
#[path = "../examples/net"]
mod example {
    pub mod driver;
    pub mod measure;
    pub mod traffic;
    pub mod virtio;
    pub mod wire;
}

#[cfg(unix)]
fn main() -> anyhow::Result<()> {
    const BURSTS: u64 = 100;
    println!("firmware  burst  transfers a frame  modelled frames/s  modelled Mbit/s each way");
    for burst in [1, 8, 64, 128] {
        for firmware in ["field", "usbpci"] {
            let count = BURSTS * burst;
            let (transfers, time) =
                example::measure::cost(&format!("fw={firmware}"), count, burst)?;
            let bytes: usize = (0..count).map(|number| example::traffic::frame(number).len()).sum();
            println!(
                "{firmware:8}  {burst:5}  {:17.3}  {:17.0}  {:24.1}",
                transfers as f64 / count as f64,
                count as f64 / time.as_secs_f64(),
                8e-6 * bytes as f64 / time.as_secs_f64(),
            );
        }
    }
    Ok(())
}

#[cfg(not(unix))]
fn main() {
    eprintln!("QEMU's cards need Linux or macOS");
}
