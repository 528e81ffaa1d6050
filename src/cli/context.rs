//! The options that every command shares, and the device that they select.

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::io::{self, IsTerminal};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::Value;
use usbpci::asm24::{self, Bridge};
use usbpci::pci::Address;
use usbpci::text::{parse_duration, parse_number};
use usbpci::{ErrorKind, Layer, PciDevice, Target, usb};

use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalArgs {
    /// The device: usb[:SERIAL|:BUS-PORT|:VID:PID], sim:CARD[,KEY=VALUE...], redir:SOCKET,
    /// pci:ADDRESS, vfio:ADDRESS, tcp:HOST:PORT[/INDEX] or unix:PATH[,INDEX] [default: the only
    /// bridge]
    #[arg(short, long, global = true, env = "USBPCI_DEVICE", value_name = "SELECTOR")]
    pub device: Option<String>,
    /// The function, as BB:DD.F [default: the card's main one]
    #[arg(short = 's', long, global = true)]
    pub function: Option<Address>,
    /// Print results as JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Record the USB traffic for Wireshark
    #[arg(long, global = true, value_name = "FILE.pcap")]
    pub capture: Option<PathBuf>,
    /// Say more; repeat for more still
    #[arg(short, long, global = true, action = clap::ArgAction::Count)]
    pub verbose: u8,
    /// The way to USB: usbfs on Linux, nusb, or libusb if it was built in
    #[arg(long, global = true, env = "USBPCI_USB_STACK", value_name = "STACK", default_value_t)]
    pub usb_stack: usb::Stack,
    /// Microseconds to pause after a TLP request or write stream on the field firmware [default: 0]
    #[arg(long, global = true, value_name = "N", value_parser = number::<u16>)]
    pub gap_us: Option<u16>,
    /// Drive the usbpci firmware by the field firmware's requests alone, without command lists
    #[arg(long, global = true)]
    pub field_requests: bool,
    /// Let the usbpci firmware re-arm DMA uploads by itself; run `usbpci selftest` first
    #[arg(long, global = true, conflicts_with = "field_requests")]
    pub self_rearm: bool,
    /// Take an unmounted enclosure with stock firmware from the storage driver without asking
    #[arg(long, global = true)]
    pub detach: bool,
    /// Let recovery reset the card or restart the bridge when milder steps fail
    #[arg(long, global = true)]
    pub may_reset: bool,
    /// Seconds to wait for the PCIe link; 0 only looks [default: 15]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds)]
    pub link_timeout: Option<Duration>,
    /// Wait this long, such as 30s, for a dock that is absent, busy or without its 12 V
    #[arg(long, global = true, env = "USBPCI_WAIT", value_name = "DURATION", value_parser = seconds)]
    pub wait: Option<Duration>,
}

/// Reads a number for clap, in any form that [`parse_number`] takes.
pub fn number<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let value = parse_number(text).map_err(|_| "write a number like 4096, 0x1000 or 4KiB")?;
    value.try_into().map_err(|_| format!("it must fit in {} bits", 8 * size_of::<T>()))
}

/// Reads a time for clap, in any form that [`parse_duration`] takes.
pub fn seconds(text: &str) -> Result<Duration, String> {
    parse_duration(text).map_err(|_| "write a time like 10, 0.5s, 200ms, 5m or 2h".into())
}

/// A mistake on the command line that clap cannot see. It exits with status 2.
#[derive(Debug)]
pub struct UsageError(pub String);

impl fmt::Display for UsageError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for UsageError {}

pub struct Context {
    pub args: GlobalArgs,
    /// Whether the command runs on after its result, which a reader is waiting for.
    is_server: bool,
    held_json: Cell<Option<Value>>,
    target: OnceCell<Target>,
    excused_violations: Cell<u64>,
}

impl Context {
    pub fn new(args: GlobalArgs, is_server: bool) -> Self {
        let (held_json, target, excused_violations) = Default::default();
        Self { args, is_server, held_json, target, excused_violations }
    }

    /// The selected device, not yet opened.
    pub fn target(&self) -> Result<&Target> {
        if let Some(target) = self.target.get() {
            return Ok(target);
        }
        let target = self.resolve(self.selector())?;
        Ok(self.target.get_or_init(|| target))
    }

    /// Does the waiting that `--wait` asks for, by `wait`. If that runs out, the command goes on
    /// and finds the fault by itself, so that `doctor` can still explain it.
    pub fn await_dock(&self, wait: fn(&Target) -> usbpci::Result<()>) -> Result<()> {
        if self.args.wait.is_some() {
            let mut target = self.resolve(self.selector())?;
            if wait(&target).is_err_and(|error| error.kind() != ErrorKind::Unsupported) {
                target.wait = Duration::ZERO;
            }
            self.target.get_or_init(|| target);
        }
        Ok(())
    }

    pub fn selector(&self) -> &str {
        self.args.device.as_deref().filter(|text| !text.trim().is_empty()).unwrap_or("usb")
    }

