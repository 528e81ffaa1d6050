//! Firmware files, the flasher and the stock back end, on the simulator.

mod backups;
mod files;
mod power_cuts;
mod recovery;
mod rig;
mod routes;
mod stock;
#[path = "../support/mod.rs"]
mod support;
