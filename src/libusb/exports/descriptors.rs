//! A device's descriptors and strings, in libusb's structures.
//!
//! For a dock that the system's libusb cannot describe, we fetch the bytes and build the structures
//! ourselves. Each is built once and leaked, so the program's call to free it does nothing.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::time::Duration;

use nusb::descriptors::{ConfigurationDescriptor, EndpointDescriptor, InterfaceDescriptor};

use super::devices::{info, on_device};
use super::dispatch::{bulk_pipe, on_handle};
use super::tokens::Entry;
use super::{Out, Pointer, answer, fill, guarded};
use crate::libusb::codes::Code;
use crate::libusb::process;
use crate::usb::{DeviceInfo, Port, Setup};

const CONFIGURATION: u8 = 2;
const INTERFACE: u8 = 4;
const ENDPOINT: u8 = 5;
const BOS: u8 = 15;
const TIMEOUT: Duration = Duration::from_secs(1);

/// `struct libusb_device_descriptor`
#[repr(C)]
#[derive(Default)]
pub(super) struct Device {
    length: u8,
    kind: u8,
    usb_version: u16,
    pub class: [u8; 3],
    control_packet: u8,
    pub vendor_id: u16,
    pub product_id: u16,
    device_version: u16,
    strings: [u8; 3],
    configurations: u8,
}

/// libusb's structures for a configuration and an interface's setting: the descriptor's own bytes,
/// an array of its parts, and the descriptors after it that libusb does not know.
#[repr(C)]
struct Node<Part> {
    fields: [u8; 9],
    parts: *const Part,
    extra: Array<u8>,
}

type Configuration = Node<Array<Node<Endpoint>>>;

/// `struct libusb_endpoint_descriptor`
#[repr(C)]
struct Endpoint {
    fields: [u8; 9],
    extra: Array<u8>,
}

#[repr(C)]
struct Array<T> {
    first: *const T,
    len: c_int,
}

/// `struct libusb_bos_descriptor`, with room for as many capabilities as it can count.
#[repr(C)]
struct Bos {
    fields: [u8; 5],
    capabilities: [*const u8; u8::MAX as usize],
}

// The bytes from the wire serve as these structures' fields.
const _: () = assert!(cfg!(target_endian = "little"));

impl<T> FromIterator<T> for Array<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let items = Vec::from_iter(items).leak();
        let first = if items.is_empty() { std::ptr::null() } else { items.as_ptr() };
        Self { first, len: items.len() as c_int }
    }
}

/// Cuts a run of descriptors apart.
fn split(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let length = bytes.first().filter(|&&length| length >= 2)?;
        bytes.split_off(..usize::from(*length))
    })
}

/// The first descriptor, padded or cut to `N` bytes.
fn fields<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let own = split(bytes).next().unwrap_or_default();
    std::array::from_fn(|index| own.get(index).copied().unwrap_or(0))
}

/// The descriptors behind the first, up to the next interface or endpoint.
fn extra(bytes: &[u8]) -> Array<u8> {
    let unknown = split(bytes).skip(1).take_while(|it| !matches!(it[1], INTERFACE | ENDPOINT));
    unknown.flatten().copied().collect()
}

/// Programs index the parts by the count in the descriptor, so a wrong count from the device is
/// replaced by the true one.
fn node<Part>(bytes: &[u8], parts: impl Iterator<Item = Part>) -> Node<Part> {
    const COUNT: usize = 4;
    let (mut fields, parts) = (fields(bytes), Array::from_iter(parts.take(u8::MAX.into())));
    fields[COUNT] = parts.len as u8;
    Node { fields, parts: parts.first, extra: extra(bytes) }
}

fn build_configuration(bytes: &[u8]) -> Option<Configuration> {
    let endpoint = |it: EndpointDescriptor| Endpoint {
        fields: fields(it.as_bytes()),
        extra: extra(it.as_bytes()),
    };
    let setting = |it: InterfaceDescriptor| node(it.as_bytes(), it.endpoints().map(endpoint));
    let interfaces = ConfigurationDescriptor::new(bytes)?.interfaces();
    Some(node(bytes, interfaces.map(|interface| interface.alt_settings().map(setting).collect())))
}

fn build_bos(bytes: &[u8]) -> Option<Bos> {
    let mut bos = Bos { fields: fields(bytes), capabilities: [std::ptr::null(); _] };
    bos.fields[4] = 0;
    let capabilities = split(bytes).skip(1).filter(|capability| capability.len() >= 3);
    for (place, capability) in bos.capabilities.iter_mut().zip(capabilities) {
        *place = capability.to_vec().leak().as_ptr();
        bos.fields[4] += 1;
    }
    (bos.fields[1] == BOS).then_some(bos)
}

