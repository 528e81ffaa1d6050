//! Putting the rule in place, or taking it away.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use serde_json::json;
use usbpci::health::udev::{self, FILE_NAME, Rule};
use usbpci::text::printable;

use crate::context::Context;
use crate::{output, shell};

/// Makes `wanted` the installed rule. `None` uninstalls.
pub fn set(context: &Context, root: Option<PathBuf>, wanted: Option<&Rule>) -> Result<()> {
    ensure!(
        cfg!(target_os = "linux") || root.is_some(),
        "udev: only Linux has udev; `usbpci doctor` says what this system needs"
    );
    let root = root.map(std::path::absolute).transpose()?;
    let verb = wanted.map_or("uninstall".into(), |rule| format!("install{}", rule.options()));
    let place = root.as_ref().map(|root| format!(" --root {}", shell::word(root)));
    let as_root = shell::sudo(&format!("udev {verb}{}", place.unwrap_or_default()));
    let path = root.as_deref().unwrap_or(Path::new("/")).join("etc/udev/rules.d").join(FILE_NAME);
    let shown = printable(&path.to_string_lossy());
    let explain = |cause: io::Error| match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            anyhow!("udev: you may not change {shown}; run this instead:\n  {as_root}")
        }
        io::ErrorKind::ReadOnlyFilesystem => anyhow!(
            "udev: {shown} is on a read-only file system; \
             add the output of `usbpci udev print` to your system's configuration"
        ),
        _ => anyhow!("udev: changing {shown}: {cause}"),
    };

    let (old, new) = (read(&path).map_err(explain)?, wanted.map(Rule::text));
    if old.as_deref().is_some_and(|text| !udev::is_ours(text)) {
        bail!("udev: {shown} was not written by usbpci, so it stays; move it away yourself");
    }
    let (outcome, verdict) = match (&old, &new) {
        (None, None) => (Ok(()), "is not installed"),
        (Some(_), None) => (fs::remove_file(&path), "removed"),
        _ if old == new => (Ok(()), "is up to date"),
        (None, Some(text)) => (write(&path, text), "installed"),
        (Some(_), Some(text)) => (write(&path, text), "replaced"),
    };
    outcome.map_err(explain)?;
    let json = json!({ "path": path.to_string_lossy(), "installed": new.is_some(), "changed": old != new });
    context.print(&json, format_args!("{shown} {verdict}"))?;

    let old_options = old.as_deref().map(|text| Rule::of(text).options()).unwrap_or_default();
    if new.is_some() && old != new && !old_options.is_empty() {
        output::note(format_args!("The rule before it had the options{old_options}."));
    }
    if root.is_some() || old.is_none() && new.is_none() {
        return Ok(());
    }
    let vendors = old.iter().chain(&new).flat_map(|text| udev::vendors(text)).collect();
    match apply(&vendors) {
        // Only root may reload, and a user who changed nothing has no need to.
        Err(_) if old == new && !is_root() => {
            output::note(format_args!("To apply it again, run: {as_root}"));
        }
        outcome => outcome.context("udev: the rules were not reloaded; restart the computer")?,
    }
    output::note(wanted.map_or("An attached bridge stays open until it is replugged.".into(), who));
    Ok(())
}

/// The file's text, if there is a file. Links and the like, which are never ours, read as empty.
fn read(path: &Path) -> io::Result<Option<String>> {
    match fs::symlink_metadata(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Ok(found) if !found.is_file() => Ok(Some(String::new())),
        found => {
            found.and(fs::read(path)).map(|bytes| Some(String::from_utf8_lossy(&bytes).into()))
        }
    }
}

/// udev watches the directory, so the file appears whole or not at all.
fn write(path: &Path, text: &str) -> io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(text.as_bytes())?;
    #[cfg(unix)]
    file.as_file().set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))?;
    Ok(file.persist(path).map(drop)?)
}

/// Has udev run its rules again, for these vendors' devices only.
fn apply(vendors: &BTreeSet<u16>) -> Result<()> {
    if !udev::is_running() {
        output::note("udev is not running, so nothing changes until it is.");
        return Ok(());
    }
    udevadm(&["control", "--reload-rules"])?;
    for vendor in vendors {
        let only = format!("--attr-match=idVendor={vendor:04x}");
        udevadm(&["trigger", "--action=change", "--subsystem-match=usb", &only])?;
    }
    udevadm(&["settle", "--timeout=30"])
}

fn udevadm(arguments: &[&str]) -> Result<()> {
    let done = Command::new("udevadm").args(arguments).output().context("running udevadm")?;
    let complaint = printable(String::from_utf8_lossy(&done.stderr).trim());
    ensure!(done.status.success(), "udevadm {}: {}: {complaint}", arguments[0], done.status);
    Ok(())
}

fn is_root() -> bool {
    #[cfg(unix)]
    return rustix::process::geteuid().is_root();
    #[cfg(not(unix))]
    false
}

/// Who has access now, and how others get it.
fn who(rule: &Rule) -> String {
    let group = rule.group();
    let join = format!("  sudo usermod -aG {group} \"$USER\"    # then log in again");
    let seat = "Whoever is logged in at this machine has access. For SSH or headless use";
    if rule.group_exists() {
        return format!("{seat}, join the group:\n{join}");
    }
    format!(
        "{seat}, the group {group} must exist, and it does not:\n  \
         sudo groupadd --system {group}\n{join}\nThen run this command again."
    )
}
