//! Docks with made-up cards.

use crate::support::Dock;

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// One `[[function]]` of a card file.
pub fn function(path: &str, class: u32, rest: &str) -> String {
    format!("[[function]]\npath = '{path}'\nid = '1234:5678'\nclass = {class:#x}\n{rest}\n")
}

pub fn dock_with(card: &str) -> Dock {
    let file = tempfile::Builder::new().suffix(".toml").tempfile().unwrap();
    std::fs::write(&file, card).unwrap();
    Dock::new(file.path().to_str().unwrap())
}
