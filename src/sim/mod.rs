//! A simulated ASM2464PD dock, stricter than the chip.

mod cable;
mod chip;
mod connection;
mod cpu;
mod debug_port;
mod fabric;
mod firmware;
mod flash;
mod hazards;
mod mishap;
mod os;
mod pace;
mod port;
#[cfg(unix)]
mod server;
mod shared;
mod simulator;
mod spec;
mod timing;
mod tlp;
mod violations;
mod world;

pub use chip::RegisterWrite;
pub use fabric::CardAccess;
pub use mishap::Mishap;
#[cfg(unix)]
#[doc(hidden)]
pub use server::Server;
pub use simulator::{Simulator, Stats};
pub use violations::Violation;
