//! The usbpci firmware's checked-in image on the simulated CPU, and the driver's side of it.

mod boot;
mod driver;
#[allow(dead_code, reason = "the simulator's tests use the rest")]
#[path = "../sim/host.rs"]
mod host;
mod lists;
mod noise;
mod raw;
mod released;
mod requests;
mod restart;
mod speed;
#[path = "../support/mod.rs"]
mod support;
mod trial;
