//! Registers of configuration space by the names that pciutils' `setpci` gives them.

use std::fmt;
use std::str::FromStr;

use super::registers::{self, HeaderType};
use super::{CapabilityId, capabilities};
use crate::{Error, ErrorKind, Layer, Result};

const ANY: &[HeaderType] = &[];
const ENDPOINT: &[HeaderType] = &[HeaderType::Endpoint];
const BRIDGE: &[HeaderType] = &[HeaderType::Bridge];
const BOTH: &[HeaderType] = &[HeaderType::Endpoint, HeaderType::Bridge];
const CARDBUS: &[HeaderType] = &[HeaderType::CardBus];

/// Runs of adjacent registers: the headers that have them, the first offset, and names and widths.
#[rustfmt::skip]
const NAMED: [(&[HeaderType], u16, &str); 11] = [
    (ANY, 0x00, "VENDOR_ID.2 DEVICE_ID.2 COMMAND.2 STATUS.2 REVISION.1 CLASS_PROG.1 CLASS_DEVICE.2 \
        CACHE_LINE_SIZE.1 LATENCY_TIMER.1 HEADER_TYPE.1 BIST.1"),
    (BOTH, 0x10, "BASE_ADDRESS_0.4 BASE_ADDRESS_1.4"),
    (ENDPOINT, 0x18, "BASE_ADDRESS_2.4 BASE_ADDRESS_3.4 BASE_ADDRESS_4.4 BASE_ADDRESS_5.4 \
        CARDBUS_CIS.4 SUBSYSTEM_VENDOR_ID.2 SUBSYSTEM_ID.2 ROM_ADDRESS.4"),
    (BOTH, 0x34, "CAPABILITIES.1"),
    (BOTH, 0x3c, "INTERRUPT_LINE.1 INTERRUPT_PIN.1"),
    (ENDPOINT, 0x3e, "MIN_GNT.1 MAX_LAT.1"),
    (BRIDGE, 0x18, "PRIMARY_BUS.1 SECONDARY_BUS.1 SUBORDINATE_BUS.1 SEC_LATENCY_TIMER.1 IO_BASE.1 \
        IO_LIMIT.1 SEC_STATUS.2 MEMORY_BASE.2 MEMORY_LIMIT.2 PREF_MEMORY_BASE.2 \
        PREF_MEMORY_LIMIT.2 PREF_BASE_UPPER32.4 PREF_LIMIT_UPPER32.4 IO_BASE_UPPER16.2 \
        IO_LIMIT_UPPER16.2"),
    (BRIDGE, 0x38, "BRIDGE_ROM_ADDRESS.4"),
    (BRIDGE, 0x3e, "BRIDGE_CONTROL.2"),
    (CARDBUS, 0x10, "CB_CARDBUS_BASE.4 CB_CAPABILITIES.2 CB_SEC_STATUS.2 CB_BUS_NUMBER.1 \
        CB_CARDBUS_NUMBER.1 CB_SUBORDINATE_BUS.1 CB_CARDBUS_LATENCY.1 CB_MEMORY_BASE_0.4 \
        CB_MEMORY_LIMIT_0.4 CB_MEMORY_BASE_1.4 CB_MEMORY_LIMIT_1.4 CB_IO_BASE_0.2 \
        CB_IO_BASE_0_HI.2 CB_IO_LIMIT_0.2 CB_IO_LIMIT_0_HI.2 CB_IO_BASE_1.2 CB_IO_BASE_1_HI.2 \
        CB_IO_LIMIT_1.2 CB_IO_LIMIT_1_HI.2"),
    (CARDBUS, 0x40, "CB_SUBSYSTEM_VENDOR_ID.2 CB_SUBSYSTEM_ID.2 CB_LEGACY_MODE_BASE.4"),
];

/// By ID, from 0. They follow `CAP_` and `ECAP_`.
const STANDARD: &str = "- PM AGP VPD SLOTID MSI CHSWP PCIX HT VNDR DBG CCRC HOTPLUG SSVID AGP3 \
    SECURE EXP MSIX SATA AF EA";
const EXTENDED: &str = "- AER VC DSN PB RCLINK RCILINK RCEC MFVC VC2 RBCB VNDR - ACS ARI ATS \
    SRIOV MRIOV MCAST PRI - REBAR DPA TPH LTR SECPCI PMUX PASID LNR DPC L1PM PTM M_PCIE FRS RTR \
    DVSEC VF_REBAR DLNK 16GT LMR HIER_ID NPEM 32GT - - - DOE DEV3 IDE 64GT";

