//! Starting the program and seeing it to its end.

use std::env;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf, absolute};
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::TempDir;

use super::adapter::ADAPTER_VARIABLE;
use super::library::{self, SEARCH_PATH};
use super::report::Report;
use super::route::Route;
use super::settings::{Settings, VARIABLE};
use super::{signals, unopened};
use crate::selector::Selector;
use crate::text::printable;
use crate::{Error, Layer, Result};

const RECORD_HEADER: &str = "# libusb requests\n";
/// A report holds a hundred violations at most.
const REPORT_LIMIT: u64 = 1 << 20;

/// A program that has been started.
#[derive(Debug)]
pub struct Running {
    child: Child,
    /// It is only read, so a panic cannot leave it broken.
    command: AssertUnwindSafe<Command>,
    reports: Reports,
    needs_adapter: bool,
    cache_problem: Option<Error>,
}

impl Settings {
    /// Checks that the dock is there, and starts `command` with the library in its environment:
    /// in `LIBUSB_PATH`, which tinygrad loads, and ahead of libusb in the linker's search path.
    /// A tinygrad that fits the adapter takes that [route](Route) instead, if it is installed.
    pub fn launch(mut self, mut command: Command) -> Result<Running> {
        let selector: Selector = self.selector.parse()?;
        let allows_adapter = self.allows_adapter()?;
        // A qtest peer may take only one connection, which is the program's.
        if !matches!(&selector, Selector::Sim(spec) if spec.to_lowercase().starts_with("qtest")) {
            self.prepare_docks()?;
            self.joins_capture = true;
        }
        let (library, cache_problem) = library::unpack()?;
        let program = printable(&command.get_program().to_string_lossy()).to_string();
        let start = || -> io::Result<Running> {
            // The program may change its directory.
            if let Selector::Redir(socket) = selector {
                self.selector = format!("redir:{}", absolute(socket)?.display());
            }
            self.capture = self.capture.map(absolute).transpose()?;
            self.record = self.record.map(start_record).transpose()?;
            let reports = Reports::new()?;
            self.reports = Some(reports.directory.clone());
            let others = env::var_os(SEARCH_PATH).filter(|paths| !paths.is_empty());
            let ours = library.parent().map(PathBuf::from);
            let paths = ours.into_iter().chain(others.iter().flat_map(env::split_paths));
            command
                .env("LIBUSB_PATH", &library)
                .env(SEARCH_PATH, env::join_paths(paths).map_err(io::Error::other)?)
                .env(VARIABLE, serde_json::to_string(&self)?);
            match allows_adapter {
                true => command.env(ADAPTER_VARIABLE, "1"),
                false => command.env_remove(ADAPTER_VARIABLE),
            };
            let (child, needs_adapter) = (command.spawn()?, self.route == Some(Route::Adapter));
            // Our copies of the program's pipes would keep their other ends from seeing it end.
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            Ok(Running {
                child,
                command: AssertUnwindSafe(command),
                reports,
                needs_adapter,
                cache_problem,
            })
        };
        start().map_err(|cause| Error::io(Layer::Input, format_args!("starting {program}"), cause))
    }
}

/// Starts the file for `--record`. If the user forgets its name, the option takes the next word,
/// which may be the program. So an existing file is replaced only if it is empty or a recording.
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
        let mut report = read_reports(&self.reports.directory);
        report.route = report.route.or(report.was_opened.then_some(Route::Library));
        report.remarks.extend(self.cache_problem.map(|problem| problem.to_string()));
        if self.needs_adapter && report.route != Some(Route::Adapter) {
            let reason = report.route_reason.as_deref().unwrap_or(
                "it needs this release of usbpci in the program's Python, and DEV=USB+AMD",
            );
            report.remarks.push(format!("the program did not use the adapter: {reason}"));
        } else if !report.was_opened && report.failure.is_none() && report.diagnosis.is_none() {
            report.remarks.push(unopened::explain(&self.command, status.success(), &report));
        }
        Ok((status, report))
    }

    /// As [`wait`](Self::wait), while the signals that would end this process go to the program.
    /// They do not end this process afterwards either, so it should then call [`exit_like`].
    #[doc(hidden)]
    pub fn wait_passing_signals(mut self) -> Result<(ExitStatus, Report)> {
        signals::pass_on_until_end(&mut self.child).map_err(waiting)?;
        self.wait()
    }
}

fn waiting(cause: io::Error) -> Error {
    Error::io(Layer::Input, "waiting for the program", cause)
}

/// The directory in which the program's processes leave their reports.
#[derive(Debug)]
struct Reports {
    directory: PathBuf,
    _parent: TempDir,
}

impl Reports {
    /// A process may change its user, so everybody may write there. Only the program can find it,
    /// since it has a random name in a parent that others may not list.
    fn new() -> io::Result<Self> {
        let parent = TempDir::with_prefix("usbpci-run-")?;
        fs::set_permissions(&parent, Permissions::from_mode(0o711))?;
        let directory = tempfile::Builder::new().rand_bytes(16).tempdir_in(&parent)?.keep();
        fs::set_permissions(&directory, Permissions::from_mode(0o1777))?;
        Ok(Self { directory, _parent: parent })
    }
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
#[doc(hidden)]
pub fn exit_like(status: ExitStatus, report: &Report) -> ! {
    if let Some(signal) = status.signal() {
        _ = signal_hook::low_level::emulate_default_handler(signal);
        // A shell's way of saying so, for a signal that has not ended us.
        std::process::exit(128 + signal);
    }
    let failure = status.code().filter(|&code| code != 0);
    std::process::exit(failure.unwrap_or(report.lost_writes.into()))
}
