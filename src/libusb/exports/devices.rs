//! The device list, and where a device is attached.
//!
//! The system's libusb lists a real dock too, as a device that we call its *twin*. The program must
//! not open that, so its list has our token for the dock in the twin's place. The twin still
//! answers whatever needs no handle, such as the bus number. We answer for a dock that has no twin:
//! one that is simulated, or on a system without libusb.

use std::ffi::{c_int, c_ulong};
use std::ptr::null_mut;

use super::dispatch::of_system;
use super::tokens::Entry;
use super::{Answer, Out, Pointer, answer, fill};
use crate::libusb::codes::Code;
use crate::libusb::process::{self, Process};
use crate::usb::{DeviceInfo, Speed};

/// The body of a function about `device`. It runs `theirs` on a device of the system's libusb, or
/// on a dock's twin. If a dock has no twin, or the system's libusb lacks the function, it runs
/// `ours`.
pub(super) fn on_device<T: Answer>(
    device: Pointer,
    theirs: impl FnOnce(Pointer) -> Result<T, Code>,
    ours: impl FnOnce(usize) -> Result<T, Code>,
) -> T {
    answer(|| {
        let Some(Entry { dock, .. }) = Entry::of(device)? else { return theirs(device) };
        let twin = process::lock()?.docks[dock].twins.values().next().map(|&it| add_reference(it));
        let outcome = twin.ok_or(Code::NotFound).and_then(theirs);
        twin.into_iter().for_each(drop_reference);
        outcome.or_else(|_| ours(dock))
    })
}

pub(super) fn info(dock: usize) -> Result<DeviceInfo, Code> {
    Ok(process::lock()?.docks[dock].info.clone())
}

fn add_reference(twin: usize) -> Pointer {
    system!(libusb_ref_device(twin as Pointer)).unwrap_or(null_mut())
}

fn drop_reference(twin: Pointer) {
    _ = system!(libusb_unref_device(twin));
}

/// Drops our references to the twins in `context`, which is about to end.
pub(super) fn forget_twins(process: &mut Process, context: Pointer) {
    let twins = process.docks.iter_mut().filter_map(|dock| dock.twins.remove(&(context as usize)));
    twins.for_each(|twin| drop_reference(twin as Pointer));
}

/// The port of a device of the system's libusb, as a selector such as `usb:2-1.4`.
pub(super) fn location(device: Pointer) -> String {
    let mut ports = [0; 7];
    let count = system!(libusb_get_port_numbers(device, ports.as_mut_ptr(), ports.len() as c_int));
    let count = count.map_or(0, |count| count.try_into().unwrap_or(0));
    let ports = Vec::from_iter(ports.iter().take(count).map(u8::to_string));
    format!("usb:{}-{}", system!(libusb_get_bus_number(device)).unwrap_or(0), ports.join("."))
}

/// What the program sees in place of `device`, which the system's libusb has listed in `context`.
/// If it is one of `docks`, it becomes that dock's twin, the dock is taken out of `docks`, and the
/// program sees the dock's tokens. A dock that the selector leaves out is not shown at all.
pub(super) fn shown_as(
    context: Pointer,
    device: Pointer,
    docks: &mut Vec<usize>,
) -> Result<Vec<Pointer>, Code> {
    let location = location(device);
    let mut process = process::lock()?;
    let Some(place) = docks.iter().position(|&it| process.docks[it].info.location == location)
    else {
        return Ok(Vec::from_iter((!process.hidden.contains(&location)).then_some(device)));
    };
    let dock = docks.remove(place);
    let earlier =
        process.docks[dock].twins.insert(context as usize, add_reference(device as usize) as usize);
    earlier.into_iter().for_each(|twin| drop_reference(twin as Pointer));
    Ok(entries(&mut process, dock))
}

pub(super) fn entries(process: &mut Process, dock: usize) -> Vec<Pointer> {
    let known = &mut process.docks[dock];
    known.listing.list(&known.info).map(|entry| Entry { dock, entry }.device()).collect()
}

/// The devices that the program sees. This holds a reference to each that is the system's libusb's.
pub(super) struct Devices(pub Vec<Pointer>);

impl Devices {
    pub fn list(context: Pointer) -> Result<Self, Code> {
        let (mut docks, mut devices) = (process::scan()?, Self(Vec::new()));
        let mut list = null_mut();
        if let Ok(context) = of_system(context)
            && system!(libusb_get_device_list(context, Out(&raw mut list)))? >= 0
        {
            // SAFETY: the system's libusb has made the list, with a reference to each device.
            let all = Self(unsafe { take_list(list) });
            for &device in &all.0 {
                let shown = shown_as(context, device, &mut docks)?;
                if shown == [device] {
                    add_reference(device as usize);
                }
                devices.0.extend(shown);
            }
        }
        let mut process = process::lock()?;
        let without_twins = docks.into_iter().flat_map(|dock| entries(&mut process, dock));
        devices.0.splice(..0, without_twins);
        Ok(devices)
    }
}

