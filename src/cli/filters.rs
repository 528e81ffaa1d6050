//! pciutils' `-s` and `-d`, whose letters the global options have as well.

use std::ffi::OsString;

use clap::Args as _;
use usbpci::pci::{Address, IdFilter, SlotFilter};

use crate::context::GlobalArgs;

#[derive(clap::Args)]
pub struct Filters {
    /// Only functions at [[[DOMAIN]:]BUS]:][DEVICE][.[FUNCTION]]; also written -s
    #[arg(long, global = true, value_name = "PLACE")]
    slot: Option<SlotFilter>,
    /// Only functions with [VENDOR]:[DEVICE][:CLASS[:INTERFACE]]; also written -d
    #[arg(long, global = true, value_name = "IDS")]
    id: Option<IdFilter>,
}

impl Filters {
    pub fn is_empty(&self) -> bool {
        self.slot.is_none() && self.id.is_none()
    }

    /// Whether the function `at` passes these, and is the one that the global `-s` has `named`.
    pub fn pass(&self, named: Option<Address>, at: Address, ids: (u16, u16), class: u32) -> bool {
        [self.slot, named.map(SlotFilter::from)].into_iter().flatten().all(|slot| slot.matches(at))
            && self.id.is_none_or(|id| id.matches(ids.0, ids.1, class))
    }
}

/// Moves the filters of an `lspci` or `config` command line to the options `--slot` and `--id`.
///
/// A whole address stays with the global `-s`, and a selector with the global `-d`.
pub fn spell_out(args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let args: Vec<_> = args.into_iter().collect();
    if !command_name(&args).is_some_and(|name| name == "lspci" || name == "config") {
        return args;
    }
    let (mut kept, mut moved) = (Vec::new(), Vec::new());
    let mut args = args.into_iter().peekable();
    while let Some(arg) = args.next() {
        let Some((flags, letter, attached)) = arg.to_str().and_then(split_cluster) else {
            kept.push(arg);
            continue;
        };
        let next = args.peek().and_then(|next| next.to_str());
        let value = if attached.is_empty() { next.unwrap_or("-") } else { attached };
        let is_filter = value.chars().all(|c| c.is_ascii_hexdigit() || "xX*:. ".contains(c));
        let option = match letter {
            "d" if is_filter && !value.trim().is_empty() => "id",
            "s" if is_filter && value.parse::<Address>().is_err() => "slot",
            _ => {
                kept.push(arg);
                continue;
            }
        };
        moved.push(format!("--{option}={value}").into());
        kept.extend((flags != "-").then(|| flags.into()));
        if attached.is_empty() {
            args.next();
        }
    }
    [kept, moved].concat()
}

/// The first word that is neither a global option nor the value of one.
fn command_name(args: &[OsString]) -> Option<&OsString> {
    let globals = GlobalArgs::augment_args(clap::Command::new("usbpci"));
    let takes_next = |word: &str| {
        let mut options = globals.get_arguments().filter(|it| it.get_action().takes_values());
        match word.strip_prefix("--") {
            Some(long) => options.any(|it| it.get_long() == Some(long)),
            None => options.any(|it| {
                it.get_short()
                    .is_some_and(|short| word.trim_start_matches(['-', 'v']) == short.to_string())
            }),
        }
    };
    let mut words = args.iter().skip(1);
    loop {
        let word = words.next()?;
        let Some(option) = word.to_str().filter(|word| word.starts_with('-')) else {
            return Some(word);
        };
        if takes_next(option) {
            words.next();
        }
    }
}

/// `-nnd1002:` as `-nn`, `d` and `1002:`.
fn split_cluster(arg: &str) -> Option<(&str, &str, &str)> {
    let rest = arg.strip_prefix('-')?.trim_start_matches(['b', 'D', 'k', 'm', 'n', 't', 'v', 'x']);
    let (letter, attached) = rest.split_at_checked(1)?;
    Some((&arg[..arg.len() - rest.len()], letter, attached.trim_start_matches('=')))
}
