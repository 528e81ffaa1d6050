//! Enumeration, address planning, resets and `lspci`.
#![cfg(all(feature = "sim", feature = "cli"))]

mod card_file;
mod cards;
mod lspci;
mod pciutils;
mod random;
mod resets;
#[path = "../support/mod.rs"]
mod support;
mod validity;