impl Drop for Devices {
    fn drop(&mut self) {
        self.0.drain(..).filter(|&it| matches!(Entry::of(it), Ok(None))).for_each(drop_reference);
    }
}

/// Frees a device list, and returns what it held.
///
/// # Safety
/// It must come from `malloc`, and end with a null pointer.
unsafe fn take_list(list: *mut Pointer) -> Vec<Pointer> {
    // SAFETY: the caller vouches for both.
    unsafe {
        let devices = (0..).map(|index| *list.add(index)).take_while(|it| !it.is_null()).collect();
        libc::free(list.cast());
        devices
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_device_list(context: Pointer, list: Out<*mut Pointer>) -> isize {
    answer(|| {
        list.store(null_mut())?;
        let mut devices = Devices::list(context)?;
        let count = devices.0.len();
        // SAFETY: the memory is new, and has room for the devices and a null pointer.
        let memory = unsafe {
            let memory = libc::calloc(count + 1, size_of::<Pointer>()).cast::<Pointer>();
            fill(memory, count, &devices.0);
            memory.as_mut().ok_or(Code::NoMemory)?
        };
        // The references now belong to the program's list.
        devices.0.clear();
        list.store(memory).map(|_| count as isize)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_free_device_list(list: *mut Pointer, unreference: c_int) {
    if !list.is_null() {
        // SAFETY: it came from `libusb_get_device_list`.
        let devices = unsafe { take_list(list) };
        drop((unreference != 0).then(|| Devices(devices)));
    }
}

/// A dock's tokens last as long as the process, so references to them are not counted.
#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_ref_device(device: Pointer) -> Pointer {
    answer(|| match Entry::of(device)? {
        Some(Entry { dock, entry }) => {
            process::lock()?.docks[dock].listing.keep(entry);
            Ok(device)
        }
        None => system!(libusb_ref_device(device)),
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_unref_device(device: Pointer) {
    if matches!(Entry::of(device), Ok(None)) {
        drop_reference(device);
    }
}

/// The bus and the ports of a real dock. A simulated one is on port 1 of bus 1.
fn place(dock: usize) -> Result<Vec<u8>, Code> {
    let numbers = |location: &str| -> Option<Vec<u8>> {
        location.strip_prefix("usb:")?.split(['-', '.']).map(|n| n.parse().ok()).collect()
    };
    Ok(numbers(&info(dock)?.location).unwrap_or(vec![1, 1]))
}

/// A USB address for a dock that has no twin. Programs tell docks apart by bus and address, so it
/// is made from the ports. It counts down from 127, away from those that the system gives out from
/// 1.
fn address(dock: usize) -> Result<u8, Code> {
    Ok(127
        - place(dock)?[1..].iter().fold(0, |sum, &port| (sum * 16 + u16::from(port)) % 127) as u8)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_bus_number(device: Pointer) -> u8 {
    on_device(device, |it| system!(libusb_get_bus_number(it)), |dock| Ok(place(dock)?[0]))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_device_address(device: Pointer) -> u8 {
    on_device(device, |it| system!(libusb_get_device_address(it)), address)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_session_data(device: Pointer) -> c_ulong {
    let ours = |dock| Ok(u16::from_be_bytes([place(dock)?[0], address(dock)?]).into());
    on_device(device, |it| system!(libusb_get_session_data(it)), ours)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_parent(device: Pointer) -> Pointer {
    on_device(device, |it| system!(libusb_get_parent(it)), |_| Ok(null_mut()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_port_number(device: Pointer) -> u8 {
    let ours = |dock| place(dock)?.pop().ok_or(Code::NotFound);
    on_device(device, |it| system!(libusb_get_port_number(it)), ours)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_port_numbers(device: Pointer, to: *mut u8, room: c_int) -> c_int {
    let ours = |dock| {
        let ports = &place(dock)?[1..];
        // SAFETY: the caller has that room.
        let stored = unsafe { fill(to, room.try_into().unwrap_or(0), ports) };
        if stored == ports.len() { Ok(stored as c_int) } else { Err(Code::Overflow) }
    };
    on_device(device, |it| system!(libusb_get_port_numbers(it, to, room)), ours)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_port_path(
    _context: Pointer,
    device: Pointer,
    to: *mut u8,
    room: u8,
) -> c_int {
    // SAFETY: this is that function's older name.
    unsafe { libusb_get_port_numbers(device, to, room.into()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_device_speed(device: Pointer) -> c_int {
    let ours = |dock| {
        Ok(match info(dock)?.speed {
            Speed::Full => 2,
            Speed::High => 3,
            Speed::Super => 4,
            Speed::SuperPlus => 5,
        })
    };
    on_device(device, |it| system!(libusb_get_device_speed(it)), ours)
}
