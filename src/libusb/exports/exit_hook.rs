//! Sending held writes when a program ends by `_exit`, as every worker of Python's
//! `multiprocessing` does.
//!
//! `_exit` runs no handlers, and a library that was loaded by `dlopen` cannot take its place by
//! name. But the executable and each library call it through a slot of their global offset table,
//! which the linker has filled in. We find those slots by the ELF relocations, and put our own
//! function there. A library that is loaded later, or code that calls the kernel itself, escapes
//! this.

use std::ffi::{CStr, c_char, c_int};
use std::slice;
use std::sync::Once;

use libc::{Elf64_Sym, PROT_READ, PROT_WRITE, PT_DYNAMIC, PT_GNU_RELRO, PT_LOAD, dl_phdr_info};

use super::Pointer;
use crate::libusb::process;

// Tags of an ELF file's dynamic section: DT_STRTAB, DT_SYMTAB, DT_PLTREL and DT_RELA.
const STRINGS: usize = 5;
const SYMBOLS: usize = 6;
const ENTRY_KIND: usize = 20;
const WITH_ADDEND: usize = 7;
/// The tags for the start and the size of each table of relocations: first that for calls
/// (DT_JMPREL, DT_PLTRELSZ), then that for the rest (DT_RELA, DT_RELASZ).
const TABLES: [(usize, usize); 2] = [(23, 2), (WITH_ADDEND, 8)];

/// `Elf64_Rela`: a place that the linker fills in.
#[repr(C)]
struct Relocation {
    offset: usize,
    kind_and_symbol: usize,
    addend: isize,
}

/// The kinds of relocation that store a function's plain address: GLOB_DAT and JUMP_SLOT.
const KINDS: &[u32] = if cfg!(target_arch = "x86_64") {
    &[6, 7]
} else if cfg!(target_arch = "aarch64") {
    &[1025, 1026]
} else {
    &[]
};

pub(super) fn install() {
    static ONCE: Once = Once::new();
    // SAFETY: the callback takes no data.
    ONCE.call_once(|| _ = unsafe { libc::dl_iterate_phdr(Some(redirect), std::ptr::null_mut()) });
}

extern "C" fn finish_and_exit(status: c_int) {
    process::finish();
    // SAFETY: this is all that `_exit` does. Calling `_exit` itself would lead back here.
    unsafe { libc::syscall(libc::SYS_exit_group, status) };
}

/// Redirects the calls to `_exit` of one loaded file. It returns 0 to go on to the next file.
unsafe extern "C" fn redirect(file: *mut dl_phdr_info, _size: usize, _data: Pointer) -> c_int {
    // SAFETY: the linker describes a file that it has loaded, and keeps it loaded meanwhile.
    let (base, segments) = unsafe {
        let file = &*file;
        (file.dlpi_addr as usize, slice::from_raw_parts(file.dlpi_phdr, file.dlpi_phnum.into()))
    };
    let spans = |kind| {
        let found = segments.iter().filter(move |segment| segment.p_type == kind);
        found.map(|it| base + it.p_vaddr as usize..base + (it.p_vaddr + it.p_memsz) as usize)
    };
    let Some(dynamic) = spans(PT_DYNAMIC).next() else { return 0 };
    // SAFETY: that segment is mapped, and holds pairs of a tag and a value.
    let tags =
        unsafe { slice::from_raw_parts(dynamic.start as *const [usize; 2], dynamic.len() / 16) };
    let value = |tag| Some(tags.iter().take_while(|it| it[0] != 0).find(|it| it[0] == tag)?[1]);
    // glibc has added the file's base to these addresses, and musl has not.
    let address = |tag| {
        let candidates = [value(tag)?, value(tag)?.wrapping_add(base)];
        candidates.into_iter().find(|it| spans(PT_LOAD).any(|span| span.contains(it)))
    };
    let (Some(strings), Some(symbols)) = (address(STRINGS), address(SYMBOLS)) else { return 0 };
    if value(ENTRY_KIND).is_some_and(|kind| kind != WITH_ADDEND) {
        return 0;
    }
    let page = rustix::param::page_size();
    for (start, size) in TABLES.iter().filter_map(|it| address(it.0).zip(value(it.1))) {
        let count = size / size_of::<Relocation>();
        // SAFETY: the linker has worked through the same table.
        let table = unsafe { slice::from_raw_parts(start as *const Relocation, count) };
        for entry in table.iter().filter(|it| KINDS.contains(&(it.kind_and_symbol as u32))) {
            // SAFETY: and it has looked up the same symbol and name.
            let name = unsafe {
                let symbol = &*(symbols as *const Elf64_Sym).add(entry.kind_and_symbol >> 32);
                CStr::from_ptr((strings + symbol.st_name as usize) as *const c_char)
            };
            if name == c"_exit" || name == c"_Exit" {
                let place = base + entry.offset;
                // The linker makes the whole pages of that segment read-only.
                let is_sealed = spans(PT_GNU_RELRO)
                    .any(|span| (span.start / page..span.end / page).contains(&(place / page)));
                // SAFETY: the place holds the address of a function of the same type.
                unsafe { replace(place, is_sealed.then_some(page)) };
            }
        }
    }
    0
}

/// # Safety
/// `place` must hold the address of `_exit`. If it is read-only, the size of a page is given.
unsafe fn replace(place: usize, sealed_page: Option<usize>) {
    let protect = |access| {
        // SAFETY: the page is mapped, and stays readable.
        sealed_page.is_none_or(|size| unsafe {
            libc::mprotect((place / size * size) as Pointer, size, access) == 0
        })
    };
    if protect(PROT_READ | PROT_WRITE) {
        // SAFETY: the caller vouches for the place, which is now writable.
        unsafe { (place as *mut extern "C" fn(c_int)).write_volatile(finish_and_exit) };
        protect(PROT_READ);
    }
}
