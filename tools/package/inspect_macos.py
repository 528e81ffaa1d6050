"""Checks what macOS's loader will look at in a wheel's three binaries. Usage: inspect_macos.py WHEEL"""

import hashlib
import re
import struct
import sys
import zipfile
from pathlib import Path
from typing import Any

import lief  # type: ignore[import-not-found]

# The magic number, processor and file type that begin a dylib for Apple silicon.
DYLIB_HEADER = struct.pack("<4I", 0xFEEDFACF, 0x0100000C, 0, 6)
LIBUSB_HEADER = Path("/usr/include/libusb-1.0/libusb.h")
SHA256, AD_HOC = 2, 0x2


def check_signature(code: bytes, start: int) -> None:
    """Apple silicon runs only signed code. An ad-hoc signature is a hash of each page."""
    [offset] = struct.unpack_from(">I", code, start + 16)
    directory = code[start + offset :]
    fields = struct.unpack_from(">9I4B", directory)
    magic, _, _, flags, hashes, _, _, _, signed_size, hash_size, hash_type, _, page_bits = fields
    assert (magic, hash_type, signed_size) == (0xFADE0C02, SHA256, start) and flags & AD_HOC
    for index, page in enumerate(range(0, signed_size, 1 << page_bits)):
        found = hashlib.sha256(code[page : min(page + (1 << page_bits), signed_size)]).digest()
        assert found == directory[hashes + index * hash_size :][:hash_size], f"page {index}"


def inspect(name: str, code: bytes, may_lack: str = "$^") -> Any:
    """`may_lack` matches the symbols that the loading program is to provide."""
    binary = lief.MachO.parse(code).at(0)
    assert binary.header.cpu_type == lief.MachO.Header.CPU_TYPE.ARM64, name
    check_signature(code, binary.code_signature.data_offset)
    # macOS 27 refuses a library that stripping has left otherwise.
    assert binary.symbol_command.strings_offset % 8 == 0, f"{name}: misaligned string table"
    needed = [
        it.name for it in binary.libraries if it.command != lief.MachO.LoadCommand.TYPE.ID_DYLIB
    ]
    assert all(it.startswith(("/usr/lib/", "/System/Library/")) for it in needed), needed
    assert len(set(needed)) == len(needed), f"{name}: macOS refuses a repeated library: {needed}"
    unbound = {it.symbol.name for it in binary.bindings if not it.has_library}
    assert all(re.match(may_lack, symbol) for symbol in unbound), f"{name}: {unbound}"
    print(f"macos: {name} is signed and aligned, and needs", *(Path(it).name for it in needed))
    return binary


def exports(binary: Any) -> set[str]:
    return {symbol.name.removeprefix("_") for symbol in binary.exported_symbols}


def main(wheel_path: str) -> None:
    with zipfile.ZipFile(wheel_path) as wheel:
        [tool] = [wheel.read(name) for name in wheel.namelist() if name.endswith("/scripts/usbpci")]
        extension = wheel.read("usbpci/_native.abi3.so")

    assert not any(name.startswith("libusb_") for name in exports(inspect("the tool", tool)))
    assert "PyInit__native" in exports(inspect("the extension", extension, may_lack="__?Py"))

    library = inspect("the embedded library", tool[tool.index(DYLIB_HEADER) :])
    identity = library.get(lief.MachO.LoadCommand.TYPE.ID_DYLIB)
    assert identity.name == "@rpath/libusb-1.0.0.dylib", identity.name
    assert identity.compatibility_version[0] >= 7, identity.compatibility_version
    declared = set(re.findall(r"LIBUSB_CALLV? (libusb_\w+)\(", LIBUSB_HEADER.read_text("utf-8")))
    assert declared and declared <= exports(library), declared - exports(library)
    print(f"macos: {identity.name} exports all {len(declared)} functions of libusb's header")


if __name__ == "__main__":
    main(*sys.argv[1:])
