//! `usbpci udev`

mod install;
pub mod rule;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use usbpci::text::printable;

use crate::context::Context;
use rule::Rule;

/// Give ordinary users access to bridges on Linux
#[derive(clap::Args)]
#[command(after_help = "Examples:
  sudo usbpci udev install
  sudo usbpci udev install --group video --id 1234:5678
  usbpci udev install --root debian/usbpci
  usbpci udev print")]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the rule
    Print(Rule),
    /// Write the rule to /etc/udev/rules.d and apply it to the attached bridges
    Install {
        #[command(flatten)]
        rule: Rule,
        #[command(flatten)]
        place: Place,
    },
    /// Remove the rule that `install` wrote
    Uninstall(Place),
}

#[derive(clap::Args)]
struct Place {
    /// Work below this directory, and leave the running system alone
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    match args.action {
        Action::Print(rule) => {
            let text = rule.text();
            context.print(&json!({ "name": rule::FILE_NAME, "rule": text }), text.trim_end())
        }
        Action::Install { rule, place } => install::set(context, place.root, Some(&rule)),
        Action::Uninstall(place) => install::set(context, place.root, None),
    }
}

/// This tool under sudo. Its path is given in full, since sudo does not search `~/.cargo/bin`.
pub fn sudo(arguments: &str) -> String {
    let tool = std::env::current_exe().unwrap_or("usbpci".into());
    format!("sudo {} {arguments}", shell_word(&tool))
}

/// `path` as one word of a shell command that is safe to show and to paste.
fn shell_word(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c)) {
        text.into()
    } else if path.to_str().is_some_and(|text| printable(text) == text) {
        format!("'{}'", text.replace('\'', r"'\''"))
    } else {
        format!("$'{}'", path.as_os_str().as_encoded_bytes().escape_ascii())
    }
}

/// Whether udev runs on the system at `root`, by libudev's own test.
pub fn is_running(root: &Path) -> bool {
    root.join("run/udev/control").exists()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_one_word() {
        for (path, word) in [
            ("/opt/usb-pci_1.0", "/opt/usb-pci_1.0"),
            ("/a b/it's $HOME", r"'/a b/it'\''s $HOME'"),
            ("/a\n'\x1b", r"$'/a\n\'\x1b'"),
        ] {
            assert_eq!(shell_word(Path::new(path)), word);
        }
    }
}
