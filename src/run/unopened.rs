//! Why a program has ended without opening the dock, as far as the launcher can tell.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, iter};

use super::library;
use super::report::Report;
use crate::remedy::Remedy;
use crate::text::printable;

/// These start a program as another user, in a fresh environment.
const USER_CHANGERS: [&str; 4] = ["sudo", "doas", "pkexec", "run0"];
const SET_USER_OR_GROUP_ID: u32 = 0o6000;
/// Enough for an executable's header, and for the line that names a script's interpreter.
const HEAD_SIZE: u64 = 256;

pub(super) fn explain(command: &Command, has_succeeded: bool, report: &Report) -> String {
    if let Some(obstacle) = (!report.was_loaded).then(|| obstacle(command)).flatten() {
        return format!("the program did not load our libusb, since {obstacle}");
    }
    if !report.listed_as.is_empty() {
        let ids = Vec::from_iter(report.listed_as.iter().cloned()).join(" and ");
        return format!("the program did not open the dock, which was listed as {ids}");
    }
    let load = if report.was_loaded { "" } else { ", or load our libusb" };
    // With a wrong DEV tinygrad does not fail: it computes on another device.
    let needs_dev = has_succeeded && !asks_tinygrad_for_usb(command);
    let advice = if needs_dev { "; if it uses tinygrad, set DEV=USB+AMD" } else { "" };
    format!("the program did not open the dock{load}{advice}")
}

/// Whether `DEV` names a USB device: in our environment, or in the command, as after `env`.
fn asks_tinygrad_for_usb(command: &Command) -> bool {
    let set = command.get_envs().find(|(name, _)| *name == "DEV");
    let value = set.map_or_else(|| env::var_os("DEV"), |(_, value)| value.map(Into::into));
    let text = |word: &OsStr| word.to_string_lossy().to_uppercase();
    value.is_some_and(|value| text(&value).contains("USB"))
        || command.get_args().any(|word| text(word).contains("DEV=USB"))
}

/// What keeps the library from the program, with the remedy.
fn obstacle(command: &Command) -> Option<String> {
    let words = iter::once(command.get_program()).chain(command.get_args());
    let mut names = words.filter_map(|word| Path::new(word).file_name()?.to_str());
    if let Some(name) = names.find(|name| USER_CHANGERS.contains(name)) {
        let command = match name {
            "sudo" => Remedy::RunAsRoot("run -- PROGRAM").into(),
            _ => format!("{name} usbpci run -- PROGRAM"),
        };
        return Some(format!(
            "{name} clears the environment; write `{command}`, \
             or do without root after `usbpci udev install`"
        ));
    }
    let (path, head) = executable(command.get_program())?;
    let name = printable(&path.to_string_lossy()).to_string();
    if path.metadata().ok()?.mode() & SET_USER_OR_GROUP_ID != 0 {
        return Some(format!(
            "{name} is set-user-ID or set-group-ID; start usbpci itself as that user"
        ));
    }
    let (theirs, ours) = (architecture(&head)?, architecture(library::BYTES)?);
    (theirs != ours).then(|| {
        format!("{name} is built for {theirs}, and usbpci for {ours}; install the two for the same")
    })
}

/// The file that the system loads for `program`, which for a script is its interpreter.
fn executable(program: &OsStr) -> Option<(PathBuf, Vec<u8>)> {
    let (path, head) = find(program)?;
    let Some(script) = head.strip_prefix(b"#!") else { return Some((path, head)) };
    let line = script.split(|&byte| byte == b'\n').next()?;
    let mut words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    let interpreter = words.find(|word| !word.ends_with(b"/env") && !word.starts_with(b"-"))?;
    find(OsStr::from_bytes(interpreter))
}

/// The program's file, and its first bytes.
fn find(program: &OsStr) -> Option<(PathBuf, Vec<u8>)> {
    let path = if program.as_bytes().contains(&b'/') {
        program.into()
    } else {
        let directories = env::var_os("PATH")?;
        env::split_paths(&directories).map(|it| it.join(program)).find(|path| path.is_file())?
    };
    let mut head = Vec::new();
    File::open(&path).ok()?.take(HEAD_SIZE).read_to_end(&mut head).ok()?;
    Some((path, head))
}

/// From the header of an ELF file, or of a Mach-O file that has code for only one.
fn architecture(head: &[u8]) -> Option<&'static str> {
    Some(match (head.get(..4)?, head.get(4..8)?, head.get(18..20)?) {
        (b"\x7fELF", _, [0x3e, 0]) | (b"\xcf\xfa\xed\xfe", [7, 0, 0, 1], _) => "x86-64",
        (b"\x7fELF", _, [0xb7, 0]) | (b"\xcf\xfa\xed\xfe", [12, 0, 0, 1], _) => "64-bit Arm",
        (b"\x7fELF", _, [0x03, 0]) => "32-bit x86",
        (b"\x7fELF", _, [0x28, 0]) => "32-bit Arm",
        (b"\x7fELF", ..) => "another processor",
        _ => return None,
    })
}