/// A register as `setpci` names it: `BASE[+OFFSET][.b|.w|.l][@N]`, in either letter case.
///
/// The base is an offset, a header register (`COMMAND`), a capability (`CAP_EXP`, `ECAP_AER`) or
/// a capability's ID (`CAP10`, `ECAP1`). Numbers are hexadecimal, and `@N` skips that many
/// capabilities with the same ID. The width is a header register's own, or else 4 bytes.
///
/// ```
/// use usbpci::PciDeviceExt;
///
/// let gpu = usbpci::open("sim:rx7900xtx")?;
/// let status: usbpci::pci::Register = "CAP_EXP+12.w".parse()?;
/// assert_eq!((status.locate(|at| gpu.read_config_u32(at))?, status.width()), (0x76, 2));
/// # Ok::<(), usbpci::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Register {
    name: String,
    base: Base,
    offset: u16,
    width: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Base {
    Header(&'static [HeaderType]),
    Capability { id: CapabilityId, skip: usize },
}

impl Register {
    /// The `width` bytes at `offset`, which must be 1, 2 or 4 and aligned.
    pub fn at(offset: u16, width: u8) -> Result<Self> {
        Self { name: format!("{offset:#x}"), base: Base::Header(ANY), offset, width }.checked()
    }

    /// The same place with another width.
    pub fn with_width(self, width: u8) -> Result<Self> {
        Self { width, ..self }.checked()
    }

    /// Its size in bytes.
    pub fn width(&self) -> u8 {
        self.width
    }

    /// Its offset in the function that `read` reads, or an error that says what there is instead.
    pub fn locate(&self, mut read: impl FnMut(u16) -> Result<u32>) -> Result<u16> {
        let absent = |advice: String| {
            Error::new(Layer::Pcie, ErrorKind::NotFound, format!("the function has no {self}"))
                .advise(advice)
        };
        let start = match self.base {
            Base::Header(ANY) => 0,
            Base::Header(types) if types.contains(&HeaderType::of(read(registers::HEADER)?)) => 0,
            Base::Header(_) => return Err(absent("that is in another type of header".into())),
            Base::Capability { id, mut skip } => {
                let mut list = capabilities(read);
                let mut seen = Vec::new();
                loop {
                    match list.next().transpose()? {
                        Some(found) if found.id == id && skip == 0 => break found.offset,
                        Some(other) => {
                            skip -= usize::from(other.id == id);
                            seen.push(short_name(other.id));
                        }
                        None => {
                            return Err(absent(format!(
                                "its capabilities are [{}]",
                                seen.join(", ")
                            )));
                        }
                    }
                }
            }
        };
        Self { offset: start + self.offset, ..self.clone() }.checked().map(|found| found.offset)
    }

    /// Reads it through `read`, which gives whole dwords.
    pub fn read(&self, mut read: impl FnMut(u16) -> Result<u32>) -> Result<u32> {
        let offset = self.locate(&mut read)?;
        Ok(read(offset & !3)? >> (8 * (offset & 3)) & self.all_bits())
    }

    pub(crate) fn all_bits(&self) -> u32 {
        u32::MAX >> (32 - 8 * self.width)
    }

    fn checked(self) -> Result<Self> {
        let problem = match self.width {
            1 | 2 | 4 if self.offset >= 0x1000 => "lies outside config space",
            1 | 2 | 4 if self.offset.is_multiple_of(self.width.into()) => return Ok(self),
            _ => "is not an aligned register of 1, 2 or 4 bytes",
        };
        Err(Error::invalid(Layer::Input, format!("{self} {problem}"))
            .advise("check the offset, and end it with the width: .b, .w or .l"))
    }
}

impl fmt::Display for Register {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

impl FromStr for Register {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let name: String = text.to_ascii_uppercase().split_whitespace().collect();
        let parse = || {
            let (rest, skip) = name.split_once('@').unwrap_or((&name, "0"));
            let (rest, suffix) = rest.split_once('.').map_or((rest, None), |(a, b)| (a, Some(b)));
            let (base, added) = rest.split_once('+').unwrap_or((rest, "0"));
            let (base, offset, width) = match (capability_id(base), hex(skip)?.into()) {
                (Some(id), skip) => (Base::Capability { id, skip }, 0, 4),
                (None, 0) => {
                    header_register(base).or_else(|| Some((Base::Header(ANY), hex(base)?, 4)))?
                }
                (None, _) => return None,
            };
            let width = match suffix {
                None => width,
                Some("B") => 1,
                Some("W") => 2,
                Some("L") => 4,
                Some(_) => return None,
            };
            let offset = offset.saturating_add(hex(added)?);
            Some(Self { name: name.clone(), base, offset, width })
        };
        let unknown = || {
            Error::invalid(Layer::Input, format!("{text:?} is not a register"))
                .advise("write it like COMMAND, 3c.b, CAP_EXP+12.w or ECAP_AER+4.l")
        };
        parse().ok_or_else(unknown)?.checked()
    }
}

fn hex(digits: &str) -> Option<u16> {
    u16::from_str_radix(digits.strip_prefix("0X").unwrap_or(digits), 16).ok()
}

fn header_register(wanted: &str) -> Option<(Base, u16, u8)> {
    for (types, mut offset, run) in NAMED {
        for (name, width) in run.split(' ').filter_map(|entry| entry.split_once('.')) {
            let width: u8 = width.parse().ok()?;
            if name == wanted {
                return Some((Base::Header(types), offset, width));
            }
            offset += u16::from(width);
        }
    }
    None
}

fn capability_id(name: &str) -> Option<CapabilityId> {
    let id = |rest: &str, names: &str| match rest.strip_prefix('_') {
        Some("-") => None,
        Some(wanted) => names.split(' ').position(|name| name == wanted).map(|id| id as u16),
        None => hex(rest),
    };
    match name.strip_prefix("ECAP") {
        Some(rest) => id(rest, EXTENDED).map(CapabilityId::Extended),
        None => {
            id(name.strip_prefix("CAP")?, STANDARD)?.try_into().ok().map(CapabilityId::Standard)
        }
    }
}

fn short_name(id: CapabilityId) -> String {
    let (prefix, id, names) = match id {
        CapabilityId::Standard(id) => ("CAP", id.into(), STANDARD),
        CapabilityId::Extended(id) => ("ECAP", id, EXTENDED),
    };
    let name = names.split(' ').nth(id.into()).filter(|&name| name != "-");
    name.map_or_else(|| format!("{prefix}{id:X}"), |name| format!("{prefix}_{name}"))
}