    /// Applies the global options to `selector`.
    pub fn resolve(&self, selector: &str) -> Result<Target> {
        let mut target = Target::new(selector).map_err(|error| match error.kind() {
            ErrorKind::InvalidInput => anyhow::Error::new(UsageError(error.to_string())),
            _ => error.into(),
        })?;
        let GlobalArgs { function, usb_stack, capture, gap_us, link_timeout, .. } = &self.args;
        target.function = *function;
        target.usb_stack = *usb_stack;
        target.wait = self.args.wait.unwrap_or_default();
        target.capture.clone_from(capture);
        if capture.is_some() && !target.is_bridge() {
            output::note(format_args!("warning: {selector} has no USB traffic here to capture"));
        }
        let options = &mut target.options;
        options.detach_storage = self.args.detach;
        options.field_requests = self.args.field_requests;
        options.self_rearm = self.args.self_rearm;
        options.may_reset = self.args.may_reset;
        options.gap = gap_us.map_or(options.gap, |gap| Duration::from_micros(gap.into()));
        options.link_timeout = link_timeout.unwrap_or(options.link_timeout);
        Ok(target)
    }

    /// The selected dock. For any other card, fails with what to do `at_server` and `instead`.
    pub fn dock(&self, at_server: &str, instead: &str) -> Result<&Target> {
        let target = self.target()?;
        let (problem, advice) = match target.native() {
            _ if target.is_bridge() => return Ok(target),
            Some((address, _)) => {
                (format!("{address} is in this machine, not in a dock"), instead.into())
            }
            None => (
                "a served card's dock can be reached only on the server's machine".into(),
                format!("{at_server}; from here, {instead}"),
            ),
        };
        Err(usbpci::Error::new(Layer::Usb, ErrorKind::Unsupported, problem).advise(advice).into())
    }

    /// The selected bridge, claimed. The card is not touched.
    pub fn bridge(&self) -> Result<Bridge> {
        self.claim(false, |transport, options| Bridge::open(transport, options.clone()))
    }

    /// Opens the selected bridge with `open`. If the storage driver has it, asks first unless
    /// `yes`.
    pub fn claim<T>(
        &self,
        yes: bool,
        open: impl Fn(Box<dyn usb::Transport>, &asm24::Options) -> usbpci::Result<T>,
    ) -> Result<T> {
        let target = self.target()?;
        let mut options = target.options.clone();
        options.detach_storage |= yes;
        let held = match open(target.transport()?, &options) {
            Err(error) if (error.layer(), error.kind()) == (Layer::Bridge, ErrorKind::Busy) => {
                error
            }
            outcome => return Ok(outcome?),
        };
        let question = format!("{}, and its disk is not in use. Take it over?", held.message());
        self.confirm(&question, false).map_err(|_| held)?;
        options.detach_storage = true;
        Ok(open(target.transport()?, &options)?)
    }

    /// The selected function, with its card up.
    pub fn device(&self) -> Result<Box<dyn PciDevice>> {
        if self.target()?.is_bridge() {
            return Ok(self.bridge()?.device(self.args.function)?);
        }
        Ok(self.target()?.device()?)
    }

    /// Prints a result: `json` under `--json`, and otherwise `text`. A stdout that fails does not
    /// stop the command. JSON waits for the command's end, so that a failure can join it.
    pub fn print(&self, json: &Value, text: impl fmt::Display) -> Result<()> {
        if !self.args.json {
            output::result(text);
        } else if self.is_server {
            output::result(format_args!("{json:#}"));
        } else if let Some(earlier) = self.held_json.replace(Some(json.clone())) {
            output::result(format_args!("{earlier:#}"));
        }
        Ok(())
    }

    /// The JSON result that is still to be printed.
    pub fn take_json(&self) -> Option<Value> {
        self.held_json.take()
    }

    /// Goes on only if `--yes` was given or the user agrees to `question`.
    pub fn confirm(&self, question: &str, yes: bool) -> Result<()> {
        if yes {
            return Ok(());
        }
        output::note(format_args!("{question} [y/N]"));
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        match answer.trim().to_ascii_lowercase().as_str() {
            "y" | "yes" => Ok(()),
            _ if io::stdin().is_terminal() => bail!("cancelled; nothing was written"),
            _ => bail!("not confirmed, so nothing was written; pass --yes to go ahead"),
        }
    }

    /// How often the simulator has caught a misuse of the hardware, if it runs in this process.
    pub fn violations(&self) -> Option<u64> {
        #[cfg(feature = "sim")]
        if let Some(simulator) = self.target.get().and_then(Target::simulator) {
            return Some(simulator.stats().violations);
        }
        None
    }

    /// Keeps the violations so far from failing the command: they are not its doing.
    pub fn excuse_violations(&self) {
        self.excused_violations.set(self.violations().unwrap_or(0));
    }

    /// Lists the simulator's violations, which fail any command.
    pub fn report_violations(&self) -> Result<()> {
        let excused = self.excused_violations.get();
        #[cfg(feature = "sim")]
        if let Some(simulator) = self.target.get().and_then(Target::simulator) {
            for violation in simulator.violations().iter().skip(excused as usize) {
                output::note(format_args!("violation: {violation}"));
            }
        }
        match self.violations().map(|count| count - excused) {
            None | Some(0) => Ok(()),
            Some(count) => bail!(
                "sim: {count} uses of the hardware were forbidden or unknown; \
                 do not repeat this command on a real dock"
            ),
        }
    }
}
