//! Finding, describing, opening and setting up the dock.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use super::{checked, counted, entry_of, fill, guarded, token};
use crate::libusb::codes::Code;
use crate::libusb::listing::other_ids;
use crate::libusb::process::enter;
use crate::usb::{DeviceInfo, Operation, Pipe, Speed};

/// `struct libusb_device_descriptor`
#[repr(C)]
struct DeviceDescriptor {
    length: u8,
    kind: u8,
    usb_version: u16,
    class: [u8; 3],
    control_packet: u8,
    vendor_id: u16,
    product_id: u16,
    device_version: u16,
    strings: [u8; 3],
    configurations: u8,
}

/// The dock's entries, if it is attached, and then null pointers.
type DeviceList = [*mut c_void; 3];

fn info() -> Result<DeviceInfo, Code> {
    enter()?.info()
}

fn perform(handle: *mut c_void, operation: Operation) -> Result<(), Code> {
    if handle.is_null() { Err(Code::InvalidParam) } else { enter()?.perform(operation) }
}

/// Of a dock's interfaces, settings and configurations, the firmware serves one each.
fn require(given: c_int, only: c_int) -> Result<(), Code> {
    if given == only { Ok(()) } else { Err(Code::NotFound) }
}

pub(super) fn bulk_pipe(endpoint: u8) -> Result<Pipe, Code> {
    let pipes = [Pipe::BulkOut, Pipe::BulkIn];
    pipes.into_iter().find(|pipe| pipe.endpoint() == endpoint).ok_or(Code::NotFound)
}

/// The bus and the ports of a real dock. Any other is on port 1 of bus 1.
fn place() -> Vec<u8> {
    let numbers = |info: DeviceInfo| -> Option<Vec<u8>> {
        info.location.strip_prefix("usb:")?.split(['-', '.']).map(|n| n.parse().ok()).collect()
    };
    guarded(info).ok().and_then(numbers).unwrap_or(vec![1, 1])
}

#[unsafe(no_mangle)]
extern "C" fn libusb_get_device_list(
    _context: *mut c_void,
    list: Option<&mut *mut DeviceList>,
) -> isize {
    counted(|| {
        let list = list.ok_or(Code::InvalidParam)?;
        let mut hub = enter()?;
        let entries = hub.info().map_or(0..0, |dock| hub.listing.entries(&dock));
        let mut devices = entries.clone().map(token);
        *list = Box::into_raw(Box::new([(); 3].map(|()| devices.next().unwrap_or(null_mut()))));
        Ok(entries.len())
    }) as isize
}

#[unsafe(no_mangle)]
extern "C" fn libusb_free_device_list(list: Option<Box<DeviceList>>, _unref: c_int) {
    drop(list);
}

#[unsafe(no_mangle)]
extern "C" fn libusb_ref_device(device: *mut c_void) -> *mut c_void {
    _ = guarded(|| Ok(enter()?.listing.take(entry_of(device))));
    device
}

#[unsafe(no_mangle)]
extern "C" fn libusb_unref_device(_device: *mut c_void) {}

#[unsafe(no_mangle)]
extern "C" fn libusb_get_device(handle: *mut c_void) -> *mut c_void {
    handle
}

#[unsafe(no_mangle)]
extern "C" fn libusb_get_device_descriptor(
    device: *mut c_void,
    descriptor: Option<&mut DeviceDescriptor>,
) -> c_int {
    checked(|| {
        let info = info()?;
        let (vendor_id, product_id) = enter()?.listing.ids(&info, entry_of(device));
        let (usb_version, control_packet) =
            if info.speed.is_super() { (0x0320, 9) } else { (0x0200, 64) };
        *descriptor.ok_or(Code::InvalidParam)? = DeviceDescriptor {
            length: size_of::<DeviceDescriptor>() as u8,
            kind: 1,
            usb_version,
            class: [0; 3],
            control_packet,
            vendor_id,
            product_id,
            device_version: info.device_version,
            strings: [1, 2, 3],
            configurations: 1,
        };
        Ok(())
    })
}

/// The strings come from the system's cache, since asking the field firmware for its serial number
/// spoils a stream.
#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_string_descriptor_ascii(
    _handle: *mut c_void,
    index: u8,
    data: *mut u8,
    room: c_int,
) -> c_int {
    counted(|| {
        let DeviceInfo { manufacturer, product, serial, .. } = info()?;
        let room = usize::try_from(room).ok().filter(|&room| room > 0 && !data.is_null());
        let (index, room) = index.checked_sub(1).zip(room).ok_or(Code::InvalidParam)?;
        let text = [manufacturer, product, serial].into_iter().nth(index.into());
        let text = text.unwrap_or_default().replace(|c: char| !c.is_ascii(), "?");
        let text: Vec<_> = text.bytes().take(room - 1).chain([0]).collect();
        // SAFETY: the caller has that room.
        Ok(unsafe { fill(data, room, &text) } - 1)
    })
}

#[unsafe(no_mangle)]
extern "C" fn libusb_get_bus_number(_device: *mut c_void) -> u8 {
    place()[0]
}

