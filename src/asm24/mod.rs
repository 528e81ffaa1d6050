//! The ASM24xx bridge driver.
