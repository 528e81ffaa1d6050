//! A command that runs until the test ends.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use crate::support::Tool;

pub struct Running(Child, Receiver<String>);

impl Running {
    pub fn start(tool: &Tool, line: &str) -> Self {
        let mut command = tool.command(line);
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, receiver) = mpsc::channel();
        thread::spawn(move || lines.try_for_each(|line| sender.send(line.unwrap())));
        Self(child, receiver)
    }

    /// The next line of its stdout.
    #[track_caller]
    pub fn line(&self) -> String {
        self.1.recv_timeout(Duration::from_secs(30)).unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
