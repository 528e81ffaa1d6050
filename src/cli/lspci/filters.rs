//! pciutils' `-s` and `-d`, whose letters the global options have as well.

use std::ffi::OsString;

use usbpci::pci::Address;

/// Moves the filters on an `lspci` command line to the options `--slot` and `--id`.
///
/// A whole address stays with the global `-s`, and a selector with the global `-d`.
pub fn spell_out(args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
    let args: Vec<_> = args.into_iter().collect();
    if !args.iter().any(|arg| arg == "lspci") {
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

/// `-nnd1002:` as `-nn`, `d` and `1002:`.
fn split_cluster(arg: &str) -> Option<(&str, &str, &str)> {
    let rest = arg.strip_prefix('-')?.trim_start_matches(['b', 'D', 'k', 'n', 't', 'v', 'x']);
    let (letter, attached) = rest.split_at_checked(1)?;
    Some((&arg[..arg.len() - rest.len()], letter, attached.trim_start_matches('=')))
}