/// Programs tell docks apart by bus and address, so this is made from the ports.
#[unsafe(no_mangle)]
extern "C" fn libusb_get_device_address(_device: *mut c_void) -> u8 {
    place()[1..].iter().fold(0, |sum, &port| (sum * 16 + u16::from(port)) % 127) as u8 + 1
}

#[unsafe(no_mangle)]
extern "C" fn libusb_get_port_number(_device: *mut c_void) -> u8 {
    place().pop().unwrap_or_default()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_port_numbers(
    _device: *mut c_void,
    ports: *mut u8,
    room: c_int,
) -> c_int {
    counted(|| {
        let path = &place()[1..];
        // SAFETY: the caller has that room.
        let stored = unsafe { fill(ports, room.try_into().unwrap_or(0), path) };
        if stored == path.len() { Ok(stored) } else { Err(Code::Overflow) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn libusb_get_device_speed(_device: *mut c_void) -> c_int {
    guarded(info).map_or(0, |info| match info.speed {
        Speed::Full => 2,
        Speed::High => 3,
        Speed::Super => 4,
        Speed::SuperPlus => 5,
    })
}

#[unsafe(no_mangle)]
extern "C" fn libusb_get_max_packet_size(_device: *mut c_void, endpoint: u8) -> c_int {
    counted(|| bulk_pipe(endpoint).and(info()).map(|info| info.speed.bulk_packet()))
}

#[unsafe(no_mangle)]
extern "C" fn libusb_open(device: *mut c_void, handle: Option<&mut *mut c_void>) -> c_int {
    checked(|| {
        let handle = handle.filter(|_| !device.is_null()).ok_or(Code::InvalidParam)?;
        open(entry_of(device)).map(|opened| *handle = opened)
    })
}

fn open(entry: usize) -> Result<*mut c_void, Code> {
    let mut hub = enter()?;
    hub.open().map(|()| token(hub.listing.take(entry)))
}

/// A dock answers to the IDs of any build of the field firmware.
#[unsafe(no_mangle)]
extern "C" fn libusb_open_device_with_vid_pid(
    _context: *mut c_void,
    vendor_id: u16,
    product_id: u16,
) -> *mut c_void {
    let opened = guarded(|| {
        let dock = info()?;
        let entries = [Some((dock.vendor_id, dock.product_id)), other_ids(&dock)];
        let entry = entries.iter().position(|&ids| ids == Some((vendor_id, product_id)));
        open(entry.ok_or(Code::NotFound)?)
    });
    opened.unwrap_or(null_mut())
}

#[unsafe(no_mangle)]
extern "C" fn libusb_close(handle: *mut c_void) {
    if !handle.is_null() {
        checked(|| enter().map(|mut hub| hub.close()));
    }
}

#[unsafe(no_mangle)]
extern "C" fn libusb_get_configuration(_handle: *mut c_void, value: Option<&mut c_int>) -> c_int {
    checked(|| value.map(|value| *value = 1).ok_or(Code::InvalidParam))
}

#[unsafe(no_mangle)]
extern "C" fn libusb_set_configuration(handle: *mut c_void, value: c_int) -> c_int {
    checked(|| require(value, 1).and_then(|()| perform(handle, Operation::Configure)))
}

#[unsafe(no_mangle)]
extern "C" fn libusb_claim_interface(handle: *mut c_void, interface: c_int) -> c_int {
    checked(|| require(interface, 0).and_then(|()| perform(handle, Operation::Claim)))
}

/// The dock stays claimed until its last handle is closed.
#[unsafe(no_mangle)]
extern "C" fn libusb_release_interface(_handle: *mut c_void, interface: c_int) -> c_int {
    checked(|| require(interface, 0).and_then(|()| enter()?.release()))
}

#[unsafe(no_mangle)]
extern "C" fn libusb_set_interface_alt_setting(
    handle: *mut c_void,
    interface: c_int,
    setting: c_int,
) -> c_int {
    checked(|| {
        require(interface, 0)?;
        require(setting, 0).or(Err(Code::NotSupported))?;
        perform(handle, Operation::SelectSetting)
    })
}

#[unsafe(no_mangle)]
extern "C" fn libusb_clear_halt(handle: *mut c_void, endpoint: u8) -> c_int {
    checked(|| perform(handle, Operation::ClearHalt(bulk_pipe(endpoint)?)))
}

#[unsafe(no_mangle)]
extern "C" fn libusb_reset_device(handle: *mut c_void) -> c_int {
    checked(|| perform(handle, Operation::Reset))
}

/// No driver binds to a dock. An enclosure that one holds fails at its claim, which says why.
#[unsafe(no_mangle)]
extern "C" fn libusb_kernel_driver_active(_handle: *mut c_void, _interface: c_int) -> c_int {
    0
}

#[unsafe(no_mangle)]
extern "C" fn libusb_detach_kernel_driver(_handle: *mut c_void, _interface: c_int) -> c_int {
    Code::NotFound as c_int
}

#[unsafe(no_mangle)]
extern "C" fn libusb_set_auto_detach_kernel_driver(_handle: *mut c_void, _enable: c_int) -> c_int {
    0
}
