//! Running a trace on a card.

use super::format::{Access, Action, Space, Step, Trace, Value};
use crate::asm24::wire::sram_map::{FRONT_PAGE, SLOT};
use crate::asm24::{Bank, Bridge, SRAM_SIZE};
use crate::device::{self, Batch, CONFIG_SIZE, Token};
use crate::{Caching, Error, ErrorKind, Layer, PciDevice, PciDeviceExt, Region, Result};

/// Bounds the memory for a batch's data.
const MOST_BATCH_BYTES: usize = 16 << 20;
/// Bounds the memory for its steps.
const MOST_BATCH_STEPS: usize = 1 << 16;
/// How many bytes of a difference are shown.
const SHOWN: usize = 8;

/// A trace that has been checked against a card, and is ready to run.
pub struct Player<'a> {
    trace: &'a Trace,
    device: &'a dyn PciDevice,
    bridge: Option<&'a Bridge>,
    regions: [Option<Region>; 6],
    /// What config space held before the trace, wherever the trace writes it without a value.
    config: Vec<u8>,
}

/// Accesses that run as one call.
#[derive(Default)]
struct Gathered<'a> {
    batch: Batch,
    steps: Vec<(usize, Access<'a>, Option<Token>)>,
    bytes: usize,
}

impl Trace {
    /// Checks every line against `device`, and writes nothing. `sram` and `xdata` need its
    /// `bridge`.
    pub fn prepare<'a>(
        &'a self,
        device: &'a dyn PciDevice,
        bridge: Option<&'a Bridge>,
    ) -> Result<Player<'a>> {
        let (regions, config) = (Default::default(), vec![0; CONFIG_SIZE as usize]);
        let mut player = Player { trace: self, device, bridge, regions, config };
        for (line, access) in self.accesses() {
            player.check(&access).map_err(at(line))?;
        }
        Ok(player)
    }
}

impl<'a> Player<'a> {
    /// Runs the trace, and returns once the card has its writes.
    ///
    /// A trace with any value, wait or delay is a script. Its accesses are uncached and run as one
    /// batch of up to 65,536, until the next delay or access to the bridge's memory. A wait that
    /// times out stops it there; a read that differs fails it at the end of the batch.
    ///
    /// A trace of nothing but places stands for a driver at work. Each read is finished before the
    /// next access, and BAR 0 is write-combining if it is prefetchable.
    pub fn play(&self) -> Result<()> {
        let is_bare = |(_, step): (_, Step)| {
            matches!(
                step,
                Step::Access(Access { action: Action::Write(None) | Action::Read(None), .. })
            )
        };
        let is_script = !self.trace.steps().all(is_bare);
        let mut gathered = Gathered::default();
        for (line, step) in self.trace.steps() {
            match step {
                Step::Access(access @ Access { space, .. }) => match batch_space(space) {
                    Some(space) if is_script => {
                        self.gather(&mut gathered, (line, access), space)?
                    }
                    _ => {
                        self.run(&mut gathered)?;
                        self.play_one(&access).map_err(at(line))?;
                    }
                },
                Step::Delay(time) => {
                    self.run(&mut gathered)?;
                    self.device.flush().and_then(|()| self.pause(time)).map_err(at(line))?;
                }
            }
        }
        self.run(&mut gathered).and_then(|()| self.device.flush())
    }

    fn pause(&self, time: std::time::Duration) -> Result<()> {
        self.device.clock().poll(time, || Ok(None::<()>)).map(drop)
    }

    fn check(&mut self, &Access { space, offset, len, ref action }: &Access) -> Result<()> {
        let is_write = matches!(action, Action::Write(_));
        let size = match space {
            Space::Bar(index) => self.map(index)?,
            Space::Config => CONFIG_SIZE,
            Space::Sram if is_write && offset.is_multiple_of(SLOT as u64) => SRAM_SIZE as u64,
            Space::Sram => FRONT_PAGE.len as u64,
            Space::Xdata => 1 << 16,
        };
        if batch_space(space).is_none() {
            self.bridge()?;
        }
        let refuse = |problem, advice| Err(Error::invalid(Layer::Input, problem).advise(advice));
        if offset.saturating_add(len as u64) > size {
            let problem = format!("{len} bytes at {offset:#x} are out of reach");
            return refuse(problem, format!("keep offset + length within {size:#x}"));
        }
        match (space, action) {
            (Space::Config, Action::Write(None)) => {
                self.device.read_config(offset as u16, &mut self.config[offset as usize..][..len])
            }
            (_, Action::Wait { .. }) if offset % 4 != 0 || batch_space(space).is_none() => refuse(
                format!("{space} at {offset:#x} cannot be waited for"),
                "wait for an aligned dword of a BAR or of config space".into(),
            ),
            _ => Ok(()),
        }
    }

