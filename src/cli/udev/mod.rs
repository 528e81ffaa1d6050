//! `usbpci udev`

mod install;

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;
use usbpci::health::udev::{FILE_NAME, Rule};
use usbpci::text::parse_id_pair;

use crate::context::Context;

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
    Print(Choices),
    /// Write the rule to /etc/udev/rules.d and apply it to the attached bridges
    Install {
        #[command(flatten)]
        choices: Choices,
        #[command(flatten)]
        place: Place,
    },
    /// Remove the rule that `install` wrote
    Uninstall(Place),
}

#[derive(clap::Args)]
struct Choices {
    /// The group whose members get access without sitting at the machine
    #[arg(long, value_name = "NAME", default_value = "plugdev", value_parser = group_name)]
    group: String,
    /// Also cover this USB device; may be repeated
    #[arg(long = "id", value_name = "VID:PID", value_delimiter = ',', value_parser = id)]
    ids: Vec<(u16, u16)>,
    /// Also cover ASMedia disk enclosures, which lets those users read and erase their disks
    #[arg(long)]
    enclosures: bool,
}

impl Choices {
    fn rule(&self) -> usbpci::Result<Rule> {
        Rule::new(&self.group, &self.ids, self.enclosures)
    }
}

fn group_name(text: &str) -> usbpci::Result<String> {
    Rule::new(text, &[], false).map(|rule| rule.group().into())
}

fn id(text: &str) -> Result<(u16, u16), &'static str> {
    parse_id_pair(text).map_err(|_| "write it as lsusb does, like 174c:2463")
}

#[derive(clap::Args)]
struct Place {
    /// Work below this directory, and leave the running system alone
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    match args.action {
        Action::Print(choices) => {
            let text = choices.rule()?.text();
            context.print(&json!({ "name": FILE_NAME, "rule": text }), text.trim_end())
        }
        Action::Install { choices, place } => {
            install::set(context, place.root, Some(&choices.rule()?))
        }
        Action::Uninstall(place) => install::set(context, place.root, None),
    }
}
