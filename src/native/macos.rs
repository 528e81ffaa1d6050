//! The PCI functions in macOS's I/O Registry.
#![allow(unsafe_code)]

use core_foundation::base::{CFType, TCFType, kCFAllocatorDefault};
use core_foundation::data::CFData;
use core_foundation::string::CFString;
use io_kit_sys::types::io_object_t;
use io_kit_sys::{
    IOIteratorNext, IOObjectRelease, IORegistryEntryCreateCFProperty, IOServiceGetMatchingServices,
    IOServiceMatching,
};

use super::HostFunction;
use crate::pci::Address;
use crate::{Error, ErrorKind, Layer, Result};

const DEFAULT_MAIN_PORT: u32 = 0;

/// One reference to an IOKit object.
struct Object(io_object_t);

impl Object {
    /// The first dword of a property that holds bytes.
    fn dword(&self, key: &str) -> Option<u32> {
        let key = CFString::new(key);
        // SAFETY: the entry and the key are alive, and a result that is not null is ours to
        // release.
        let value = unsafe {
            let key = key.as_concrete_TypeRef();
            let value = IORegistryEntryCreateCFProperty(self.0, key, kCFAllocatorDefault, 0);
            (!value.is_null()).then(|| CFType::wrap_under_create_rule(value))?
        };
        value.downcast_into::<CFData>()?.first_chunk().copied().map(u32::from_le_bytes)
    }

    fn function(&self) -> Option<HostFunction> {
        // Open Firmware's encoding of a configuration address.
        let [_, slot, bus, _] = self.dword("reg")?.to_le_bytes();
        Some(HostFunction {
            address: Address::new(bus, slot >> 3, slot & 7),
            vendor: self.dword("vendor-id")? as u16,
            device: self.dword("device-id")? as u16,
            class: self.dword("class-code")?,
            driver: None,
        })
    }
}

impl Drop for Object {
    fn drop(&mut self) {
        // SAFETY: this is the one reference that IOKit gave us.
        unsafe { IOObjectRelease(self.0) };
    }
}

pub(super) fn scan() -> Result<Vec<HostFunction>> {
    let mut iterator = 0;
    // SAFETY: the name ends in a NUL, and the second call consumes the dictionary from the first.
    let status = unsafe {
        let matching = IOServiceMatching(c"IOPCIDevice".as_ptr());
        IOServiceGetMatchingServices(DEFAULT_MAIN_PORT, matching, &mut iterator)
    };
    if status != 0 {
        let message = format!("IOKit refused to list PCI devices, with status {status:#x}");
        return Err(Error::new(Layer::Native, ErrorKind::Io, message));
    }
    let iterator = Object(iterator);
    // SAFETY: the iterator is alive, or null if nothing matched, for which IOKit returns null.
    let next = || Some(unsafe { IOIteratorNext(iterator.0) }).filter(|&entry| entry != 0);
    Ok(std::iter::from_fn(next).filter_map(|entry| Object(entry).function()).collect())
}
