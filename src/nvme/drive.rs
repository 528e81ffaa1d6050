//! Asking a drive's controller about itself, by admin commands.

use std::time::Duration;

use super::command::{AdminCommand, Command, Structure};
use super::completions::Setup;
use super::controller::Controller;
use super::health::{Health, LOG_SIZE};
use super::identify::{DriveInfo, Namespace};
use super::pages::{PAGE, PageList};
use super::repeat::repeat;
use crate::text::Size;
use crate::{DmaRequest, DmaUse, Error, ErrorKind, Layer, PciDevice, Result};

/// The largest drives have about a thousand.
const MOST_NAMESPACES: usize = 1 << 14;
/// This fits in a bridge's DMA memory, and no drive is known to take less in one command.
const MOST_ADMIN_DATA: usize = 128 << 10;
const LONGEST_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

/// An NVMe drive's controller, whatever namespaces it has. [`Disk`](super::Disk) reads and writes
/// one of those; only one of the two may be open at a time.
///
/// Opening it resets the controller, and dropping it tells the drive to get ready for a loss of
/// power. All calls but [`admin`](Self::admin) start again after a USB error.
///
/// ```no_run
/// let device = usbpci::open("sim:qemu-nvme,disk=disk.img")?;
/// let mut drive = usbpci::nvme::Drive::open(&*device)?;
/// println!("{:?}, {}% used", drive.namespaces()?, drive.health()?.used_percent);
/// # Ok::<(), usbpci::Error>(())
/// ```
pub struct Drive<'a> {
    device: &'a dyn PciDevice,
    pub(super) controller: Controller,
    pub(super) info: DriveInfo,
}

impl<'a> Drive<'a> {
    /// Starts the controller and identifies it.
    pub fn open(device: &'a dyn PciDevice) -> Result<Self> {
        let setup = Setup::default();
        repeat(|| Self::start(device, &setup))
    }

    /// As [`open`](Self::open), but each command completes by an MSI-X interrupt.
    pub fn open_with_interrupts(device: &'a dyn PciDevice) -> Result<Self> {
        let setup = Setup { interrupts: true, ..Setup::default() };
        repeat(|| Self::start(device, &setup))
    }

    pub(super) fn start(device: &'a dyn PciDevice, setup: &Setup) -> Result<Self> {
        let controller = Controller::enable(device, setup)?;
        let mut drive = Self { device, controller, info: DriveInfo::default() };
        let namespaces = drive.active_namespaces()?;
        drive.info = DriveInfo::decode(&drive.identify(Structure::Controller, 0)?, namespaces);
        Ok(drive)
    }

    /// What the controller said about itself when it was opened.
    pub fn info(&self) -> &DriveInfo {
        &self.info
    }

    /// The size and format of every active namespace.
    pub fn namespaces(&mut self) -> Result<Vec<Namespace>> {
        let ids = self.info.namespaces.clone();
        ids.into_iter().map(|id| repeat(|| self.namespace(Some(id)))).collect()
    }

    /// Reads the health log.
    pub fn health(&mut self) -> Result<Health> {
        let mut log = [0; LOG_SIZE];
        repeat(|| self.execute(Command::health_log(LOG_SIZE), &mut log))?;
        Ok(Health::decode(&log))
    }

    /// Sends any admin command, and returns dword 0 of its completion.
    ///
    /// The opcode decides whether `data`, of up to 128 KiB, goes to the drive or is filled by it.
    /// It must be as long as what the command moves: the drive does not know its length. A status
    /// other than success is an error of the kind [`ErrorKind::Device`].
    ///
    /// **Such a command can erase the drive.** It is never repeated, so after a USB error it may
    /// or may not have run.
    pub fn admin(&mut self, command: &AdminCommand, data: &mut [u8]) -> Result<u32> {
        let refuse = |problem: String, advice: String| {
            let message = format!("admin command {:#04x} {problem}", command.opcode);
            Err(Error::invalid(Layer::Nvme, message).advise(advice))
        };
        let most = MOST_ADMIN_DATA.min(self.info.max_transfer);
        if data.len() > most {
            let advice = format!("move at most {} at a time", Size(most as u64));
            return refuse(format!("cannot move {} bytes", data.len()), advice);
        } else if !data.is_empty() && !command.sends_data() && !command.returns_data() {
            return refuse("moves no data, or moves it both ways".into(), "give it none".into());
        } else if (data.len().next_multiple_of(PAGE) as u64) < command.least_data() {
            let problem = format!("returns {} bytes", command.least_data());
            return refuse(problem, "give that as its length".into());
        }
        let timeout = command.timeout.min(LONGEST_TIMEOUT);
        self.execute(Command::raw(AdminCommand { timeout, ..*command }), data)?;
        self.controller.last_result()
    }

    /// The namespace `id`, or else the first.
    pub(super) fn namespace(&mut self, id: Option<u32>) -> Result<Namespace> {
        let (active, address) = (&self.info.namespaces, self.device.identity().address);
        let Some(&found) = active.iter().find(|&&it| id.is_none_or(|id| id == it)) else {
            let (missing, advice) = match id.filter(|_| !active.is_empty()) {
                Some(id) => (format!("namespace {id}"), format!("choose one of {active:?}")),
                None => ("active namespace".into(), "create and attach one with nvme-cli".into()),
            };
            let message = format!("{address} has no {missing}");
            return Err(Error::new(Layer::Nvme, ErrorKind::NotFound, message).advise(advice));
        };
        Ok(Namespace::decode(found, &self.identify(Structure::Namespace, found)?))
    }

    /// Each page of the list has up to 1,024 IDs above a given one, and ends early with a zero.
    fn active_namespaces(&mut self) -> Result<Vec<u32>> {
        let mut ids: Vec<u32> = Vec::new();
        while ids.len() <= MOST_NAMESPACES {
            let after = ids.last().copied().unwrap_or(0);
            let page = self.identify(Structure::ActiveNamespaces, after)?;
            for id in page.as_chunks().0.iter().map(|&bytes| u32::from_le_bytes(bytes)) {
                if id <= ids.last().copied().unwrap_or(0) {
                    return Ok(ids);
                }
                ids.push(id);
            }
        }
        let message = format!("the drive lists more than {MOST_NAMESPACES} namespaces");
        Err(Error::unsupported(Layer::Nvme, message).advise("use another drive"))
    }

    fn identify(&mut self, structure: Structure, namespace: u32) -> Result<[u8; PAGE]> {
        let mut page = [0; PAGE];
        self.execute(Command::identify(structure, namespace), &mut page).map(|()| page)
    }

    /// The buffers can go after any outcome: the controller stops a command that it gives up on.
    fn execute(&mut self, command: Command, data: &mut [u8]) -> Result<()> {
        if data.is_empty() {
            return self.controller.execute(command);
        }
        let usage = if command.sends_data() { DmaUse::ToCard } else { DmaUse::FromCard };
        let request = DmaRequest::new(data.len().next_multiple_of(PAGE), usage);
        let buffer = self.device.alloc_dma(request.scattered())?;
        let list = (data.len() > PAGE).then(|| PageList::allocate(self.device)).transpose()?;
        let command = command.with_pages(match &list {
            Some(list) => {
                list.fill(&buffer).and_then(|()| list.pointers(&buffer, 0, data.len()))?
            }
            None => [buffer.bus_address(), 0],
        });
        if command.sends_data() {
            buffer.write(0, data)?;
            self.controller.execute(command)
        } else {
            self.controller.fetch(command, &buffer, data)
        }
    }
}
