//! The library's advice in the tool's words.
//!
//! The library names its own settings and calls, in backticks. A user of the tool needs the flag.

use serde_json::Value;

use crate::shell;

/// The library's phrase, and the tool's. Earlier rows are applied first.
#[rustfmt::skip]
const PHRASES: &[(&str, &str)] = &[
    // The bridge
    ("call `Bridge::up_afresh`", "run `usbpci up --force`"),
    ("open it with `Options::may_reset`", "run `usbpci recover --may-reset`"),
    ("set `Options::may_reset`", "pass --may-reset"),
    ("call `Bridge::set_atx_supply`", "run `usbpci power on --atx`"),
    ("call `Bridge::up`", "run `usbpci up`"),
    ("`Options::link_timeout`", "--link-timeout"),
    ("set `Options::detach_storage`", "pass --detach"),
    ("set `Options::field_requests`", "pass --field-requests"),

    // DMA and benchmarks
    ("`Options::scratch_bar`", "--scratch-bar"),
    ("`Options::scratch_lba`", "--scratch-lba"),

    // Captures
    ("set `DecodeOptions::bars`", "pass --bar N=ADDRESS"),

    // Flashing
    ("in `Options::backup`", "with --backup FILE"),
    ("in `Options::directory`", "with --backup-dir DIR"),
    ("set `Options::without_config`", "pass --without-config"),
    ("set `Options::replace_config`", "pass --replace-config"),
    ("set `Options::accept_brick_risk`", "pass --accept-brick-risk"),
    ("set `Options::debug_port`", "pass --ftdi"),
    ("call `DebugPort::enter_rom`", "run `usbpci firmware recover --ftdi`"),

    // Cards in this machine, and served ones
    ("`native::scan`", "`usbpci list --native`"),
    ("the `remove_siblings` of `native::rebind`", "`usbpci unbind --remove-siblings`"),
    ("`sim::Server::bind`", "`usbpci -d sim:CARD sim serve --socket PATH`"),

    // Health
    ("`Permission::Write`", "--allow write"),
    ("`Permission::Reset`", "--allow reset"),
    ("`Permission::ReadDisk`", "--allow read-disk"),
    ("`SelftestOptions::scratch_bar`", "--scratch-bar"),
    ("`SoakOptions::scratch`", "--scratch-bar"),
    ("`Options::field_requests` is set", "--field-requests was given"),
    ("`Options::self_rearm`", "--self-rearm"),
    ("use the selector sim:", "add -d sim:"),
    ("try the selector sim:", "try the simulator with -d sim:"),
    ("the selector usb:", "-d usb:"),
];

/// `text`, with a flag or command wherever it names a part of the library.
pub fn for_tool(text: &str) -> String {
    let text = text.replace("sudo usbpci ", &shell::sudo(""));
    PHRASES.iter().fold(text, |text, (library, tool)| text.replace(library, tool))
}

/// [`for_tool`] for every string of a result.
pub fn in_json(json: Value) -> Value {
    match json {
        Value::String(text) => for_tool(&text).into(),
        Value::Array(items) => items.into_iter().map(in_json).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, it)| (key, in_json(it))).collect(),
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::{Path, PathBuf};

    /// The library's lines of code, with strings that are continued joined up.
    fn library(directory: &Path) -> Vec<(PathBuf, String)> {
        let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
        let lines = |path: PathBuf| {
            if path.is_dir() {
                return library(&path);
            }
            let text = fs::read_to_string(&path).unwrap_or_default();
            let text = String::from_iter(text.split("\\\n").map(str::trim_start));
            let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
            code.map(|line| (path.clone(), line.into())).collect()
        };
        let is_source = |path: &PathBuf| path.extension().is_none_or(|ending| ending == "rs");
        paths.filter(|path| is_source(path) && !path.ends_with("cli")).flat_map(lines).collect()
    }

    #[test]
    fn the_library_names_no_flag_and_the_tool_no_setting() {
        // The remedies of findings are commands for a shell, whoever shows them.
        let names_flag = |path: &Path, line: &str| {
            let mut words = line.split([' ', '`']).filter_map(|word| word.strip_prefix("--"));
            !path.starts_with("src/health")
                && words.any(|flag| flag.starts_with(char::is_alphabetic) && flag != "features")
        };
        // The tool sets this itself wherever it is needed.
        let names_setting = |line: &str| {
            super::for_tool(line).replace("`Options::interrupts", "").contains("Options::")
                && line.contains("`")
        };
        let mut lines = library(Path::new("src"));
        assert!(lines.len() > 1000);
        lines.retain(|(path, line)| names_flag(path, line) || names_setting(line));
        assert!(lines.is_empty(), "{lines:#?}");
    }
}
