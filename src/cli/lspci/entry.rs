//! One listed function, from a dump or a live device, and its JSON.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::{Value, json};
use usbpci::pci::{self, Address, BarKind, Capability, CapabilityId, Description, Snapshot, names};
use usbpci::{Error, ErrorKind, PciDevice, PciDeviceExt, Result, bringup, native};

use crate::inspect::{self, HEADER_SIZE};

pub const STANDARD_SIZE: usize = 256;
pub const EXTENDED_SIZE: usize = 4096;

/// A BAR whose size is unknown if it comes from a dump.
#[derive(serde::Serialize)]
pub struct ListedBar {
    pub index: u8,
    pub kind: BarKind,
    pub address: Option<u64>,
    pub size: Option<u64>,
}

pub struct Entry {
    /// At least the header.
    pub config: Snapshot,
    pub bars: Vec<ListedBar>,
    /// Supplies what lies beyond `config`, a dword at a time, since each costs a round trip.
    device: Option<Box<dyn PciDevice>>,
    fetched: RefCell<HashMap<u16, u32>>,
}

impl Entry {
    pub fn from_dump(config: Snapshot) -> Self {
        let listed = |bar: pci::BarRegister| ListedBar {
            index: bar.index,
            kind: bar.kind,
            address: bar.address,
            size: None,
        };
        let bars = config.bars().into_iter().map(listed).collect();
        Self { config, bars, device: None, fetched: RefCell::default() }
    }

    /// Copies the header.
    pub fn from_device(device: Box<dyn PciDevice>) -> Result<Self> {
        let mut entry = Self::from_dump(inspect::header(&*device)?);
        let listed = |bar: pci::Bar| ListedBar {
            index: bar.index,
            kind: bar.kind,
            address: bar.address,
            size: Some(bar.size),
        };
        match device.bars() {
            // A card that is taken as it is cannot be asked for sizes.
            Err(error) if error.kind() == ErrorKind::Unsupported => {}
            bars => entry.bars = bars?.into_iter().map(listed).collect(),
        }
        Ok(Self { device: Some(device), ..entry })
    }

    /// Copies more, up to `wanted` bytes if the function has them.
    pub fn extend(&mut self, wanted: usize) -> Result<()> {
        let Some(device) = &self.device else { return Ok(()) };
        for end in [STANDARD_SIZE, EXTENDED_SIZE] {
            if end > wanted || end == EXTENDED_SIZE && !is_express(&self.config) {
                break;
            }
            let mut bytes = self.config.bytes().to_vec();
            let start = bytes.len();
            bytes.resize(end, 0);
            match device.read_config(start as u16, &mut bytes[start..]) {
                Err(error) if is_out_of_reach(start, &error) => {
                    tracing::warn!("showing only {start} bytes: {error}");
                    break;
                }
                outcome => outcome?,
            }
            self.config = Snapshot::new(self.address(), bytes);
        }
        Ok(())
    }

    pub fn describe(&self) -> Result<Description> {
        self.device.as_deref().map_or_else(|| self.config.describe(), bringup::describe)
    }

    /// Only a card in this machine has one.
    pub fn kernel_driver(&self) -> Result<Option<String>> {
        let location = self.device.as_ref().map_or("", |device| &device.identity().location);
        let functions = if location.starts_with("pci:") { native::scan()? } else { Vec::new() };
        Ok(functions.into_iter().find(|it| it.address == self.address()).and_then(|it| it.driver))
    }

    pub fn address(&self) -> Address {
        self.config.address()
    }

    pub fn read(&self, offset: u16) -> Result<u32> {
        let is_beyond = usize::from(offset) >= self.config.bytes().len();
        let Some(device) = self.device.as_ref().filter(|_| is_beyond) else {
            return Ok(self.config.dword(offset));
        };
        if let Some(&dword) = self.fetched.borrow().get(&offset) {
            return Ok(dword);
        }
        let dword = match device.read_config_u32(offset) {
            Err(error) if lacks_extended_space(offset.into(), &error) => u32::MAX,
            outcome => outcome?,
        };
        self.fetched.borrow_mut().insert(offset, dword);
        Ok(dword)
    }

