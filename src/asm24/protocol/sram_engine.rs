//! Driving the SRAM engine through the field firmware.

use std::time::Duration;

use super::field::REQUEST_TIMEOUT;
use super::{Bank, Field, Protocol, SramEngine};
use crate::asm24::sram::{SECTOR, SLOT};
use crate::{Error, ErrorKind, Layer, Result};

const ARM: u8 = 0xf2;
const TO_HOST: u16 = 1 << 15;

const STATUS: u16 = 0xc450;
const STATUS_BUSY: u8 = 1 << 1;
const IDLE_TIMEOUT: Duration = Duration::from_millis(500);

const ENGINE_RESET: u16 = 0xc42a;
const STORAGE_RESET: u16 = 0x900b;
const BRIDGE_CONTROL: u16 = 0xb298;
/// The pulses that free a busy engine: a register, the bits to keep and the bits to set.
const RESET_STEPS: [(u16, u8, u8); 8] = [
    (ENGINE_RESET, 0xff, 0x01),
    (STORAGE_RESET, 0xff, 0x01),
    (ENGINE_RESET, 0xff, 0x08),
    (ENGINE_RESET, 0xfe, 0x00),
    (STORAGE_RESET, 0xfe, 0x00),
    (ENGINE_RESET, 0xf7, 0x00),
    (BRIDGE_CONTROL, 0xff, 0x04),
    (BRIDGE_CONTROL, 0xfb, 0x00),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum EngineState {
    /// It may still be working on the last transfer.
    Unknown,
    Idle,
    DownloadArmed,
}

impl Field {
    /// Arming a busy engine has been seen to lose the first sectors of the next transfer.
    fn engine_becomes_idle(&mut self) -> Result<bool> {
        self.ready()?;
        if self.engine == EngineState::Idle {
            return Ok(true);
        }
        let idle = self.port.clock().clone().poll(IDLE_TIMEOUT, || {
            let mut status = [0];
            self.read_xdata(Bank::Main, STATUS, &mut status)?;
            Ok((status[0] & STATUS_BUSY == 0).then_some(EngineState::Idle))
        })?;
        self.engine = idle.unwrap_or(self.engine);
        Ok(idle.is_some())
    }

    fn wait_for_idle_engine(&mut self) -> Result<()> {
        if self.engine_becomes_idle()? {
            return Ok(());
        }
        let message = format!("the SRAM engine (XDATA {STATUS:#06x}) stays busy");
        Err(Error::new(Layer::Bridge, ErrorKind::Timeout, message)
            .advise("run `usbpci reset bridge`, or remove the dock's power"))
    }

    /// Does what SET_CONFIGURATION does in builds since August 2026. No host has been seen to do
    /// it, so it is only the last resort before giving up.
    fn reset_engine(&mut self) -> Result<()> {
        for (register, keep, set) in RESET_STEPS {
            let mut value = [0];
            self.read_xdata(Bank::Main, register, &mut value)?;
            self.write_xdata(Bank::Main, register, &[value[0] & keep | set])?;
        }
        Ok(())
    }

    fn arm(&mut self, direction: u16, first_slot: u8, len: usize) -> Result<()> {
        if !self.engine_becomes_idle()? {
            self.reset_engine()?;
            self.wait_for_idle_engine()?;
        }
        self.engine = EngineState::Unknown;
        let slots = u16::from_le_bytes([first_slot, len.div_ceil(SLOT) as u8]);
        self.command(ARM, direction | (len / SECTOR) as u16, slots, &[])
    }
}

impl SramEngine for Field {
    fn upload(&mut self, slot: u8, data: &[u8]) -> Result<()> {
        self.armed(|field| {
            field.arm(0, slot, data.len())?;
            field.ready()?.bulk_out(data, REQUEST_TIMEOUT)?;
            // The end of the bulk transfer does not prove that the data is in the SRAM.
            field.wait_for_idle_engine()
        })
    }

    fn arm_download(&mut self, len: usize) -> Result<()> {
        self.armed(|field| field.arm(TO_HOST, 0, len))?;
        self.engine = EngineState::DownloadArmed;
        Ok(())
    }

    fn download(&mut self, data: &mut [u8]) -> Result<()> {
        self.ready()?;
        if self.engine != EngineState::DownloadArmed {
            let message = "the prepared read was cancelled by the recovery from an earlier error";
            return Err(
                Error::new(Layer::Dma, ErrorKind::Stale, message).advise("prepare it again")
            );
        }
        self.engine = EngineState::Unknown;
        self.armed(|field| field.receive(data, REQUEST_TIMEOUT)).map_err(|error| {
            match error.kind() {
                ErrorKind::Timeout => error
                    .advise("the card must write to the completion buffer after `prepare_read`"),
                _ => error,
            }
        })
    }

    fn disarm(&mut self) {
        self.engine = EngineState::Unknown;
        self.needs_clearing = true;
    }
}