    /// Returns the BAR's size.
    fn map(&mut self, index: u8) -> Result<u64> {
        let slot = &mut self.regions[usize::from(index)];
        if let Some(region) = slot {
            return Ok(region.len());
        }
        let is_video_memory = index == 0 && self.device.memory_bar(0)?.kind.is_prefetchable();
        let caching = if is_video_memory { Caching::WriteCombining } else { Caching::Uncached };
        Ok(slot.insert(self.device.map_bar(index, caching)?).len())
    }

    fn bridge(&self) -> Result<&Bridge> {
        self.bridge.ok_or_else(|| {
            Error::unsupported(Layer::Input, "sram and xdata are a USB bridge's memory")
                .advise("leave those lines out for this card")
        })
    }

    /// What `access` writes, or room for what it reads.
    fn data(&self, &Access { space, offset, len, ref action }: &Access) -> Vec<u8> {
        match (action, space) {
            (Action::Write(Some(data)), _) => data.to_vec(),
            (Action::Write(None), Space::Config) => self.config[offset as usize..][..len].into(),
            _ => vec![0; len],
        }
    }

    fn play_one(&self, access: &Access) -> Result<()> {
        let (offset, data) = (access.offset, &mut self.data(access)[..]);
        let region = |index: u8| self.regions[usize::from(index)].as_ref().expect("it was mapped");
        match (access.space, matches!(access.action, Action::Write(_))) {
            (Space::Bar(index), true) => region(index).write(offset, data),
            (Space::Bar(index), false) => region(index).read(offset, data),
            (Space::Config, true) => self.device.write_config(offset as u16, data),
            (Space::Config, false) => self.device.read_config(offset as u16, data),
            (Space::Sram, true) => self.bridge()?.write_sram(offset as usize, data),
            (Space::Sram, false) => self.bridge()?.read_sram(offset as usize, data),
            (Space::Xdata, true) => self.bridge()?.write_xdata(Bank::Main, offset as u16, data),
            (Space::Xdata, false) => self.bridge()?.read_xdata(Bank::Main, offset as u16, data),
        }?;
        compare(access, data)
    }

    fn gather(
        &self,
        gathered: &mut Gathered<'a>,
        (line, access): (usize, Access<'a>),
        space: device::Space,
    ) -> Result<()> {
        let (batch, offset) = (&mut gathered.batch, access.offset);
        let token = match access.action {
            Action::Write(_) => {
                batch.write(space, offset, &self.data(&access));
                None
            }
            Action::Read(_) => Some(batch.read(space, offset, access.len)),
            Action::Wait { value, mask, timeout } => {
                Some(batch.poll(space, offset, mask, value, timeout))
            }
        };
        gathered.steps.push((line, access, token));
        gathered.bytes += access.len;
        let is_full =
            gathered.bytes >= MOST_BATCH_BYTES || gathered.steps.len() >= MOST_BATCH_STEPS;
        if is_full { self.run(gathered) } else { Ok(()) }
    }

    /// A difference comes before a later failure, which it may have caused.
    fn run(&self, gathered: &mut Gathered) -> Result<()> {
        let Gathered { mut batch, steps, .. } = std::mem::take(gathered);
        let Some(&(last, ..)) = steps.last() else { return Ok(()) };
        let outcome = self.device.run(&mut batch);
        for &(line, access, token) in &steps {
            let data = token.and_then(|token| batch.bytes(token));
            data.map_or(Ok(()), |data| compare(&access, data)).map_err(at(line))?;
        }
        outcome.map_err(at(steps.get(batch.completed()).map_or(last, |step| step.0)))
    }
}

fn at(line: usize) -> impl Fn(Error) -> Error {
    move |error| error.context(format_args!("line {line}"))
}

fn batch_space(space: Space) -> Option<device::Space> {
    match space {
        Space::Bar(index) => Some(device::Space::Bar(index)),
        Space::Config => Some(device::Space::Config),
        Space::Sram | Space::Xdata => None,
    }
}

fn compare(access: &Access, found: &[u8]) -> Result<()> {
    let Action::Read(Some((expected, mask))) = access.action else { return Ok(()) };
    let mask_at = |at: usize| mask.map_or(0xff, |mask| mask[at]);
    let differs = |&at: &usize| (found[at] ^ expected[at]) & mask_at(at) != 0;
    let Some(first) = (0..found.len()).find(differs) else { return Ok(()) };
    let start = first - first % SHOWN;
    let shown = start..found.len().min(start + SHOWN);
    let mask = Vec::from_iter(shown.clone().map(mask_at));
    let [found, expected, mask] = [&found[shown.clone()], &expected[shown], &mask].map(Value);
    let (space, offset) = (access.space, access.offset + start as u64);
    let message = format!("{space} at {offset:#x} reads {found}, not {expected} under mask {mask}");
    Err(Error::new(Layer::Pcie, ErrorKind::Device, message)
        .advise("the rest of its batch has run; a `wait` would stop there"))
}
