//! Firmware files, the flasher, loading into RAM and the stock back end, on the simulator.

mod backups;
mod files;
mod hooked;
mod power_cuts;
mod ram;
mod ram_cuts;
mod ram_faults;
mod recovery;
mod rig;
mod routes;
#[cfg(unix)]
#[allow(dead_code, reason = "the doctor's tests use the rest")]
#[path = "../doctor/served.rs"]
mod served;
mod stock;
#[path = "../support/mod.rs"]
mod support;
mod switch;
