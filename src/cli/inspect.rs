//! Opening a function for the commands that look at it.

use anyhow::Result;
use usbpci::asm24::Bridge;
use usbpci::pci::{Layout, Snapshot};
use usbpci::{ErrorKind, Layer, PciDevice};

use crate::context::Context;
use crate::output;

pub const HEADER_SIZE: usize = 64;

#[derive(clap::Args)]
pub struct AsIs {
    /// Take the card as it is: do not power it, bring it up or repair it
    #[arg(long, global = true)]
    pub as_is: bool,
}

/// What to do with a card that has been changed since it was set up.
#[derive(Clone, Copy, PartialEq)]
enum IfChanged {
    Keep,
    Warn,
}

impl AsIs {
    /// The selected function.
    pub fn open(&self, context: &Context) -> Result<Box<dyn PciDevice>> {
        self.open_one(context, IfChanged::Warn)
    }

    /// As [`open`](Self::open), but a card in this machine stays with whoever has it.
    pub fn look(&self, context: &Context) -> Result<Box<dyn PciDevice>> {
        Self { as_is: self.as_is || context.target()?.native().is_some() }.open(context)
    }

    /// Every function behind a bridge, and elsewhere what [`look`](Self::look) gives.
    pub fn look_at_all(&self, context: &Context) -> Result<Vec<Box<dyn PciDevice>>> {
        match context.target()?.is_bridge() {
            true => self.behind_bridge(context, IfChanged::Warn),
            false => Ok(vec![self.look(context)?]),
        }
    }

    /// As [`open`](Self::open), but a card that has been changed by hand is taken as it is.
    pub fn open_keeping_changes(&self, context: &Context) -> Result<Box<dyn PciDevice>> {
        self.open_one(context, IfChanged::Keep)
    }

    /// The same for every function behind a bridge.
    pub fn open_all_keeping_changes(&self, context: &Context) -> Result<Vec<Box<dyn PciDevice>>> {
        match context.target()?.is_bridge() {
            true => self.behind_bridge(context, IfChanged::Keep),
            false => Ok(vec![self.open(context)?]),
        }
    }

    /// Whether to take the card behind `bridge` as it is.
    fn applies_to(&self, bridge: &Bridge, if_changed: IfChanged) -> bool {
        if self.as_is || !is_changed(bridge) {
            return self.as_is;
        }
        if if_changed == IfChanged::Warn {
            output::note(
                "warning: the card is not as usbpci left it, and is set right first; \
                 --as-is would leave it alone",
            );
        }
        if_changed == IfChanged::Keep
    }

    fn open_one(&self, context: &Context, if_changed: IfChanged) -> Result<Box<dyn PciDevice>> {
        let target = context.target()?;
        if !target.is_bridge() {
            return if self.as_is { Ok(target.device_as_is()?) } else { context.device() };
        }
        let bridge = bridge(context)?;
        Ok(match self.applies_to(&bridge, if_changed) {
            true => bridge.device_as_is(target.function)?,
            false => bridge.device(target.function)?,
        })
    }

    fn behind_bridge(
        &self,
        context: &Context,
        if_changed: IfChanged,
    ) -> Result<Vec<Box<dyn PciDevice>>> {
        let bridge = bridge(context)?;
        Ok(match self.applies_to(&bridge, if_changed) {
            true => bridge.devices_as_is()?,
            false => devices(&bridge, &bridge.up()?)?,
        })
    }
}

pub fn devices(bridge: &Bridge, layout: &Layout) -> usbpci::Result<Vec<Box<dyn PciDevice>>> {
    layout.functions().iter().map(|function| bridge.device(Some(function.address))).collect()
}

/// A copy of the function's configuration header.
pub fn header(device: &dyn PciDevice) -> usbpci::Result<Snapshot> {
    let mut bytes = vec![0; HEADER_SIZE];
    device.read_config(0, &mut bytes)?;
    Ok(Snapshot::new(device.identity().address, bytes))
}

/// Whether the card has been set up, but is not as usbpci left it. Opening it would undo that.
/// A failure here is left for the opening to explain.
fn is_changed(bridge: &Bridge) -> bool {
    let has_placed_bar = || -> usbpci::Result<bool> {
        let bars = header(&*bridge.device_as_is(None)?)?.bars();
        Ok(bars.iter().any(|bar| bar.address.is_some()))
    };
    bridge.running_layout().is_ok_and(|layout| layout.is_none())
        && has_placed_bar().unwrap_or(false)
}

/// The selected bridge. It has one TLP engine, so only its owner can reach the card.
pub fn bridge(context: &Context) -> Result<Bridge> {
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
