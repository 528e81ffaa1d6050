//! Several accesses as one call.

use std::fmt;
use std::time::Duration;

use super::{CONFIG_SIZE, check_range};
use crate::{Error, ErrorKind, Layer, Result};

/// Where a step of a batch goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Space {
    /// Configuration space.
    Config,
    /// The memory BAR with this index.
    Bar(u8),
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Config => f.write_str("config space"),
            Self::Bar(index) => write!(f, "BAR {index}"),
        }
    }
}

/// One access of a [`Batch`], as a back end sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Step {
    /// The space that is accessed.
    pub space: Space,
    /// The offset in that space.
    pub offset: u64,
    /// What to do there.
    pub action: Action,
    /// The bytes to write, or the place for the bytes read. A poll keeps its last dword here.
    pub data: Vec<u8>,
}

/// What a [`Step`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Action {
    /// Writes the step's data.
    Write,
    /// Fills the step's data.
    Read,
    /// Reads a dword until `dword & mask == value`.
    Poll {
        /// The bits that are compared.
        mask: u32,
        /// What they must be.
        value: u32,
        /// When to give up, which fails the batch.
        timeout: Duration,
    },
}

impl Step {
    /// For back ends: the error of a poll that ran out of time.
    pub fn poll_timed_out(&self) -> Error {
        let Self { space, offset, action, data } = self;
        let mut message = format!("{space} at {offset:#x} still reads {:#010x}", dword(data));
        if let Action::Poll { mask, value, timeout } = action {
            message += &format!(" after {timeout:?}, not {value:#x} under mask {mask:#x}");
        }
        Error::new(Layer::Pcie, ErrorKind::Timeout, message)
            .advise("allow more time, or reset the card")
    }
}

pub(super) fn dword(data: &[u8]) -> u32 {
    data.first_chunk().copied().map_or(0, u32::from_le_bytes)
}

/// Names the result of a read or poll in its [`Batch`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Token(usize);

/// Writes, reads and polls that [`PciDevice::run`](super::PciDevice::run) carries out in order,
/// with as few round trips as the back end can manage. A batch can be run again. After a failure it
/// holds the results of the steps that completed.
///
/// ```
/// use std::time::Duration;
/// use usbpci::device::{Batch, Space};
///
/// let gpu = usbpci::open("sim:rx7900xtx")?;
/// let mut batch = Batch::new();
/// batch.write_u32(Space::Bar(5), 0x40, 0x81);
/// batch.poll(Space::Bar(5), 0x40, 1, 1, Duration::from_millis(10));
/// let ids = batch.read(Space::Config, 0, 4);
/// gpu.run(&mut batch)?;
/// assert_eq!(batch.u32(ids), Some(0x744c_1002));
/// # Ok::<(), usbpci::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Batch {
    steps: Vec<Step>,
    completed: usize,
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a write of `data`.
    pub fn write(&mut self, space: Space, offset: u64, data: &[u8]) {
        self.push(space, offset, Action::Write, data.to_vec());
    }

    /// Adds a write of one dword.
    pub fn write_u32(&mut self, space: Space, offset: u64, value: u32) {
        self.write(space, offset, &value.to_le_bytes());
    }

    /// Adds a read of `len` bytes.
    pub fn read(&mut self, space: Space, offset: u64, len: usize) -> Token {
        self.push(space, offset, Action::Read, vec![0; len])
    }

    /// Adds a wait until the aligned dword at `offset`, under `mask`, equals `value`.
    pub fn poll(
        &mut self,
        space: Space,
        offset: u64,
        mask: u32,
        value: u32,
        timeout: Duration,
    ) -> Token {
        self.push(space, offset, Action::Poll { mask, value, timeout }, vec![0; 4])
    }

    /// How many steps the last run completed.
    pub fn completed(&self) -> usize {
        self.completed
    }

    /// The bytes that a step read, if it completed.
    pub fn bytes(&self, token: Token) -> Option<&[u8]> {
        self.steps[..self.completed].get(token.0).map(|step| &step.data[..])
    }

    /// The dword that a poll or 4-byte read ended with, if it completed.
    pub fn u32(&self, token: Token) -> Option<u32> {
        self.bytes(token)?.try_into().ok().map(u32::from_le_bytes)
    }

    /// [`run_with`](Self::run_with), for a device whose BARs have the sizes that `bar_size` gives.
    pub(super) fn check_and_run(
        &mut self,
        bar_size: impl Fn(u8) -> Result<u64>,
        run: impl FnOnce(&mut [Step], &mut usize) -> Result<()>,
    ) -> Result<()> {
        self.completed = 0;
        self.validate(bar_size)?;
        let outcome = run(&mut self.steps, &mut self.completed);
        self.completed = self.completed.min(self.steps.len());
        outcome.map_err(|error| error.context(format_args!("batch step {}", self.completed)))
    }

    fn push(&mut self, space: Space, offset: u64, action: Action, data: Vec<u8>) -> Token {
        self.steps.push(Step { space, offset, action, data });
        Token(self.steps.len() - 1)
    }

    fn validate(&self, bar_size: impl Fn(u8) -> Result<u64>) -> Result<()> {
        let mut sizes = [None; 256];
        for (index, Step { space, offset, action, data }) in self.steps.iter().enumerate() {
            let mut check = || {
                if matches!(action, Action::Poll { .. }) && offset % 4 != 0 {
                    let message = format!("the poll of {space} at {offset:#x} is not aligned");
                    return Err(Error::invalid(Layer::Pcie, message).advise("poll a whole dword"));
                }
                let Space::Bar(bar) = *space else {
                    return check_range(
                        Layer::Pcie,
                        space,
                        *offset,
                        data.len() as u64,
                        CONFIG_SIZE,
                    );
                };
                let size = match sizes[usize::from(bar)] {
                    Some(size) => size,
                    None => *sizes[usize::from(bar)].insert(bar_size(bar)?),
                };
                check_range(Layer::Pcie, space, *offset, data.len() as u64, size)
            };
            check().map_err(|error| error.context(format_args!("batch step {index}")))?;
        }
        Ok(())
    }
}
