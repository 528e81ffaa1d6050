//! pciutils' forms for programs to read: `-mm`, and with `-v` one field a line.

use usbpci::Result;
use usbpci::pci::{Address, CapabilityId, names};

use super::entry::{Entry, label};

const HEADER_TYPE: u16 = 0x0c;
const SUBSYSTEM: u16 = 0x2c;
const CARDBUS_SUBSYSTEM: u16 = 0x40;
/// A PCI bridge has its subsystem's IDs in this capability.
const BRIDGE_SUBSYSTEM: CapabilityId = CapabilityId::Standard(0x0d);

pub struct Fields {
    slot: Address,
    class: String,
    vendor: String,
    device: String,
    /// Its vendor and its device.
    subsystem: Option<[String; 2]>,
    revision: u8,
    interface: u8,
}

impl Fields {
    /// `numeric` counts the uses of `-n`.
    pub fn of(entry: &Entry, slot: Address, numeric: u8) -> Result<Self> {
        let config = &entry.config;
        let (class, ids) = (config.class(), (config.vendor(), config.device()));
        let named = |id: u16, name: &dyn Fn() -> String| label(numeric, name, format!("{id:04x}"));
        let vendor = |id| named(id, &|| names::vendor(id));
        Ok(Self {
            slot,
            class: named((class >> 8) as u16, &|| names::class(class)),
            vendor: vendor(ids.0),
            device: named(ids.1, &|| names::model(ids)),
            subsystem: subsystem_ids(entry)?
                .map(|sub| [vendor(sub.0), named(sub.1, &|| names::subsystem(ids, sub))]),
            revision: config.revision(),
            interface: class as u8,
        })
    }

    /// One line, with the names quoted for a shell.
    pub fn line(self) -> String {
        let quote =
            |text: String| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""));
        let mut words = vec![self.slot.to_string()];
        words.extend([self.class, self.vendor, self.device].map(quote));
        words.extend((self.revision != 0).then(|| format!("-r{:02x}", self.revision)));
        words.push(format!("-p{:02x}", self.interface));
        words.extend(self.subsystem.unwrap_or_default().map(quote));
        words.join(" ")
    }

    /// A line for each field. The first one's tag is `Slot` under `-mm`, and `Device` under `-m`.
    pub fn record(self, slot_tag: &str, driver: Option<String>) -> String {
        let [subsystem_vendor, subsystem] = self.subsystem.map_or([None, None], |it| it.map(Some));
        let fields = [
            (slot_tag, Some(self.slot.to_string())),
            ("Class", Some(self.class)),
            ("Vendor", Some(self.vendor)),
            ("Device", Some(self.device)),
            ("SVendor", subsystem_vendor),
            ("SDevice", subsystem),
            ("Rev", (self.revision != 0).then(|| format!("{:02x}", self.revision))),
            ("ProgIf", Some(format!("{:02x}", self.interface))),
            ("Driver", driver),
        ];
        let lines = fields.into_iter().filter_map(|(tag, text)| Some(format!("{tag}:\t{}", text?)));
        Vec::from_iter(lines).join("\n")
    }
}

fn subsystem_ids(entry: &Entry) -> Result<Option<(u16, u16)>> {
    let offset = match entry.config.dword(HEADER_TYPE) >> 16 & 0x7f {
        0 => Some(SUBSYSTEM),
        1 => {
            let mut capabilities = entry.capabilities()?.into_iter().flatten();
            capabilities.find(|it| it.id == BRIDGE_SUBSYSTEM).map(|it| it.offset + 4)
        }
        2 => Some(CARDBUS_SUBSYSTEM),
        _ => None,
    };
    let ids = offset.filter(|&at| entry.has(at)).map(|at| entry.read(at)).transpose()?;
    Ok(ids.map(|ids| (ids as u16, (ids >> 16) as u16)).filter(|ids| !matches!(ids.0, 0 | 0xffff)))
}
