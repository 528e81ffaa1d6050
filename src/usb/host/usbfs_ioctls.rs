//! The calls of usbfs, Linux's interface for USB drivers in user space.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_uint, c_void};
use std::fs::File;
use std::ptr::{NonNull, null_mut};

use memmap2::{MmapMut, MmapOptions};
use rustix::io::Errno;
use rustix::ioctl::{IntegerSetter, NoArg, Opcode, Setter, Updater, ioctl, opcode};

use crate::usb::Buffer;

type Result<T, E = Errno> = std::result::Result<T, E>;

const SET_INTERFACE: Opcode = opcode::read::<[c_uint; 2]>(b'U', 4);
const SET_CONFIGURATION: Opcode = opcode::read::<c_uint>(b'U', 5);
const SUBMIT: Opcode = opcode::read::<Urb>(b'U', 10);
const DISCARD: Opcode = opcode::none(b'U', 11);
const REAP: Opcode = opcode::write::<usize>(b'U', 13);
const CLAIM: Opcode = opcode::read::<c_uint>(b'U', 15);
const RELEASE: Opcode = opcode::read::<c_uint>(b'U', 16);
const TO_DRIVER: Opcode = opcode::read_write::<DriverCall>(b'U', 18);
const RESET: Opcode = opcode::none(b'U', 20);
const CLEAR_HALT: Opcode = opcode::read::<c_uint>(b'U', 21);
const DETACH: Opcode = opcode::none(b'U', 22);
const ATTACH: Opcode = opcode::none(b'U', 23);

/// `struct usbdevfs_urb`: the kernel's description of one transfer.
#[repr(C)]
#[derive(Default)]
struct Urb {
    kind: u8,
    endpoint: u8,
    status: c_int,
    flags: c_uint,
    buffer: usize,
    length: c_int,
    moved: c_int,
    unused: [c_int; 4],
    context: usize,
}

/// `struct usbdevfs_ioctl`
#[repr(C)]
struct DriverCall {
    interface: c_int,
    code: c_int,
    data: *mut c_void,
}

/// A transfer that the kernel knows by the address of its `Urb`.
struct Submitted {
    id: u64,
    urb: NonNull<Urb>,
    bytes: Buffer,
}

// SAFETY: `urb` is owned, as a `Box` would own it.
unsafe impl Send for Submitted {}

impl Drop for Submitted {
    fn drop(&mut self) {
        // SAFETY: it came from a `Box`. The kernel writes to it only within `Usbfs::reap`.
        drop(unsafe { Box::from_raw(self.urb.as_ptr()) });
    }
}

/// A transfer that the kernel has given back.
pub(super) struct Reaped {
    pub id: u64,
    pub bytes: Buffer,
    /// Not counting a setup packet.
    pub moved: usize,
    pub status: Result<()>,
}

/// An open device. It owns the memory of its transfers for as long as it can reap them.
pub(super) struct Usbfs {
    pub file: File,
    submitted: Vec<Submitted>,
}

impl Usbfs {
    pub fn new(file: File) -> Self {
        Self { file, submitted: Vec::new() }
    }

    /// Moves all of `bytes`, which on endpoint 0 start with the setup packet.
    pub fn submit(
        &mut self,
        id: u64,
        endpoint: u8,
        mut bytes: Buffer,
    ) -> Result<(), (Errno, Buffer)> {
        const CONTROL: u8 = 2;
        const BULK: u8 = 3;
        let Ok(length) = bytes.len().try_into() else { return Err((Errno::INVAL, bytes)) };
        let kind = if endpoint == 0 { CONTROL } else { BULK };
        let buffer = bytes.as_mut_ptr().expose_provenance();
        let urb = Box::new(Urb { kind, endpoint, buffer, length, ..Urb::default() });
        let mut transfer = Submitted { id, urb: Box::leak(urb).into(), bytes };
        let address = transfer.urb.as_ptr().expose_provenance();
        // SAFETY: the description and its bytes stay where they are until they have been reaped.
        match unsafe { ioctl(&self.file, IntegerSetter::<SUBMIT>::new_usize(address)) } {
            Ok(()) => self.submitted.push(transfer),
            Err(cause) => return Err((cause, std::mem::take(&mut transfer.bytes))),
        }
        Ok(())
    }

    /// Takes back any transfer that has ended. It fails with `AGAIN` if none has.
    pub fn reap(&mut self) -> Result<Reaped> {
        let mut address = 0_usize;
        // SAFETY: the kernel writes to `address`, and to one of `submitted`, which is not borrowed.
        unsafe { ioctl(&self.file, Updater::<REAP, _>::new(&mut address)) }?;
        let place = self.submitted.iter().position(|it| it.urb.addr().get() == address);
        let mut transfer = self.submitted.remove(place.ok_or(Errno::AGAIN)?);
        // SAFETY: the kernel has done with it.
        let &Urb { status, moved, .. } = unsafe { transfer.urb.as_ref() };
        Ok(Reaped {
            id: transfer.id,
            bytes: std::mem::take(&mut transfer.bytes),
            moved: moved.try_into().unwrap_or(0),
            status: if status < 0 { Err(Errno::from_raw_os_error(-status)) } else { Ok(()) },
        })
    }

    /// Ends a transfer early, and waits for the host controller to let go of it.
    pub fn discard(&self, id: u64) {
        let Some(transfer) = self.submitted.iter().find(|it| it.id == id) else { return };
        let address = transfer.urb.addr().get();
        // SAFETY: the kernel only compares the address. It refuses if the transfer has ended.
        _ = unsafe { ioctl(&self.file, IntegerSetter::<DISCARD>::new_usize(address)) };
    }

    /// Memory that the host controller reaches directly, if the kernel has any left.
    pub fn map(&self, len: usize) -> Option<MmapMut> {
        // SAFETY: the pages are new and zeroed, and change only in a transfer, which owns them.
        unsafe { MmapOptions::new().len(len).map_mut(&self.file) }.ok()
    }

    pub fn set_configuration(&self, value: c_uint) -> Result<()> {
        self.tell::<SET_CONFIGURATION, _>(value)
    }

    pub fn claim(&self) -> Result<()> {
        self.tell::<CLAIM, c_uint>(0)
    }

    pub fn release(&self) -> Result<()> {
        self.tell::<RELEASE, c_uint>(0)
    }

    pub fn select_first_setting(&self) -> Result<()> {
        self.tell::<SET_INTERFACE, [c_uint; 2]>([0, 0])
    }

    pub fn clear_halt(&self, endpoint: u8) -> Result<()> {
        self.tell::<CLEAR_HALT, c_uint>(endpoint.into())
    }

    /// Gives the interface to its kernel driver, or takes it from that driver.
    pub fn set_driver_attached(&self, is_attached: bool) -> Result<()> {
        let code = if is_attached { ATTACH } else { DETACH } as c_int;
        self.tell::<TO_DRIVER, _>(DriverCall { interface: 0, code, data: null_mut() })
    }

    pub fn reset(&self) -> Result<()> {
        // SAFETY: this call takes no argument.
        unsafe { ioctl(&self.file, NoArg::<RESET>::new()) }
    }

    fn tell<const CALL: Opcode, T>(&self, value: T) -> Result<()> {
        const { assert!((CALL as usize >> 16) & 0x1fff == size_of::<T>()) };
        // SAFETY: the calls that come here only read their argument, whose size has been checked.
        unsafe { ioctl(&self.file, Setter::<CALL, T>::new(value)) }
    }
}
