//! `usbpci completions` and `usbpci man-pages`, both made from the command line's definition.

use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Command;
use clap_complete::Shell;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(usbpci completions bash)
  usbpci completions fish > ~/.config/fish/completions/usbpci.fish")]
pub struct CompletionsArgs {
    /// The shell
    #[arg(ignore_case = true)]
    shell: Shell,
}

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = "Example:
  usbpci man-pages ~/.local/share/man/man1")]
pub struct ManPagesArgs {
    /// The directory for the pages, which is created if need be
    directory: PathBuf,
}

pub fn run_completions(
    mut tool: Command,
    CompletionsArgs { shell }: CompletionsArgs,
) -> Result<()> {
    // Written straight to a closed pipe, it would panic.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut tool, "usbpci", &mut script);
    Ok(io::stdout().write_all(&script)?)
}

pub fn run_man_pages(tool: Command, ManPagesArgs { directory }: ManPagesArgs) -> Result<()> {
    fs::create_dir_all(&directory)
        .and_then(|()| clap_mangen::generate_to(tool, &directory))
        .with_context(|| format!("writing man pages to {}", directory.display()))
}
