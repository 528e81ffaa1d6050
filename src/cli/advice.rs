//! The library's advice in the tool's words.
//!
//! The library names its own settings and calls, in backticks. A user of the tool needs the flag.

/// The library's phrase, and the tool's. Earlier rows are applied first.
#[rustfmt::skip]
const PHRASES: &[(&str, &str)] = &[
    // The bridge
    ("call `Bridge::up_afresh`", "run `usbpci up --force`"),
    ("open it with `Options::may_reset`", "run `usbpci recover --may-reset`"),
    ("set `Options::may_reset`", "pass --may-reset"),
    ("set `Options::detach_storage`", "pass --detach"),
    ("set `Options::field_requests`", "pass --field-requests"),

    // DMA and benchmarks

    // Flashing

    // Cards in this machine, and served ones

    // Health
];

/// `text`, with a flag or command wherever it names a part of the library.
pub fn for_tool(text: &str) -> String {
    PHRASES.iter().fold(text.into(), |text, (library, tool)| text.replace(library, tool))
}
