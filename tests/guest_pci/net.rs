//! The example's network driver, on a card whose frames come back to it.

use usbpci::native::Access;

use crate::rig::*;

#[path = "../../examples/net/driver.rs"]
mod driver;
#[path = "../../examples/net/traffic.rs"]
mod traffic;
#[path = "../../examples/net/virtio.rs"]
mod virtio;

#[test]
fn the_example_exchanges_frames() {
    let card = open(NET, Access::Vfio);
    traffic::exchange(&mut driver::Net::open(&*card).unwrap(), 1000, 128, drop).unwrap();
}
