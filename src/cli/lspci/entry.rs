//! One listed function, from a dump or a live device, and its JSON.

use std::cell::RefCell;
use std::collections::HashMap;

use serde_json::{Value, json};
use usbpci::pci::{self, Address, BarKind, Capability, CapabilityId, Snapshot};
use usbpci::{Error, ErrorKind, PciDevice, PciDeviceExt, Result};

pub const HEADER_SIZE: usize = 64;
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

    /// Copies the header, and more up to `wanted` bytes if the function has them.
    pub fn from_device(device: Box<dyn PciDevice>, wanted: usize) -> Result<Self> {
        let address = device.identity().address;
        let mut bytes = Vec::new();
        for end in [HEADER_SIZE, STANDARD_SIZE, EXTENDED_SIZE] {
            let start = bytes.len();
            let is_wanted = end <= wanted.max(HEADER_SIZE);
            if !is_wanted || end == EXTENDED_SIZE && !is_express(address, &bytes) {
                break;
            }
            bytes.resize(end, 0);
            match device.read_config(start as u16, &mut bytes[start..]) {
                Err(error) if is_out_of_reach(start, &error) => {
                    tracing::warn!("showing only {start} bytes: {error}");
                    bytes.truncate(start);
                    break;
                }
                outcome => outcome?,
            }
        }
        let listed = |bar: pci::Bar| ListedBar {
            index: bar.index,
            kind: bar.kind,
            address: bar.address,
            size: Some(bar.size),
        };
        let bars = device.bars()?.into_iter().map(listed).collect();
        let config = Snapshot::new(address, bytes);
        Ok(Self { config, bars, device: Some(device), fetched: RefCell::default() })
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

    fn json(&self) -> Result<Value> {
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

fn is_express(address: Address, bytes: &[u8]) -> bool {
    let capabilities = Snapshot::new(address, bytes.to_vec()).capabilities();
    capabilities.iter().any(|capability| capability.id == CapabilityId::EXPRESS)
}

/// What `lspci` and `up` print with `--json`.
pub fn json(entries: &[Entry]) -> Result<Value> {
    let functions: Vec<_> = entries.iter().map(Entry::json).collect::<Result<_>>()?;
    Ok(json!({ "functions": functions }))
}
