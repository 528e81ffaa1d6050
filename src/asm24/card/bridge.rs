//! The public handle to a bridge.

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::as_is::Survey;
use super::function::Card;
use super::interrupts::Registry;
use super::session::{Session, Shared, Tenancy};
use crate::asm24::access::Traffic;
use crate::asm24::link::{self, Link};
use crate::asm24::options::Options;
use crate::asm24::protocol::{self, Protocol, Recoveries, Shortcut};
use crate::asm24::recovery::Slot;
use crate::asm24::wire::identity::Firmware;
use crate::asm24::wire::registers::{Bank, Telemetry};
use crate::device::{Identity, check_config_range, check_range};
use crate::pci::{Address, Layout};
use crate::sync::lock;
use crate::usb::{Counters, DeviceInfo, Port, Transport};
use crate::{Clock, Layer, PciDevice, Result};

const XDATA_SIZE: u64 = 1 << 16;
/// The mode register of GPIO 15.
const ATX_PIN: u16 = 0xc62f;
const DRIVE_LOW: u8 = 2;
const DRIVE_HIGH: u8 = 3;
const ATX_RISE_TIME: Duration = Duration::from_millis(500);

/// An open bridge, of which this process is the only owner.
///
/// Clones share it, as do the devices, regions and buffers that come from it. It is closed when
/// the last of them is dropped, which leaves the card running. But a function that was given DMA
/// buffers stops bus mastering once its devices, regions and buffers are dropped, as in a slot.
///
/// ```
/// use usbpci::asm24::{Bridge, LinkState, Options};
///
/// let dock = usbpci::sim::Simulator::new("rx9070")?;
/// let mut options = Options::default();
/// options.layout_cache = None;
/// let bridge = Bridge::open(dock.connect(), options)?;
/// let layout = bridge.up()?;
/// assert_eq!(bridge.link()?.state, LinkState::Up);
/// let gpu = layout.main_function().unwrap();
/// assert_eq!(bridge.device(Some(gpu.address))?.identity().vendor, 0x1002);
/// # Ok::<(), usbpci::Error>(())
/// ```
#[derive(Clone)]
pub struct Bridge {
    session: Shared,
    info: Arc<DeviceInfo>,
    firmware: Firmware,
    interrupts: Option<Registry>,
    clock: Clock,
}

impl Bridge {
    /// Claims the bridge. It clears away whatever the last owner left unfinished, and restores any
    /// of the chip's DMA windows that the last owner moved. It does not touch the card.
    pub fn open(transport: Box<dyn Transport>, options: Options) -> Result<Self> {
        let port = Port::new(transport);
        Ok(Self {
            info: Arc::new(port.info().clone()),
            firmware: protocol::firmware_at(&port)?,
            clock: port.clock().clone(),
            interrupts: options.interrupts.then(Registry::default),
            session: Arc::new(Mutex::new(Session::new(Traffic::new(Slot::open(
                protocol::claim(port, &options)?,
                &options,
            )?)))),
        })
    }

    /// The bridge as a USB device.
    pub fn info(&self) -> &DeviceInfo {
        &self.info
    }

    /// What runs on it.
    pub fn firmware(&self) -> Firmware {
        self.firmware
    }

    /// The clock that its delays and deadlines run on.
    pub fn clock(&self) -> Clock {
        self.clock.clone()
    }

    /// Its USB traffic so far.
    pub fn counters(&self) -> Counters {
        lock(&self.session).traffic.slot.protocol.port().counters()
    }

    /// Sends the writes that are being held back for combining, for a caller that is about to
    /// sleep. Unlike a flush it does not wait for the card. The next call reports a failure.
    #[doc(hidden)]
    pub fn send(&self) {
        lock(&self.session).traffic.send_or_defer();
    }

    /// The faults that it has recovered from so far, and by which steps.
    pub fn recoveries(&self) -> Recoveries {
        lock(&self.session).traffic.slot.protocol.journal().recoveries.clone()
    }

    /// Powers the slot if need be, waits for the link, numbers the buses and places the BARs.
    ///
    /// A card that is already up with the remembered layout is only read, so it keeps running.
    /// Functions that were left in D3hot are woken, which [`recoveries`](Self::recoveries) shows.
    pub fn up(&self) -> Result<Layout> {
        lock(&self.session).traffic.up(false)
    }

    /// As [`up`](Self::up), but always sizes and places the BARs anew. Existing regions become
    /// stale.
    pub fn up_afresh(&self) -> Result<Layout> {
        lock(&self.session).traffic.up(true)
    }

    /// The layout, if the card is up already and [`up`](Self::up) would leave it alone.
    /// This only reads.
    #[doc(hidden)]
    pub fn running_layout(&self) -> Result<Option<Layout>> {
        let is_up = self.link()?.require_up().is_ok();
        if is_up { lock(&self.session).traffic.slot.confirmed_layout() } else { Ok(None) }
    }

    /// Reads a dword of configuration space without bringing the card up, for diagnosis.
    /// The bridges above `function` must already have their bus numbers.
    #[doc(hidden)]
    pub fn read_config(&self, function: Address, offset: u16) -> Result<u32> {
        let mut dword = [0; 4];
        check_config_range(offset, dword.len())?;
        lock(&self.session).traffic.read_config(function, offset, &mut dword)?;
        Ok(u32::from_le_bytes(dword))
    }

