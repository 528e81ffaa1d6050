//! Firmware images and the flasher.