/// Asks the dock for a descriptor, on a connection that claims nothing.
fn fetch(dock: usize, kind: u8) -> Result<Vec<u8>, Code> {
    let target = process::lock()?.target(dock)?;
    let fetch = || -> crate::Result<_> {
        let mut port = Port::new(target.transport()?);
        let mut read = |length: u16| {
            let value = u16::from(kind) << 8;
            let setup = Setup { request_type: 0x80, request: 6, value, index: 0, length };
            let mut bytes = vec![0; length.into()];
            port.control_in(setup, &mut bytes, TIMEOUT).map(|_| bytes)
        };
        let head = read(5)?;
        read(u16::from_le_bytes([head[2], head[3]]))
    };
    fetch().map_err(|error| Code::from(&error))
}

/// Gives out the dock's descriptor of this `kind`, which is built at the first request.
fn offer<T>(
    dock: usize,
    kind: u8,
    build: fn(&[u8]) -> Option<T>,
    to: Out<Pointer>,
) -> Result<c_int, Code> {
    if let Some(&address) = process::lock()?.docks[dock].descriptors.get(&kind) {
        return to.store(address as Pointer);
    }
    let built = Box::into_raw(Box::new(build(&fetch(dock, kind)?).ok_or(Code::Io)?));
    let mut process = process::lock()?;
    process.docks[dock].descriptors.insert(kind, built as usize);
    process.own_descriptors.insert(built as usize);
    to.store(built.cast())
}

/// A dock has one configuration.
fn offer_configuration(dock: usize, is_first: bool, to: Out<Pointer>) -> Result<c_int, Code> {
    if is_first { offer(dock, CONFIGURATION, build_configuration, to) } else { Err(Code::NotFound) }
}

/// Fails for a descriptor that we have built, which the system's libusb must not be given to free.
fn require_foreign(descriptor: Pointer) -> Result<(), Code> {
    let is_own = process::lock()?.own_descriptors.contains(&(descriptor as usize));
    if is_own { Err(Code::NotFound) } else { Ok(()) }
}

/// A device's descriptor as the program sees it.
pub(super) fn describe(device: Pointer) -> Result<Device, Code> {
    let mut descriptor = Device::default();
    let place = Out(&raw mut descriptor);
    let theirs = |it| system!(libusb_get_device_descriptor(it, place));
    if on_device(device, theirs, |dock| place.store(standard_descriptor(&info(dock)?))) < 0 {
        return Err(Code::InvalidParam);
    }
    if let Some(Entry { dock, entry }) = Entry::of(device)? {
        let known = &mut process::lock()?.docks[dock];
        (descriptor.vendor_id, descriptor.product_id) = known.listing.read_ids(&known.info, entry);
    }
    Ok(descriptor)
}

