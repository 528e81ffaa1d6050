//! Commands that the user is asked to paste.

use std::path::Path;
use std::sync::LazyLock;

use usbpci::remedy::{Remedy, shell};
use usbpci::text::printable;

/// A remedy of the library's as a command or flag of this tool.
pub fn remedy_words(remedy: Remedy<'_>) -> String {
    match remedy {
        Remedy::RunAsRoot(arguments) => sudo(arguments),
        _ => shell::words(remedy),
    }
}

/// This tool under sudo. Its path is given in full, since sudo does not search `~/.cargo/bin`.
pub fn sudo(arguments: &str) -> String {
    static TOOL: LazyLock<String> =
        LazyLock::new(|| word(&std::env::current_exe().unwrap_or("usbpci".into())));
    format!("sudo {} {arguments}", *TOOL)
}

/// `path` as one word of a shell command that is safe to show and to paste.
pub fn word(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c)) {
        text.into()
    } else if path.to_str().is_some_and(|text| printable(text) == text) {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        format!("$'{}'", path.as_os_str().as_encoded_bytes().escape_ascii())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_one_word() {
        for (path, quoted) in [
            ("/opt/usb-pci_1.0", "/opt/usb-pci_1.0"),
            ("/a b/it's $HOME", r"'/a b/it'\''s $HOME'"),
            ("/a\n'\x1b", r"$'/a\n\'\x1b'"),
        ] {
            assert_eq!(word(Path::new(path)), quoted);
        }
    }
}
