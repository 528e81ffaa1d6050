//! Runs a whole driver for QEMU's `edu` device.
//!
//! ```sh
//! cargo run --example edu -- sim:qemu-edu        # needs qemu-system-x86
//! cargo run --example edu -- vfio:0000:02:00.0   # in a virtual machine
//! ```

mod driver;

fn main() -> usbpci::Result<()> {
    let selector = std::env::args().nth(1).unwrap_or("sim:qemu-edu".into());
    let mut target = usbpci::Target::new(&selector)?;
    target.options.interrupts = true;
    let card = target.device()?;

    let reply = driver::echo(&*card, b"there and back again")?;
    println!("{}", String::from_utf8_lossy(&reply));
    if card.features().interrupts {
        println!("10! = {}", driver::factorial(&*card, 10)?);
    }
    Ok(())
}
