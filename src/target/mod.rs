//! From a selector to an open device.

#[cfg(all(unix, any(feature = "run", feature = "libusb-abi")))]
mod for_runs;
mod waiting;

use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::asm24::wire::identity::takes_field_requests;
use crate::asm24::{self, Bridge, Firmware};
use crate::flash::{self, FirmwareState, Image, Payload};
use crate::native::{self, Access};
use crate::pci::Address;
use crate::remote::RemoteDevice;
use crate::selector::{Followed, Selector, UsbMatch};
#[cfg(feature = "sim")]
use crate::sim::Simulator;
use crate::sync::lock;
use crate::usb::{self, CaptureFile, Transport};
use crate::{Clock, Error, Layer, PciDevice, Result};
use waiting::{Patient, Waiter, is_unavailable, require_supply};

/// Opens the main function of the card that `selector` names, bringing it up if need be.
///
/// See [`Target`] for the selectors and for more control.
pub fn open(selector: &str) -> Result<Box<dyn PciDevice>> {
    Target::new(selector)?.device()
}

/// A device that a selector names, and how to open it.
///
/// | Selector | Device |
/// |---|---|
/// | `usb`, `usb:SERIAL`, `usb:BUS-PORT[.PORT]`, `usb:VID:PID` | a bridge |
/// | `sim:CARD[,KEY=VALUE...]` | a simulated bridge in this process |
/// | `redir:SOCKET` | a bridge served by `usbpci sim serve` |
/// | `pci:0000:01:00.0`, `vfio:0000:01:00.0[,noiommu]` | a card in this machine |
/// | `tcp:HOST:PORT[/INDEX]`, `unix:PATH[,INDEX]` | a card served by `usbpci serve` or tinygrad |
///
/// ```
/// let mut target = usbpci::Target::new("sim:rx7900xtx,speed=high")?;
/// target.function = Some("04:00.1".parse()?);
/// let audio = target.device()?;
/// assert_eq!(audio.identity().device, 0xab30);
/// # Ok::<(), usbpci::Error>(())
/// ```
#[derive(Clone)]
pub struct Target {
    selector: Selector,
    capture_file: Arc<CaptureFile>,
    /// The real dock that this or a clone has last followed, and whether only that will do.
    followed: Arc<Mutex<Option<Followed>>>,
    is_following: bool,
    waiter: Waiter,
    /// False for a caller that must see the dock leave the bus.
    awaits_arrival: bool,
    #[cfg(feature = "sim")]
    simulator: Option<Simulator>,
    /// The function behind a bridge that [`device`](Self::device) opens, if not the main one.
    pub function: Option<Address>,
    /// The library that talks to USB.
    pub usb_stack: usb::Stack,
    /// A file that records the USB traffic of every connection, for Wireshark.
    pub capture: Option<PathBuf>,
    /// The settings of a bridge.
    pub options: asm24::Options,
    /// Whether opening a bridge starts with [`load_builtin`](Self::load_builtin).
    pub fast: bool,
    /// How long opening waits for a dock that is absent or busy, and [`device`](Self::device) also
    /// for its 12 V supply; not at all by default. The reason is logged as a warning.
    pub wait: Duration,
}

impl Target {
    /// Reads `selector`. A simulator is created here, and keeps its state from open to open.
    pub fn new(selector: &str) -> Result<Self> {
        let selector: Selector = selector.parse()?;
        let mut options = asm24::Options::default();
        if let Selector::Sim(_) = selector {
            // It will not outlive this process.
            options.layout_cache = None;
        }
        Ok(Self {
            #[cfg(feature = "sim")]
            simulator: match &selector {
                Selector::Sim(spec) => Some(Simulator::new(spec)?),
                _ => None,
            },
            selector,
            function: None,
            usb_stack: usb::Stack::default(),
            capture: None,
            capture_file: Arc::default(),
            followed: Arc::default(),
            is_following: false,
            waiter: Waiter::default(),
            awaits_arrival: true,
            options,
            fast: false,
            wait: Duration::ZERO,
        })
    }

