//! Starting the program and seeing it to its end.

use std::env;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf, absolute};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use tempfile::TempDir;

use super::library::{self, SEARCH_PATH};
use super::report::Report;
use super::settings::{Settings, VARIABLE};
use crate::selector::Selector;
use crate::text::printable;
use crate::{Error, Layer, Result};

const RECORD_HEADER: &str = "# libusb requests\n";
/// A report holds a hundred violations at most.
const REPORT_LIMIT: u64 = 1 << 20;

/// A program that has been started on the library.
#[derive(Debug)]
pub struct Running {
    child: Child,
    reports: TempDir,
}

impl Settings {
    /// Checks that the dock is there, and starts `command` with the library in its environment:
    /// in `LIBUSB_PATH`, which tinygrad loads, and ahead of libusb in the linker's search path.
    pub fn launch(mut self, mut command: Command) -> Result<Running> {
        let selector: Selector = self.selector.parse()?;
        // A qtest peer may take only one connection, which is the program's.
        if !matches!(&selector, Selector::Sim(spec) if spec.to_lowercase().starts_with("qtest")) {
            self.target()?.transport()?;
            self.joins_capture = true;
        }
        let library = library::unpack()?;
        let program = printable(&command.get_program().to_string_lossy()).to_string();
        let start = || -> io::Result<Running> {
            // The program may change its directory.
            if let Selector::Redir(socket) = selector {
                self.selector = format!("redir:{}", absolute(socket)?.display());
            }
            self.capture = self.capture.map(absolute).transpose()?;
            self.record = self.record.map(start_record).transpose()?;
            let reports = TempDir::with_prefix("usbpci-run-")?;
            self.reports = Some(reports.path().into());
            let others = env::var_os(SEARCH_PATH).filter(|paths| !paths.is_empty());
            let ours = library.parent().map(PathBuf::from);
            let paths = ours.into_iter().chain(others.iter().flat_map(env::split_paths));
            command
                .env("LIBUSB_PATH", &library)
                .env(SEARCH_PATH, env::join_paths(paths).map_err(io::Error::other)?)
                .env(VARIABLE, serde_json::to_string(&self)?);
            Ok(Running { child: command.spawn()?, reports })
        };
        start().map_err(|cause| Error::io(Layer::Input, format_args!("starting {program}"), cause))
    }
}

/// With its own name forgotten a recording would take the next word, so it replaces only its like.
fn start_record(path: PathBuf) -> io::Result<PathBuf> {
    let old = path.is_file().then(|| File::open(&path)).transpose()?;
    let start = old.map(|old| io::read_to_string(old.take(RECORD_HEADER.len() as u64)));
    if start.is_some_and(|start| !start.is_ok_and(|it| it.is_empty() || it == RECORD_HEADER)) {
        let message = format!("{} exists and is not a recording", path.display());
        return Err(Error::invalid(Layer::Input, message).advise("choose another name").into());
    }
    let written = fs::write(&path, RECORD_HEADER);
    written.map_err(|cause| Error::io(Layer::Input, path.display(), cause))?;
    absolute(path)
}

impl Running {
    /// Waits for the program to end.
    pub fn wait(mut self) -> Result<(ExitStatus, Report)> {
        let status = self.child.wait().map_err(waiting)?;
        Ok((status, read_reports(self.reports.path())))
    }

    /// As [`wait`](Self::wait), while the signals that would end this process go to the program.
    /// They do not end this process afterwards either, so it should then call [`exit_like`].
    pub fn wait_passing_signals(mut self) -> Result<(ExitStatus, Report)> {
        let wanted = [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
        let mut signals = SignalsInfo::<WithRawSiginfo>::new(wanted).map_err(waiting)?;
        while self.child.try_wait().map_err(waiting)?.is_none() {
            for info in signals.wait() {
                #[cfg(target_os = "linux")]
                let is_from_kernel = info.si_code > 0;
                #[cfg(not(target_os = "linux"))]
                let is_from_kernel = info.si_pid == 0;
                // The terminal sends its keys to the program as well.
                let has_it = is_from_kernel && matches!(info.si_signo, SIGINT | SIGQUIT);
                let signal = Signal::from_named_raw(info.si_signo);
                if let Some(signal) = signal.filter(|&it| it != Signal::CHILD && !has_it) {
                    // If it has just ended, the next turn finds that.
                    _ = kill_process(Pid::from_child(&self.child), signal);
                }
            }
        }
        self.wait()
    }
}

fn waiting(cause: io::Error) -> Error {
    Error::io(Layer::Input, "waiting for the program", cause)
}

fn read_reports(directory: &Path) -> Report {
    let files = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files = Vec::from_iter(files.filter(|path| path.extension().is_some()));
    files.sort_by_key(|path| path.metadata().and_then(|file| file.modified()).ok());
    let read = |path| {
        let text = io::read_to_string(File::open(path).ok()?.take(REPORT_LIMIT)).ok()?;
        serde_json::from_str(&text).ok()
    };
    files.iter().filter_map(read).fold(Report::default(), Report::join)
}

/// Ends this process as the program has ended: with its exit status, or by its signal. One that
/// has succeeded although it has [lost writes](Report::lost_writes) counts as failed.
pub fn exit_like(status: ExitStatus, report: &Report) -> ! {
    if let Some(signal) = status.signal() {
        _ = signal_hook::low_level::emulate_default_handler(signal);
        // A shell's way of saying so, for a signal that has not ended us.
        std::process::exit(128 + signal);
    }
    let failure = status.code().filter(|&code| code != 0);
    std::process::exit(failure.unwrap_or(report.lost_writes.into()))
}
