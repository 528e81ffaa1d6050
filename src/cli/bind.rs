//! `usbpci bind` and `usbpci unbind`

use anyhow::Result;
use usbpci::native::{self, Driver, Rebound};
use usbpci::pci::Address;

use crate::context::{Context, UsageError};

/// Give a card in this machine to VFIO, or back to its kernel driver
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci bind vfio:0000:01:00.0      hand it to vfio-pci
  usbpci bind 0000:01:00.0           give it back, with any siblings that were removed")]
pub struct BindArgs {
    #[command(flatten)]
    card: Card,
}

/// Take a card in this machine from its kernel driver, so that pci: can open it
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci unbind 0000:01:00.0
  usbpci unbind 0000:01:00.0 --remove-siblings

`usbpci bind ADDRESS` or a reboot undoes it.")]
pub struct UnbindArgs {
    #[command(flatten)]
    card: Card,
}

#[derive(clap::Args)]
struct Card {
    /// ADDRESS, pci:ADDRESS or vfio:ADDRESS [default: that of -d]
    #[arg(value_name = "CARD")]
    card: Option<String>,
    /// Also remove the device's other functions, which block a bus reset or a BAR resize
    #[arg(long)]
    remove_siblings: bool,
}

impl Card {
    /// The function, and whether it was named for VFIO.
    fn parse(&self, context: &Context) -> Result<(Address, bool)> {
        let text = self.card.as_ref().or(context.args.device.as_ref()).map_or("", |text| text);
        let selector = match text.parse::<Address>() {
            Ok(address) => format!("pci:{address}"),
            Err(_) => text.to_owned(),
        };
        let usage = "name a card in this machine, like 0000:01:00.0; see `usbpci list --native`";
        let native = context.resolve(&selector).ok().and_then(|target| target.native());
        let (address, access) = native.ok_or_else(|| UsageError(usage.into()))?;
        Ok((address, access != native::Access::Sysfs))
    }
}

pub fn run_bind(context: &Context, BindArgs { card }: BindArgs) -> Result<()> {
    let (address, is_vfio) = card.parse(context)?;
    if card.remove_siblings && !is_vfio {
        return Err(
            UsageError("--remove-siblings goes with vfio:ADDRESS or `unbind`".into()).into()
        );
    }
    let driver = if is_vfio { Driver::Vfio } else { Driver::Kernel };
    report(context, &native::rebind(address, driver, card.remove_siblings)?)
}

pub fn run_unbind(context: &Context, UnbindArgs { card }: UnbindArgs) -> Result<()> {
    let (address, _) = card.parse(context)?;
    report(context, &native::rebind(address, Driver::None, card.remove_siblings)?)
}

fn report(context: &Context, done: &Rebound) -> Result<()> {
    let [previous, driver] =
        [&done.previous, &done.driver].map(|it| it.as_deref().unwrap_or("no driver"));
    let mut text = format!("{}: {previous} -> {driver}", done.address);
    text.extend(done.removed.iter().map(|sibling| format!("\n{sibling}: removed")));
    context.print(&serde_json::to_value(done)?, text)
}
