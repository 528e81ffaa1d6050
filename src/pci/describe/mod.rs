//! Configuration space decoded register by register, in the words of pciutils' `lspci -vvv`.

mod basic;
mod express;
mod extended;
mod header;
mod writer;

use std::fmt;

use serde::Serialize;
use serde_json::Value;
use writer::{Registers, Traits, Writer};

use super::{Address, Bar, Capability, CapabilityId, Snapshot, capabilities};
use crate::{Error, ErrorKind, Layer, Result};

const OUT_OF_REACH: &str = "<access denied>";

/// A function's registers, decoded. It prints as the lines that `lspci -vvv` has under a function.
///
/// It serialises as `{"header": REGISTERS, "capabilities": [{"offset", "name", "registers"}]}`,
/// where registers and their fields have the names of the text, and a flag is a boolean.
///
/// ```
/// let gpu = usbpci::open("sim:rx7900xtx")?;
/// let description = usbpci::bringup::describe(&*gpu)?;
/// assert!(description.to_string().contains("LnkSta:\tSpeed 16GT/s, Width x16"));
/// assert_eq!(description.field("LnkSta", "Width").unwrap(), 16);
/// # Ok::<(), usbpci::Error>(())
/// ```
#[derive(Clone, Debug, Serialize)]
pub struct Description {
    #[serde(skip)]
    text: String,
    header: Registers,
    capabilities: Vec<Section>,
    /// False if a dump ends early, or the system shows this user only the header.
    complete: bool,
}

#[derive(Clone, Debug, Serialize)]
struct Section {
    offset: u16,
    name: String,
    registers: Registers,
}

impl Description {
    /// One decoded field, from the first register of that name that has it.
    pub fn field(&self, register: &str, name: &str) -> Option<&Value> {
        let sections = self.capabilities.iter().map(|section| &section.registers);
        [&self.header].into_iter().chain(sections).find_map(|all| all.get(register)?.get(name))
    }

    /// Keeps what was written before `outcome`, and marks the place if the rest is out of reach.
    fn take(&mut self, writer: Writer, outcome: Result<()>, marker: &str) -> Result<Registers> {
        let (text, registers) = writer.finish();
        self.text += &text;
        match outcome {
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                self.text += &format!("\n\t{marker}{OUT_OF_REACH}");
                self.complete = false;
            }
            outcome => outcome?,
        }
        Ok(registers)
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text.trim_start_matches('\n'))
    }
}

/// Decodes the header, power management, MSI, MSI-X, PCI Express, error reporting, resizable
/// BARs, L1 substates, latency tolerance, lane errors and the serial number, and names the
/// other capabilities. `bars` supplies the sizes, which no read can tell, and may be empty.
pub fn describe(
    at: Address,
    mut read: impl FnMut(u16) -> Result<u32>,
    bars: &[Bar],
) -> Result<Description> {
    let mut all = Description {
        text: String::new(),
        header: Registers::new(),
        capabilities: Vec::new(),
        complete: true,
    };
    let mut writer = Writer::new(&mut read, 0);
    let outcome = header::decode(&mut writer, bars);
    let traits = Traits { is_first: (at.device, at.function) == (0, 0), ..writer.traits };
    all.header = all.take(writer, outcome, "")?;
    if !all.complete {
        return Ok(all);
    }

    let mut found = Vec::new();
    let walked = capabilities(&mut read).try_for_each(|entry| entry.map(|entry| found.push(entry)));
    let express = found.iter().find(|entry| entry.id == CapabilityId::EXPRESS).copied();
    for capability in found {
        let Capability { offset, id, header } = capability;
        let mut writer = Writer::new(&mut read, offset);
        writer.traits = traits;
        writer.text(&match id {
            CapabilityId::Standard(_) => format!("\n\tCapabilities: [{offset:02x}] "),
            CapabilityId::Extended(_) => {
                format!("\n\tCapabilities: [{offset:03x} v{}] ", header >> 16 & 0xf)
            }
        });
        let outcome = decode(&mut writer, &capability, express.as_ref());
        let registers = all.take(writer, outcome, "\t")?;
        all.capabilities.push(Section { offset, name: id.name(), registers });
    }
    all.take(Writer::new(&mut read, 0), walked, "Capabilities: ")?;
    Ok(all)
}

fn decode(out: &mut Writer, capability: &Capability, express: Option<&Capability>) -> Result<()> {
    match capability.id {
        CapabilityId::POWER => basic::power(out),
        CapabilityId::MSI => basic::msi(out),
        CapabilityId::MSI_X => basic::msi_x(out),
        CapabilityId::SUBSYSTEM => basic::subsystem(out),
        CapabilityId::EXPRESS => express::decode(out, capability),
        CapabilityId::ERROR_REPORTING => extended::error_reporting(out, express),
        CapabilityId::SERIAL_NUMBER => extended::serial_number(out),
        CapabilityId::RESIZABLE_BAR => extended::resizable_bars(out, capability.offset),
        CapabilityId::LATENCY_TOLERANCE => extended::latency_tolerance(out),
        CapabilityId::SECONDARY_EXPRESS => extended::secondary_express(out),
        CapabilityId::L1_SUBSTATES => extended::l1_substates(out),
        id => {
            out.text(&format!("{} <?>", id.name()));
            Ok(())
        }
    }
}

impl Snapshot {
    /// As [`describe`], as far as the copy reaches.
    pub fn describe(&self) -> Result<Description> {
        let read = |offset| match offset {
            _ if usize::from(offset) + 4 <= self.bytes.len() => Ok(self.dword(offset)),
            // A copy without extended space may be all that there is.
            0x100 => Ok(u32::MAX),
            _ => Err(Error::new(Layer::Input, ErrorKind::PermissionDenied, "the copy ends here")),
        };
        describe(self.address(), read, &[])
    }
}
