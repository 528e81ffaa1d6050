//! The interrupt pin (INTx), for a card that has neither MSI nor MSI-X.
//!
//! No back end delivers the pin itself. But the card's status register shows whether it is raised,
//! so the host polls that.

use std::time::Duration;

use super::{InterruptKind, Interrupts, PciDevice, PciDeviceExt};
use crate::pci::registers::COMMAND;
use crate::pci::{CapabilityId, find_capability};
use crate::{Error, ErrorKind, Layer, Result};

const COMMAND_PIN_DISABLED: u16 = 1 << 10;
const STATUS: u16 = 0x06;
const STATUS_PIN_RAISED: u16 = 1 << 3;
/// The word whose upper byte names the pin, or is zero.
const LINE_AND_PIN: u16 = 0x3c;
/// The capabilities for messages, and the enable bit in the first dword of each.
const MESSAGES: [(CapabilityId, u32); 2] =
    [(CapabilityId::MSI, 1 << 16), (CapabilityId::MSI_X, 1 << 31)];

/// For back ends: what `enable_messages` gives, or the pin if that is asked for or all there is.
pub(crate) fn messages_or_pin(
    device: Box<dyn PciDevice>,
    kind: InterruptKind,
    vectors: u16,
    enable_messages: impl FnOnce() -> Result<Box<dyn Interrupts>>,
) -> Result<Box<dyn Interrupts>> {
    if kind == InterruptKind::Intx {
        return Pin::enable(device, vectors);
    }
    match enable_messages() {
        Err(error)
            if error.kind() == ErrorKind::Unsupported
                && device.features().interrupts
                && message_states(&*device)?.is_empty() =>
        {
            Pin::enable(device, vectors)
        }
        outcome => outcome,
    }
}

/// For back ends: the error for reserving a vector that cannot release a bridge's download.
pub(crate) fn refuse_fetch(kind: InterruptKind) -> Error {
    let message = format!("behind a bridge, only MSI-X can bring data along, and this is {kind}");
    Error::unsupported(Layer::Dma, message).advise(
        "keep the data in a polled buffer, or call `prepare_read` and then have the card write to \
         a completion buffer",
    )
}

/// Whether each kind of message that the card has is enabled.
fn message_states(device: &dyn PciDevice) -> Result<Vec<bool>> {
    let mut states = Vec::new();
    for (id, enable) in MESSAGES {
        let found = find_capability(|offset| device.read_config_u32(offset), id)?;
        states.extend(found.map(|capability| capability.header & enable != 0));
    }
    Ok(states)
}

struct Pin(Box<dyn PciDevice>);

impl Pin {
    fn enable(device: Box<dyn PciDevice>, vectors: u16) -> Result<Box<dyn Interrupts>> {
        let address = device.identity().address;
        if device.read_config_u16(LINE_AND_PIN)? >> 8 == 0 {
            return Err(Error::unsupported(Layer::Pcie, format!("{address} has no interrupt pin"))
                .advise("use MSI or MSI-X if it has them, or poll"));
        }
        if vectors != 1 {
            let message = format!("the interrupt pin of {address} is one vector, not {vectors}");
            return Err(Error::invalid(Layer::Pcie, message).advise("ask for one"));
        }
        if message_states(&*device)?.contains(&true) {
            let message = format!("{address} does not use its pin while MSI or MSI-X is on");
            return Err(Error::new(Layer::Pcie, ErrorKind::Busy, message)
                .advise("drop those interrupts first, or reset the card"));
        }
        // Nothing upstream would serve the pin itself. The status register shows it all the same.
        let command = device.read_config_u16(COMMAND)? | COMMAND_PIN_DISABLED;
        device.write_config(COMMAND + 1, &command.to_le_bytes()[1..])?;
        Ok(Box::new(Self(device)))
    }

    fn check(&self, vector: u16) -> Result<()> {
        if vector == 0 {
            return Ok(());
        }
        let address = self.0.identity().address;
        Err(Error::invalid(Layer::Pcie, format!("{address} has no vector {vector}"))
            .advise("its pin is vector 0"))
    }

    /// The answer cannot overtake the card's writes, so their data is there when this is true.
    fn is_raised(&self) -> Result<bool> {
        let status = self.0.read_config_u16(STATUS)?;
        if status == u16::MAX {
            let message = format!("{} does not answer", self.0.identity().address);
            return Err(Error::new(Layer::Pcie, ErrorKind::Device, message).advise("reset it"));
        }
        Ok(status & STATUS_PIN_RAISED != 0)
    }
}

impl Interrupts for Pin {
    fn wait(&self, vector: u16, timeout: Duration) -> Result<u64> {
        self.check(vector)?;
        Ok(self.0.clock().poll(timeout, || Ok(self.is_raised()?.then_some(1)))?.unwrap_or(0))
    }

    fn reserve(&self, vector: u16) -> Result<()> {
        self.check(vector)?;
        let needs_message = self.0.features().read_needs_completion;
        if needs_message { Err(refuse_fetch(InterruptKind::Intx)) } else { Ok(()) }
    }
}