    /// Whether the card is behind a USB bridge, real or simulated.
    pub fn is_bridge(&self) -> bool {
        matches!(self.selector, Selector::Usb(_) | Selector::Sim(_) | Selector::Redir(_))
    }

    /// Whether the bridge is simulated, here or behind `redir:`.
    pub fn is_simulated(&self) -> bool {
        matches!(self.selector, Selector::Sim(_) | Selector::Redir(_))
    }

    /// The function of this machine that a `pci:` or `vfio:` selector names, and the way to it.
    pub fn native(&self) -> Option<(Address, Access)> {
        let Selector::Native(address, access) = self.selector else { return None };
        let function = self.function.unwrap_or(address);
        Some((Address { domain: function.domain.or(address.domain), ..function }, access))
    }

    /// The simulator of a `sim:` selector.
    #[cfg(feature = "sim")]
    pub fn simulator(&self) -> Option<&Simulator> {
        self.simulator.as_ref()
    }

    /// Describes the bridge, even one that the user may not open. This causes no USB traffic.
    pub fn info(&self) -> Result<usb::DeviceInfo> {
        self.once_there(|| match &self.selector {
            Selector::Usb(wanted) => self.find(wanted, &usb::list()?),
            _ => Ok(self.connect()?.info().clone()),
        })
    }

    /// Connects to the bridge, whatever runs on it, without claiming it.
    pub fn transport(&self) -> Result<Box<dyn Transport>> {
        let mut transport = self.once_there(|| self.connect())?;
        // The storage driver, which holds the other bridges, never lets go by itself.
        if !self.wait.is_zero() && takes_field_requests(transport.info()) {
            transport = Box::new(Patient(transport, self.waiter()));
        }
        let Some(path) = &self.capture else { return Ok(transport) };
        Ok(Box::new(self.capture_file.record(transport, path)?))
    }

    /// Waits up to [`wait`](Self::wait) for the dock and its 12 V supply, without claiming it.
    /// It does nothing if that time is zero, or if the card is not behind a bridge.
    pub fn wait_for_supply(&self) -> Result<()> {
        if self.wait.is_zero() || !self.is_bridge() {
            return Ok(());
        }
        let clock = self.once_there(|| self.connect())?.clock();
        self.waiter().until(&clock, is_unavailable, || match self.connect()? {
            transport if takes_field_requests(transport.info()) => require_supply(transport),
            _ => Ok(()),
        })
    }

    fn waiter(&self) -> Waiter {
        let mut waiter = self.waiter.clone();
        waiter.limit = self.wait;
        waiter
    }

    fn once_there<T>(&self, attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let may_pass = if self.awaits_arrival { is_unavailable } else { |_: &Error| false };
        self.waiter().until(&Clock::default(), may_pass, attempt)
    }

    fn connect(&self) -> Result<Box<dyn Transport>> {
        Ok(match &self.selector {
            Selector::Usb(wanted) => usb::open(&self.find(wanted, &usb::list()?)?, self.usb_stack)?,
            Selector::Sim(_) => self.connect_simulator()?,
            #[cfg(unix)]
            Selector::Redir(socket) => usb::connect_redir(socket)?,
            #[cfg(not(unix))]
            Selector::Redir(socket) => {
                let message = format!("redir:{} needs Unix sockets", socket.display());
                return Err(Error::unsupported(Layer::Usb, message).advise("use a sim: selector"));
            }
            Selector::Native(address, _) => {
                let message = format!("{address} is in this machine, not behind a USB bridge");
                return Err(Error::unsupported(Layer::Usb, message)
                    .advise("this needs a usb, sim: or redir: selector"));
            }
            Selector::Remote(card) => {
                let message = format!("{card} is a served card, not a USB bridge");
                return Err(Error::unsupported(Layer::Usb, message).advise(
                    "this needs a usb, sim: or redir: selector, so stop the server and do it \
                     there; from here, `usbpci doctor`, `link` and `reset` work",
                ));
            }
        })
    }

