//! The dock's debug port: an FT230X serial chip, two of whose spare (CBUS) pins lead to the bridge.
//!
//! One resets the bridge. The other is the *boot strap*: while it is high, a bridge that leaves
//! reset stays in its ROM, and does not start the image in its flash.

use std::time::Duration;

use crate::usb::{DeviceInfo, Port, Setup, Transport};
use crate::{Error, Layer, Result};

const SET_BIT_MODE: u8 = 0x0b;
const READ_EEPROM: u8 = 0x90;
const CBUS_BIT_BANG: u8 = 0x20;
const BOOT_STRAP: u8 = 1 << 1;
const RESET: u8 = 1 << 2;
/// The EEPROM has a byte for the function of each CBUS pin from here on.
const PIN_FUNCTIONS: u16 = 0x1a;
const GPIO: u8 = 0x08;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const RESET_PULSE: Duration = Duration::from_millis(500);
const STRAP_HOLD: Duration = Duration::from_secs(1);

/// A dock's debug port, which can reset the bridge into its ROM even if its image hangs.
pub struct DebugPort(Port);

impl DebugPort {
    /// Whether `device` is an FT-X serial chip. [`open`](Self::open) tells whether it is a dock's.
    pub fn could_be(device: &DeviceInfo) -> bool {
        (device.vendor_id, device.product_id) == (0x0403, 0x6015)
    }

    /// Checks, by reads alone, that both pins are set up as on a dock. The serial driver may
    /// keep the device.
    pub fn open(transport: Box<dyn Transport>) -> Result<Self> {
        let mut port = Self(Port::new(transport));
        if Self::could_be(port.0.info()) && [port.function(1)?, port.function(2)?] == [GPIO; 2] {
            return Ok(port);
        }
        let message = format!("{} is not an FT230X with CBUS1 and CBUS2 as GPIO", port.location());
        Err(Error::unsupported(Layer::Flash, message)
            .advise("if it is the dock's debug port, set both pins to GPIO in its EEPROM"))
    }

    /// The selector that names the port.
    pub fn location(&self) -> &str {
        &self.0.info().location
    }

    /// Resets the bridge into its ROM, whatever the flash holds.
    pub fn enter_rom(&mut self) -> Result<()> {
        self.pulse(&[(RESET | BOOT_STRAP, RESET_PULSE), (BOOT_STRAP, STRAP_HOLD)])
    }

    /// Resets the bridge, which then boots from its flash.
    pub fn reset(&mut self) -> Result<()> {
        self.pulse(&[(RESET, RESET_PULSE)])
    }

    /// Drops both pins at the end even after an error, or the bridge would stay in reset.
    fn pulse(&mut self, steps: &[(u8, Duration)]) -> Result<()> {
        let pulsed = steps.iter().try_for_each(|&(high, duration)| {
            self.drive(high).map(|()| self.0.clock().sleep(duration))
        });
        pulsed.and(self.drive(0))
    }

    fn drive(&mut self, high: u8) -> Result<()> {
        // The low byte's upper half makes pins outputs, and its lower half gives their levels.
        let value = u16::from_be_bytes([CBUS_BIT_BANG, (RESET | BOOT_STRAP) << 4 | high]);
        let setup = Setup { request_type: 0x40, request: SET_BIT_MODE, value, index: 1, length: 0 };
        self.0.control_out(setup, &[], REQUEST_TIMEOUT)
    }

    fn function(&mut self, pin: u16) -> Result<u8> {
        let (index, mut word) = ((PIN_FUNCTIONS + pin) / 2, [0; 2]);
        let setup = Setup { request_type: 0xc0, request: READ_EEPROM, value: 0, index, length: 2 };
        let received = self.0.control_in(setup, &mut word, REQUEST_TIMEOUT)?;
        self.0.require_whole(received, word.len())?;
        Ok(word[usize::from(pin % 2)])
    }
}
