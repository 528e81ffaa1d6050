//! The `usbpci` tool.

fn main() {}