/// The device descriptor that every firmware of a dock sends, without the IDs. It is not fetched,
/// because listing devices should cause no USB traffic.
fn standard_descriptor(dock: &DeviceInfo) -> Device {
    let (usb_version, control_packet) =
        if dock.speed.is_super() { (0x320, 9) } else { (0x200, 64) };
    Device {
        length: size_of::<Device>() as u8,
        kind: 1,
        usb_version,
        control_packet,
        device_version: dock.device_version,
        strings: [1, 2, 3],
        configurations: 1,
        ..Device::default()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_device_descriptor(device: Pointer, to: Out<Device>) -> c_int {
    answer(|| to.store(describe(device)?))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_active_config_descriptor(
    device: Pointer,
    to: Out<Pointer>,
) -> c_int {
    let theirs = |it| system!(libusb_get_active_config_descriptor(it, to));
    on_device(device, theirs, |dock| offer_configuration(dock, true, to))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_config_descriptor(
    device: Pointer,
    index: u8,
    to: Out<Pointer>,
) -> c_int {
    let theirs = |it| system!(libusb_get_config_descriptor(it, index, to));
    on_device(device, theirs, |dock| offer_configuration(dock, index == 0, to))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_config_descriptor_by_value(
    device: Pointer,
    value: u8,
    to: Out<Pointer>,
) -> c_int {
    let theirs = |it| system!(libusb_get_config_descriptor_by_value(it, value, to));
    on_device(device, theirs, |dock| offer_configuration(dock, value == 1, to))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_free_config_descriptor(descriptor: Pointer) {
    _ = guarded(|| {
        require_foreign(descriptor)
            .and_then(|()| system!(libusb_free_config_descriptor(descriptor)))
    });
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_bos_descriptor(handle: Pointer, to: Out<Pointer>) -> c_int {
    let theirs = || system!(libusb_get_bos_descriptor(handle, to));
    on_handle(handle, theirs, |dock| offer(dock, BOS, build_bos, to))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_free_bos_descriptor(descriptor: Pointer) {
    _ = guarded(|| {
        require_foreign(descriptor).and_then(|()| system!(libusb_free_bos_descriptor(descriptor)))
    });
}

/// An empty array of interface associations, since a dock has only one interface.
fn no_associations() -> Pointer {
    static EMPTY: [usize; 2] = [0; 2];
    EMPTY.as_ptr().cast_mut().cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_interface_association_descriptors(
    device: Pointer,
    index: u8,
    to: Out<Pointer>,
) -> c_int {
    let theirs = |it| system!(libusb_get_interface_association_descriptors(it, index, to));
    let ours = |_| if index == 0 { to.store(no_associations()) } else { Err(Code::NotFound) };
    on_device(device, theirs, ours)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_active_interface_association_descriptors(
    device: Pointer,
    to: Out<Pointer>,
) -> c_int {
    let theirs = |it| system!(libusb_get_active_interface_association_descriptors(it, to));
    on_device(device, theirs, |_| to.store(no_associations()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_free_interface_association_descriptors(array: Pointer) {
    let array = if array == no_associations() { null_mut() } else { array };
    answer(|| system!(libusb_free_interface_association_descriptors(array)))
}

fn packet_size(dock: usize, endpoint: u8) -> Result<c_int, Code> {
    bulk_pipe(endpoint).and(info(dock)).map(|info| info.speed.bulk_packet() as c_int)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_max_packet_size(device: Pointer, endpoint: u8) -> c_int {
    let theirs = |it| system!(libusb_get_max_packet_size(it, endpoint));
    on_device(device, theirs, |dock| packet_size(dock, endpoint))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_max_iso_packet_size(device: Pointer, endpoint: u8) -> c_int {
    let theirs = |it| system!(libusb_get_max_iso_packet_size(it, endpoint));
    on_device(device, theirs, |dock| packet_size(dock, endpoint))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_max_alt_packet_size(
    device: Pointer,
    interface: c_int,
    setting: c_int,
    endpoint: u8,
) -> c_int {
    let theirs = |it| system!(libusb_get_max_alt_packet_size(it, interface, setting, endpoint));
    let ours =
        |dock| if interface == 0 { packet_size(dock, endpoint) } else { Err(Code::NotFound) };
    on_device(device, theirs, ours)
}

/// Stores the manufacturer (0), product (1) or serial number (2) as a C string in ASCII, and
/// returns its length. It comes from the system's cache, since asking the field firmware for its
/// serial number overwrites the buffer that a TLP stream uses.
///
/// # Safety
/// `to` must be null, or have that `room`.
unsafe fn store_string(dock: usize, which: c_int, to: *mut u8, room: c_int) -> Result<c_int, Code> {
    let DeviceInfo { manufacturer, product, serial, .. } = info(dock)?;
    let room = usize::try_from(room).ok().filter(|&room| room > 0 && !to.is_null());
    let (which, room) = usize::try_from(which).ok().zip(room).ok_or(Code::InvalidParam)?;
    let text = [manufacturer, product, serial].into_iter().nth(which);
    let text = text.unwrap_or_default().replace(|c: char| !c.is_ascii(), "?");
    let text: Vec<_> = text.bytes().take(room - 1).chain([0]).collect();
    // SAFETY: the caller vouches for the room.
    Ok(unsafe { fill(to, room, &text) } as c_int - 1)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_string_descriptor_ascii(
    handle: Pointer,
    index: u8,
    to: *mut u8,
    room: c_int,
) -> c_int {
    let theirs = || system!(libusb_get_string_descriptor_ascii(handle, index, to, room));
    // SAFETY: the caller has that room.
    on_handle(handle, theirs, |dock| unsafe {
        store_string(dock, c_int::from(index) - 1, to, room)
    })
}

/// Unlike `libusb_get_string_descriptor_ascii`, this counts the final zero in the length.
#[unsafe(no_mangle)]
unsafe extern "C" fn libusb_get_device_string(
    device: Pointer,
    which: c_int,
    to: *mut u8,
    room: c_int,
) -> c_int {
    let theirs = |it| system!(libusb_get_device_string(it, which, to, room));
    // SAFETY: the caller has that room.
    on_device(device, theirs, |dock| Ok(unsafe { store_string(dock, which, to, room) }? + 1))
}
