//! Runs the `console` blocks of the README and the manual, and follows their links.
//!
//! A line that starts with `$ ` is a shell command, and the lines up to the next are its standard
//! output; `...` stands for any lines. A command that fails must show its standard error too,
//! after the output. The commands of a page share a scratch directory, which is also their home.

#![cfg(all(unix, feature = "cli", feature = "sim"))]

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

struct Example {
    line: usize,
    command: String,
    output: Vec<String>,
}

type Block = Vec<Example>;

fn pages() -> Vec<(PathBuf, Vec<Block>)> {
    let files =
        |directory| fs::read_dir(Path::new(ROOT).join(directory)).unwrap().map(Result::unwrap);
    let paths = ["", "docs"].into_iter().flat_map(files).map(|entry| entry.path());
    let pages = paths.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    pages.map(|path| (path.clone(), blocks(&fs::read_to_string(path).unwrap()))).collect()
}

fn blocks(page: &str) -> Vec<Block> {
    let mut blocks = Vec::new();
    let mut lines = page.lines().zip(1..);
    while let Some((fence, _)) = lines.find(|(text, _)| text.trim() == "```console") {
        let indent = &fence[..fence.len() - fence.trim_start().len()];
        let mut block = Block::new();
        for (text, line) in lines.by_ref().take_while(|(text, _)| text.trim() != "```") {
            let text = text.strip_prefix(indent).unwrap_or(text).trim_end();
            match (text.strip_prefix("$ "), block.last_mut()) {
                (Some(command), _) => {
                    block.push(Example { line, command: command.into(), output: Vec::new() });
                }
                (None, Some(example)) => example.output.push(text.into()),
                (None, None) => panic!("line {line}: a console block must start with `$ `"),
            }
        }
        blocks.push(block);
    }
    blocks
}

fn needs_qemu(block: &Block) -> bool {
    block.iter().any(|example| example.command.contains("sim:qemu-"))
}

fn matches(expected: &[impl AsRef<str>], found: &[&str]) -> bool {
    match expected.split_first().map(|(first, rest)| (first.as_ref(), rest)) {
        None => found.iter().all(|line| line.is_empty()),
        Some(("...", rest)) => (0..=found.len()).any(|skip| matches(rest, &found[skip..])),
        Some((line, rest)) => {
            let (first, found) = found.split_first().unwrap_or((&"", &[]));
            first.trim_end() == line && matches(rest, found)
        }
    }
}

/// What the example really shows, if the page says something else.
fn mismatch(example: &Example, home: &Path) -> Option<String> {
    let tools = Path::new(env!("CARGO_BIN_EXE_usbpci")).parent().unwrap();
    let done = Command::new("sh")
        .args(["-c", &example.command])
        .current_dir(home)
        .env_clear()
        .env("HOME", home)
        .env("PATH", format!("{}:{}", tools.display(), env::var("PATH").unwrap()))
        // An example that forgets its selector must not reach a real dock.
        .env("USBPCI_DEVICE", "sim:no-card-was-selected")
        .stdin(Stdio::null())
        .output()
        .unwrap();
    let errors = if done.status.success() { &[][..] } else { &done.stderr };
    let shown = String::from_utf8([&done.stdout, errors].concat()).unwrap();
    let shows_error = example.output.iter().any(|line| line.starts_with("error:"));
    let is_right = matches(&example.output, &shown.lines().collect::<Vec<_>>())
        && (done.status.success() || shows_error);
    (!is_right).then(|| format!("$ {}\n{shown}[{}]", example.command, done.status))
}

fn check(pages: Vec<(PathBuf, Vec<Block>)>) {
    assert!(pages.iter().any(|(_, blocks)| !blocks.is_empty()), "there is no example to run");
    let mut stale = Vec::new();
    for (path, blocks) in pages {
        let home = tempfile::tempdir().unwrap();
        let workloads = home.path().join("workloads");
        std::os::unix::fs::symlink(Path::new(ROOT).join("workloads"), workloads).unwrap();
        stale.extend(blocks.iter().flatten().filter_map(|example| {
            let found = mismatch(example, home.path())?;
            Some(format!("{}:{} now shows\n{found}", path.display(), example.line))
        }));
    }
    assert!(stale.is_empty(), "\n{}", stale.join("\n\n"));
}

#[test]
fn the_examples_show_what_the_tool_prints() {
    let mut pages = pages();
    pages.iter_mut().for_each(|(_, blocks)| blocks.retain(|block| !needs_qemu(block)));
    check(pages);
}

#[test]
#[ignore = "needs qemu-system-x86"]
fn so_do_those_with_a_qemu_card() {
    check(pages().into_iter().filter(|(_, blocks)| blocks.iter().any(needs_qemu)).collect());
}

#[test]
fn only_an_ellipsis_excuses_a_line() {
    let found = ["a", "b", "c"];
    for right in [&["a", "b", "c"][..], &["a", "...", "c"], &["...", "a", "..."]] {
        assert!(matches(right, &found), "{right:?}");
    }
    for wrong in [&["a", "c"][..], &["a", "b"], &["...", "b"], &["...", "c", "d"], &[]] {
        assert!(!matches(wrong, &found), "{wrong:?}");
    }
}

/// The anchor that GitHub gives to a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    words.chars().filter(|&letter| letter.is_alphanumeric() || "-_".contains(letter)).collect()
}

fn leads_somewhere(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.into() } else { page.with_file_name(file) };
    let has_heading =
        |text: String| text.lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
    target.exists() && (wanted.is_empty() || fs::read_to_string(target).is_ok_and(has_heading))
}

#[test]
fn every_link_leads_somewhere() {
    let mut pending = Vec::from_iter(pages().into_iter().map(|(path, _)| path));
    let (mut seen, mut broken) = (HashSet::new(), Vec::new());
    while let Some(page) = pending.pop() {
        if !seen.insert(page.canonicalize().unwrap()) {
            continue;
        }
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            if !leads_somewhere(&page, link) {
                broken.push(format!("{}: {link}", page.display()));
            } else if let Some((stem, _)) = link.split_once(".md") {
                // The manual also links to pages that lie beside the code.
                pending.push(page.with_file_name(format!("{stem}.md")));
            }
        }
    }
    assert!(broken.is_empty(), "\n{}", broken.join("\n"));
}
