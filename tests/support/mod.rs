//! What the test binaries share.

#![allow(dead_code, reason = "each test binary uses only a part")]

pub mod tap;

use std::process::{Command, Output, Stdio};

use tempfile::TempDir;
use usbpci::PciDevice;
use usbpci::asm24::{Bridge, Options};
use usbpci::sim::Simulator;

pub const CARDS: [&str; 9] = [
    "rx6700xt",
    "rx7900xtx",
    "rx9070",
    "rtx3090",
    "rtx5060ti",
    "a750",
    "flex170",
    "pm174x",
    "rx9060xt",
];
pub const SPEEDS: [&str; 2] = ["high", "super+"];

/// `spec`, with the firmware that `USBPCI_TEST_FW` names in place of the field-firmware model.
pub fn with_test_firmware(spec: &str) -> String {
    match std::env::var("USBPCI_TEST_FW") {
        Ok(image) if !spec.contains("fw=") && !spec.contains("flash=") => {
            format!("{spec},fw={image}")
        }
        _ => spec.into(),
    }
}

/// A simulated dock that fails the test, when dropped, if it has recorded a violation.
pub struct Dock {
    pub sim: Simulator,
    cache: TempDir,
}

impl Dock {
    /// `spec` is what follows `sim:` in a selector.
    pub fn new(spec: &str) -> Self {
        Self {
            sim: Simulator::new(&with_test_firmware(spec)).unwrap(),
            cache: TempDir::new().unwrap(),
        }
    }

    pub fn options(&self) -> Options {
        let mut options = Options::default();
        options.layout_cache = Some(self.cache.path().into());
        options
    }

    pub fn bridge(&self) -> Bridge {
        Bridge::open(self.sim.connect(), self.options()).unwrap()
    }

    /// The card's main function.
    pub fn device(&self) -> Box<dyn PciDevice> {
        self.bridge().device(None).unwrap()
    }

    /// How many USB transfers `work` takes.
    pub fn transfers(&self, work: impl FnOnce()) -> u64 {
        let before = self.sim.stats().transfers;
        work();
        self.sim.stats().transfers - before
    }
}

impl Drop for Dock {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            assert_eq!(self.sim.violations(), []);
        }
    }
}

/// `len` bytes that depend only on `seed`.
pub fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// The tool, run in a scratch directory that also holds its cache and data.
pub struct Tool {
    pub dir: TempDir,
}

impl Tool {
    pub fn new() -> Self {
        Self { dir: TempDir::new().unwrap() }
    }

    /// `line` is split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_usbpci"));
        let args = line.split_whitespace().map(|arg| match arg.starts_with("sim:") {
            true => with_test_firmware(arg),
            false => arg.into(),
        });
        command.args(args).current_dir(&self.dir).stdin(Stdio::null()).env_remove("USBPCI_DEVICE");
        command.env_remove("DEV");
        for variable in ["HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME"] {
            command.env(variable, self.dir.path());
        }
        command
    }

    pub fn run(&self, line: &str) -> Output {
        self.command(line).output().unwrap()
    }

    /// The stdout of a command that must succeed.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        let output = self.run(line);
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> serde_json::Value {
        serde_json::from_str(&self.ok(&format!("{line} --json"))).unwrap()
    }

    /// The stderr of a command that must exit with `status`.
    #[track_caller]
    pub fn fails(&self, status: i32, line: &str) -> String {
        let output = self.run(line);
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{line}: {stderr}");
        stderr
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        std::fs::write(self.dir.path().join(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.dir.path().join(name)).unwrap()
    }
}

/// A file that release 4a49007 wrote or shipped.
pub fn released(name: &str) -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/4a49007").join(name)
}