    /// This target, tied to the dock that it names now. It finds that dock again after a restart,
    /// which may change its IDs, and its port too if it comes back at USB 2.
    /// It does not [`wait`](Self::wait) for the dock's return, which is its caller's job.
    pub fn follow(&self) -> Result<Self> {
        if !self.wait.is_zero() {
            self.info()?;
        }
        if let Selector::Usb(wanted) = &self.selector {
            let devices = usb::list()?;
            let dock = self.find(wanted, &devices)?;
            *lock(&self.followed) = Some(Followed::new(dock, &devices));
        }
        Ok(Self { is_following: true, awaits_arrival: false, ..self.clone() })
    }

    /// Runs the usbpci firmware from RAM on a hooked dock, which resets the card; see
    /// [`flash::load`]. It does nothing if this build runs already, or another from an unhooked
    /// flash. Any other dock without the hook fails as unsupported, and is left as it is.
    pub fn load_builtin(&self) -> Result<()> {
        let dock = self.follow()?;
        let device = dock.info()?;
        if Image::builtin().product() == Some(&device.product)
            || Firmware::of(&device) == Some(Firmware::Usbpci)
                && FirmwareState::read(dock.transport()?)?.is_some_and(|state| !state.is_hooked)
        {
            return Ok(());
        }
        let observer = &mut |_| ControlFlow::Continue(());
        flash::load(&|| dock.transport(), &Payload::builtin(), &self.options, observer).map(drop)
    }

    /// Claims the bridge, without touching the card unless [`fast`](Self::fast) loads firmware.
    pub fn bridge(&self) -> Result<Bridge> {
        if self.fast {
            self.load_builtin()?;
        }
        Bridge::open(self.transport()?, self.options.clone())
    }

    /// Opens the function, bringing the card up if need be.
    pub fn device(&self) -> Result<Box<dyn PciDevice>> {
        if let Some((address, access)) = self.native() {
            return native::open(address, access);
        }
        if let Selector::Remote(card) = &self.selector {
            let connect = || RemoteDevice::connect_to_function(card, self.function);
            return Ok(Box::new(self.once_there(connect)?));
        }
        self.wait_for_supply()?;
        self.bridge()?.device(self.function)
    }

    fn find(&self, wanted: &UsbMatch, devices: &[usb::DeviceInfo]) -> Result<usb::DeviceInfo> {
        let followed = lock(&self.followed).as_ref().map(|dock| dock.pick(devices));
        match followed {
            Some(followed) if self.is_following => followed,
            Some(Ok(followed)) => wanted.pick(devices).or(Ok(followed)),
            _ => wanted.pick(devices),
        }
        .cloned()
    }

    /// Opens the function's configuration space as it is, for debugging bring-up itself.
    ///
    /// Behind a bridge this is [`Bridge::device_as_is`]. A card in this machine is reached through
    /// sysfs, whoever has it. A served card has been brought up by its server.
    pub fn device_as_is(&self) -> Result<Box<dyn PciDevice>> {
        match self.native() {
            Some((address, _)) => native::as_is(address),
            None if self.is_bridge() => {
                Bridge::open(self.transport()?, self.options.clone())?.device_as_is(self.function)
            }
            None => self.device(),
        }
    }

    fn connect_simulator(&self) -> Result<Box<dyn Transport>> {
        #[cfg(feature = "sim")]
        if let Some(simulator) = &self.simulator {
            let transport = simulator.connect();
            return simulator.attachment().map(|_| transport).ok_or_else(|| {
                let message = "the bridge does not appear on USB";
                Error::new(Layer::Usb, crate::ErrorKind::NotFound, message)
                    .advise(format!("if its image hangs, {}", crate::remedy::Remedy::EnterRom))
            });
        }
        Err(Error::unsupported(Layer::Sim, "this build has no simulator")
            .advise("build with the `sim` feature"))
    }
}
