//! `usbpci firmware recover`

use anyhow::{Result, bail, ensure};
use serde_json::json;
use usbpci::flash::DebugPort;
use usbpci::text::printable;
use usbpci::usb;

use crate::context::Context;

/// Reset a dock into its ROM through the debug port, whatever its flash holds
#[derive(clap::Args)]
pub struct Args {
    /// Use the FT230X on the dock's debug connector; name it if there are several
    #[arg(long, required = true, value_name = "SERIAL|PORT", require_equals = true)]
    ftdi: Option<Option<String>>,
    /// Reset without the boot strap, so that the dock starts what its flash holds
    #[arg(long)]
    from_flash: bool,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let mut port = debug_port(context, args.ftdi.flatten().as_deref())?;
    // A simulated dock has already booted the broken image that it is to be rescued from.
    context.excuse_violations();
    let text = if args.from_flash {
        port.reset()?;
        "The dock was reset, and starts from its flash."
    } else {
        port.enter_rom()?;
        "The dock was reset into its ROM. Keep it powered, and run `usbpci firmware restore`."
    };
    context.print(&json!({ "debug_port": port.location(), "rom": !args.from_flash }), text)
}

/// The simulated dock's debug port, or else the only real one that answers to `name`.
pub fn debug_port(context: &Context, name: Option<&str>) -> Result<DebugPort> {
    let target = context.target()?;
    #[cfg(feature = "sim")]
    if let Some(simulator) = target.simulator() {
        return Ok(DebugPort::open(simulator.debug_port())?);
    }
    ensure!(
        target.is_bridge() && !target.is_simulated(),
        "flash: only a usb or sim device has a debug port"
    );
    let mut chips = usb::list()?;
    chips.retain(|chip| {
        let names = [&chip.serial, &chip.location, chip.location.trim_start_matches("usb:")];
        let is_named = |name: &str| names.iter().any(|it| it.eq_ignore_ascii_case(name.trim()));
        DebugPort::could_be(chip) && name.is_none_or(is_named)
    });
    match &chips[..] {
        [chip] => Ok(DebugPort::open(usb::open(chip, target.usb_stack)?)?),
        [] => bail!("flash: found no such FT230X; connect the dock's debug port to this computer"),
        several => {
            let choice = |chip: &usb::DeviceInfo| {
                format!("--ftdi={} (serial \"{}\")", chip.location, printable(&chip.serial))
            };
            let choices = Vec::from_iter(several.iter().map(choice)).join(" or ");
            bail!("flash: several FT230X are attached; choose {choices}")
        }
    }
}
