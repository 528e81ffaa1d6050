//! Enumeration, address planning, resets and `lspci`.
#![cfg(all(feature = "sim", feature = "cli"))]

mod bringup;
mod card_file;
mod cards;
mod decoding;
mod lspci;
mod pasted;
mod pciutils;
mod random;
mod resets;
#[path = "../support/mod.rs"]
mod support;
mod validity;
