//! Passing signals on to the program, so that it gets each of them once.
//!
//! The launcher shares a process group with the program, as job control needs. A signal to that
//! group, such as Ctrl-C, reaches the program by itself, while one to the launcher alone must be
//! passed on. The system does not tell a receiver which kind it got. So a third process in the
//! group, the witness, does nothing but note its signals: what it has seen went to the whole group.

use std::collections::BTreeSet;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::iterator::Signals;

const PASSED_ON: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// A service manager signals the processes one by one, so the witness may be later than we are.
const WITNESS_LAG: Duration = Duration::from_millis(20);
const WITNESS_TIMEOUT: Duration = Duration::from_secs(1);
/// Prints the number of each signal, and an empty line for each line that it reads. A signal makes
/// `read` fail just as the end of the input does, so `caught` tells the two apart.
const WITNESS_SCRIPT: &str = r#"
    for signal; do trap "caught=yes; echo $signal" "$signal"; done
    while read -r _ && echo || [ "$caught" ]; do caught=; done"#;

/// Returns when `program` has ended.
pub(super) fn pass_on_until_end(program: &mut Child) -> io::Result<()> {
    let mut signals = Signals::new(PASSED_ON.into_iter().chain([SIGCHLD]))?;
    // Without a witness every signal is passed on: twice is better than never.
    let mut witness = Witness::start().ok();
    let mut sent_to_group = BTreeSet::new();
    let pid = Pid::from_child(program);
    while program.try_wait()?.is_none() {
        let mut received = BTreeSet::from_iter(signals.wait());
        if received.iter().all(|&signal| signal == SIGCHLD) {
            continue;
        }
        thread::sleep(WITNESS_LAG);
        received.extend(signals.pending());
        if witness.as_mut().is_some_and(|witness| witness.ask(&mut sent_to_group).is_err()) {
            witness = Witness::start().ok();
        }
        let shares_group = getpgid(Some(pid)) == Ok(getpgrp());
        let missed = received.into_iter().filter(|it| !(sent_to_group.remove(it) && shares_group));
        for signal in missed.filter(|&it| it != SIGCHLD).filter_map(Signal::from_named_raw) {
            // If it has just ended, the next turn finds that.
            _ = kill_process(pid, signal);
        }
    }
    Ok(())
}

struct Witness {
    shell: Child,
    socket: BufReader<UnixStream>,
}

impl Witness {
    fn start() -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(WITNESS_TIMEOUT))?;
        let shell = Command::new("/bin/sh")
            .args(["-c", WITNESS_SCRIPT, "signal-witness"])
            .args(PASSED_ON.map(|signal| signal.to_string()))
            .env_clear()
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(Stdio::null())
            .spawn()?;
        Ok(Self { shell, socket: BufReader::new(ours) })
    }

    /// Adds the signals that it has got since it was last asked.
    fn ask(&mut self, seen: &mut BTreeSet<i32>) -> io::Result<()> {
        self.socket.get_mut().write_all(b"\n")?;
        for line in (&mut self.socket).lines() {
            match line?.parse() {
                Ok(signal) => seen.insert(signal),
                Err(_) => return Ok(()),
            };
        }
        Err(io::ErrorKind::UnexpectedEof.into())
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        _ = self.shell.kill();
        _ = self.shell.wait();
    }
}