    /// The function at `address`, or the card's main one. Brings the card up first if need be.
    pub fn device(&self, address: Option<Address>) -> Result<Box<dyn PciDevice>> {
        let mut session = lock(&self.session);
        if !session.traffic.slot.has_endpoint() {
            session.traffic.up(false)?;
        }
        let function = session.traffic.slot.function(address)?;
        let location = self.info.location.clone();
        let identity = Identity::new(
            location,
            function.address,
            function.vendor,
            function.device,
            function.class,
        );
        drop(session);
        let tenancy = Tenancy::begin(&self.session, identity.address);
        let (clock, interrupts) = (self.clock(), self.interrupts.clone());
        Ok(Box::new(Card { session: self.session.clone(), tenancy, identity, clock, interrupts }))
    }

    /// The configuration space of the function at `address`, or of the card's main one, as it is.
    ///
    /// Nothing is powered, brought up or repaired, now or when an access fails, so only what the
    /// bridges' present bus numbers lead to is in reach. It has no BARs and no DMA.
    pub fn device_as_is(&self, address: Option<Address>) -> Result<Box<dyn PciDevice>> {
        Survey::take(&self.session, &self.info.location, self.clock())?.pick(address)
    }

    /// Every function that [`device_as_is`](Self::device_as_is) can reach, in address order.
    #[doc(hidden)]
    pub fn devices_as_is(&self) -> Result<Vec<Box<dyn PciDevice>>> {
        Ok(Survey::take(&self.session, &self.info.location, self.clock())?.all())
    }

    /// Switches the slot on, unless its link is running, and waits for the link or says why it
    /// stays down. See [`Options::link_timeout`].
    pub fn power_on(&self) -> Result<Link> {
        lock(&self.session).traffic.power_on()
    }

    /// Switches the slot off. The card loses its state, and existing regions become stale.
    pub fn power_off(&self) -> Result<()> {
        lock(&self.session).traffic.power_off()
    }

    /// Switches the ATX supply of a dock that has it on GPIO 15, and waits for it to rise.
    /// Switch it on before the slot and off after it. Other boards may use the pin otherwise.
    pub fn set_atx_supply(&self, on: bool) -> Result<()> {
        self.write_xdata(Bank::Main, ATX_PIN, &[if on { DRIVE_HIGH } else { DRIVE_LOW }])?;
        self.clock.sleep(if on { ATX_RISE_TIME } else { Duration::ZERO });
        Ok(())
    }

    /// The state of the link, without waiting.
    pub fn link(&self) -> Result<Link> {
        self.with_protocol(link::probe)
    }

    /// The supply's readings, if the firmware reports them.
    pub fn telemetry(&self) -> Result<Option<Telemetry>> {
        self.with_protocol(link::telemetry)
    }

    /// Reads the chip's own memory and registers.
    pub fn read_xdata(&self, bank: Bank, address: u16, data: &mut [u8]) -> Result<()> {
        check_range(Layer::Bridge, "XDATA", address.into(), data.len() as u64, XDATA_SIZE)?;
        lock(&self.session).traffic.read_xdata(bank, address, data)
    }

    /// Writes the chip's own memory and registers. A wrong byte can hang it until a power cycle.
    pub fn write_xdata(&self, bank: Bank, address: u16, data: &[u8]) -> Result<()> {
        check_range(Layer::Bridge, "XDATA", address.into(), data.len() as u64, XDATA_SIZE)?;
        lock(&self.session).traffic.write_xdata(bank, address, data)
    }

    /// Reads from the first 4 KiB of the SRAM, which is all that the host can see without the
    /// card's help. Drivers use [`DmaBuffer`](crate::DmaBuffer)s instead.
    pub fn read_sram(&self, offset: usize, data: &mut [u8]) -> Result<()> {
        lock(&self.session).with_sram(|sram, traffic| sram.peek_sram(traffic, offset, data))
    }

    /// Writes the SRAM while no DMA buffer lives in it. A write that reaches past the first 4 KiB
    /// must start on a 16 KiB slot, and is padded with zeros to a 512-byte sector.
    pub fn write_sram(&self, offset: usize, data: &[u8]) -> Result<()> {
        lock(&self.session).with_sram(|sram, traffic| sram.poke_sram(traffic, offset, data))
    }

    /// Writes whole sectors at the starts of slots, back to back, with the usbpci firmware arming
    /// the engine for each. It shows whether [`Options::self_rearm`] works on a dock.
    #[doc(hidden)]
    pub fn write_sram_queued(&self, uploads: &[(usize, &[u8])]) -> Result<()> {
        lock(&self.session).with_sram(|sram, traffic| sram.poke_sram_queued(traffic, uploads))
    }

    /// Restarts the bridge's CPU, which resets the card. The bridge leaves the bus, and must be
    /// opened again once it is back.
    ///
    /// This rests on reverse-engineering notes: a dock may stay away until its power is cycled.
    pub fn restart(self) -> Result<()> {
        lock(&self.session).traffic.restart()
    }

    /// Whether `shortcut` works on this dock. It runs a trial, unless the verdict is remembered.
    /// The trial of overlapped uploads overwrites the SRAM beyond its first page.
    pub(crate) fn supports(&self, shortcut: Shortcut) -> Result<Option<bool>> {
        self.with_protocol(|protocol| protocol.supports(shortcut))
    }

    /// The file in which the verdicts on shortcuts are remembered.
    pub(crate) fn shortcuts_file(&self) -> Option<PathBuf> {
        lock(&self.session).traffic.slot.protocol.journal().verdicts.path().map(Into::into)
    }

    fn with_protocol<T>(&self, run: impl FnOnce(&mut dyn Protocol) -> Result<T>) -> Result<T> {
        run(lock(&self.session).traffic.protocol()?)
    }
}

impl fmt::Debug for Bridge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bridge({}, {})", self.info.location, self.firmware)
    }
}