    /// Whether the dword at `offset` is known, which it is not beyond the end of a dump.
    pub fn has(&self, offset: u16) -> bool {
        self.device.is_some() || usize::from(offset) < self.config.bytes().len()
    }

    /// Gives `None` where the operating system shows this user only the header.
    pub fn capabilities(&self) -> Result<Option<Vec<Capability>>> {
        match pci::capabilities(|offset| self.read(offset)).collect() {
            Ok(capabilities) => Ok(Some(capabilities)),
            Err::<_, Error>(error) if error.kind() == ErrorKind::PermissionDenied => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn json(&self, with_fields: bool) -> Result<Value> {
        let capability = |Capability { offset, id, .. }| match id {
            CapabilityId::Standard(id) => json!({ "offset": offset, "id": id }),
            CapabilityId::Extended(id) => json!({ "offset": offset, "id": id, "extended": true }),
        };
        let capabilities: Option<Vec<_>> =
            self.capabilities()?.map(|list| list.into_iter().map(capability).collect());
        let mut function = json!({
            "address": self.address(),
            "vendor": format!("{:04x}", self.config.vendor()),
            "device": format!("{:04x}", self.config.device()),
            "class": format!("{:06x}", self.config.class()),
            "bars": self.bars,
            "capabilities": capabilities,
        });
        if with_fields {
            function["decoded"] = json!(self.describe()?);
        }
        if let Some(bridge) = self.config.forwarding() {
            let window = |window: Option<std::ops::Range<u64>>| {
                window
                    .map(|range| json!({ "address": range.start, "size": range.end - range.start }))
            };
            function["bridge"] = json!({
                "secondary": bridge.secondary,
                "subordinate": bridge.subordinate,
                "memory": window(bridge.memory),
                "prefetchable": window(bridge.prefetchable),
            });
        }
        Ok(function)
    }
}

/// A function may refuse extended space; whether the bridge's own ports do is not known.
fn lacks_extended_space(offset: usize, error: &Error) -> bool {
    offset >= STANDARD_SIZE && matches!(error.kind(), ErrorKind::Device | ErrorKind::Indeterminate)
}

fn is_out_of_reach(offset: usize, error: &Error) -> bool {
    lacks_extended_space(offset, error)
        || offset >= HEADER_SIZE && error.kind() == ErrorKind::PermissionDenied
}

fn is_express(config: &Snapshot) -> bool {
    config.capabilities().iter().any(|capability| capability.id == CapabilityId::EXPRESS)
}

/// A name, its number, or both, by the count of `-n`.
pub fn label(numeric: u8, name: impl FnOnce() -> String, number: String) -> String {
    match numeric {
        0 => name(),
        1 => number,
        _ => {
            // The name of something unknown has its number at the end already.
            let (name, bracketed) = (name(), format!(" [{number}]"));
            let unknown = ["Class", "Vendor", "Device"].map(|kind| format!("{kind} {number}"));
            let bare = if unknown.contains(&name) {
                name.split(' ').next()
            } else {
                name.strip_suffix(&bracketed)
            };
            format!("{}{bracketed}", bare.unwrap_or(&name))
        }
    }
}

pub fn device_label(config: &Snapshot, numeric: u8) -> String {
    let (vendor, device) = (config.vendor(), config.device());
    label(numeric, || names::device(vendor, device), format!("{vendor:04x}:{device:04x}"))
}

/// What `lspci` and `up` print with `--json`.
pub fn json(entries: &[Entry], with_fields: bool) -> Result<Value> {
    let functions: Vec<_> =
        entries.iter().map(|entry| entry.json(with_fields)).collect::<Result<_>>()?;
    Ok(json!({ "functions": functions }))
}
