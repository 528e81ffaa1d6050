//! Sends frames through a virtio network card, and checks that each comes back.
//!
//! ```sh
//! cargo run --example net -- 10000                         # needs qemu-system-x86
//! cargo run --example net -- 10000 fw=usbpci,errors=0.001  # with keys for the simulator
//! cargo run --example net -- 10000 vfio:0000:02:00.0       # a card whose cable loops back
//! ```

mod driver;
mod traffic;
mod virtio;
#[cfg(unix)]
mod wire;

const WINDOW: u64 = 128;

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1);
    let count = arguments.next().map_or(Ok(1000), |count| count.parse())?;
    let choice = arguments.next().unwrap_or("fw=field".into());
    #[cfg(unix)]
    if !choice.contains(':') && choice.contains('=') {
        let wire = wire::Wire::new()?;
        let card = open(&format!("sim:{},{choice}", wire.card()))?;
        let far_end = wire.answer(count)?;
        let outcome = exchange(&*card, count);
        if far_end.is_finished() {
            far_end.join().expect("the far end does not panic")?;
        }
        return outcome;
    }
    exchange(&*open(&choice)?, count)
}

fn open(selector: &str) -> usbpci::Result<Box<dyn usbpci::PciDevice>> {
    let mut target = usbpci::Target::new(selector)?;
    target.options.interrupts = true;
    target.device()
}

fn exchange(card: &dyn usbpci::PciDevice, count: u64) -> anyhow::Result<()> {
    traffic::exchange(&mut driver::Net::open(card)?, count, WINDOW, drop)?;
    println!("{count} frames went out and came back unchanged");
    Ok(())
}
