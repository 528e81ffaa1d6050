//! The chip's formats, addresses and identities. Nothing here does I/O.

pub(crate) mod field_request;
pub(crate) mod identity;
pub(crate) mod list;
pub(crate) mod registers;
pub(crate) mod reply_copies;
pub(crate) mod sram_map;
pub(crate) mod tlp;
