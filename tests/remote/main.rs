//! The remote protocol: our server against hand-made frames, and our client against our server
//! and against stand-ins for the others.

mod bridge;
mod client;
mod endings;
mod failures;
#[cfg(unix)]
mod foreign;
mod listening;
#[path = "../conformance/memory_card.rs"]
mod memory_card;
mod rig;
mod server;
#[path = "../support/mod.rs"]
mod support;
mod tool;
