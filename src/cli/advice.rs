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
    ("raise `Options::link_timeout`", "raise --link-timeout"),
    ("call `Bridge::set_atx_supply`", "run `usbpci power on --atx`"),
    ("set `Options::detach_storage`", "pass --detach"),
    ("set `Options::field_requests`", "pass --field-requests"),

    // DMA and benchmarks
    ("`Options::scratch_bar`", "--scratch-bar"),
    ("`Options::scratch_lba`", "--scratch-lba"),

    // Flashing
    ("in `Options::backup`", "with --backup FILE"),
    ("in `Options::directory`", "with --backup-dir DIR"),
    ("set `Options::without_config`", "pass --without-config"),
    ("set `Options::replace_config`", "pass --replace-config"),
    ("set `Options::accept_brick_risk`", "pass --accept-brick-risk"),
    ("set `Options::debug_port`", "pass --ftdi"),
    ("call `DebugPort::enter_rom`", "run `usbpci firmware recover --ftdi`"),

    // Cards in this machine, and served ones

    // Health
    ("`Permission::Write`", "--allow write"),
    ("`Permission::Reset`", "--allow reset"),
    ("`Permission::ReadDisk`", "--allow read-disk"),
    ("`SelftestOptions::scratch_bar`", "--scratch-bar"),
    ("`SoakOptions::scratch`", "--scratch-bar"),
    ("`Options::field_requests` is set", "--field-requests was given"),
    ("`Options::self_rearm`", "--self-rearm"),
    ("`Options::link_timeout`", "--link-timeout"),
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
