//! The library's advice in Python's words.

/// The library's phrase, and ours, which has nothing that JSON would escape.
const PHRASES: &[(&str, &str)] = &[
    ("`Bridge::up_afresh`", "`Bridge.up(afresh=True)`"),
    ("`DmaUse::Bidirectional`", "'bidirectional'"),
    ("`Permission::Write`", "`allow=['write']`"),
    ("`Permission::Reset`", "`allow=['reset']`"),
    ("`Permission::ReadDisk`", "`allow=['read-disk']`"),
    ("`SelftestOptions::", "`"),
    ("`SoakOptions::", "`"),
    ("set `Options::may_reset`", "open it with `may_reset=True`"),
    ("`Options::may_reset`", "`may_reset=True`"),
    ("set `Options::detach_storage`", "open it with `detach_storage=True`"),
    ("set `Options::field_requests`", "open it with `field_requests=True`"),
    ("set `Options::interrupts`", "open it with `interrupts=True`"),
    ("`Options::scratch_bar`", "`scratch`"),
    ("`Options::", "`"),
    ("`Bridge::", "`Bridge."),
];

pub fn for_python(text: &str) -> String {
    PHRASES.iter().fold(text.into(), |text, (library, ours)| text.replace(library, ours))
}
