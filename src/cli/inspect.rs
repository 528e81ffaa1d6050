//! Opening a function for the commands that look at it.

use anyhow::Result;
use usbpci::{ErrorKind, Layer, PciDevice};

use crate::context::Context;

#[derive(clap::Args)]
pub struct AsIs {
    /// Take the card as it is: do not power it, bring it up or repair it
    #[arg(long, global = true)]
    pub as_is: bool,
}

impl AsIs {
    /// The selected function.
    pub fn open(&self, context: &Context) -> Result<Box<dyn PciDevice>> {
        let target = context.target()?;
        match (self.as_is, target.is_bridge()) {
            (true, true) => Ok(bridge(context)?.device_as_is(target.function)?),
            (false, true) => Ok(bridge(context)?.device(target.function)?),
            (true, false) => Ok(target.device_as_is()?),
            (false, false) => context.device(),
        }
    }

    /// As [`open`](Self::open), but a card in this machine stays with whoever has it.
    pub fn look(&self, context: &Context) -> Result<Box<dyn PciDevice>> {
        Self { as_is: self.as_is || context.target()?.native().is_some() }.open(context)
    }
}

/// The selected bridge. It has one TLP engine, so only its owner can reach the card.
pub fn bridge(context: &Context) -> Result<usbpci::asm24::Bridge> {
    context.bridge().map_err(|error| match error.downcast_ref::<usbpci::Error>() {
        Some(busy) if (busy.layer(), busy.kind()) == (Layer::Usb, ErrorKind::Busy) => {
            let advice = "only its owner can reach the card, so stop that program and run this \
                 again, which finds the card as it was left; or let `usbpci serve` own the bridge, \
                 and give both programs the server's selector. `usbpci status` works beside an owner";
            busy.clone().advise(advice).into()
        }
        _ => error,
    })
}
