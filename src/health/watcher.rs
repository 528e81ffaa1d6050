//! Following a dock's link, speed and supply as they change.

use serde::Serialize;

use super::reading::{Reader, Reading};
use super::vitals;
use crate::{Error, ErrorKind, Result, Target};

/// A supply that has moved by less since it was last reported has only jittered.
const SUPPLY_STEP_MILLIVOLTS: u16 = 500;

/// Something that has changed.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// `attached`, `detached`, `silent`, `speed`, `link` or `supply`.
    pub event: &'static str,
    /// The new state, in words.
    pub summary: String,
    /// All of the new state, unless the dock is detached or silent.
    pub status: Option<Reading>,
}

/// Follows a dock, beside its owner and across unplugging.
///
/// ```
/// let target = usbpci::Target::new("sim:rx7900xtx")?;
/// let mut watcher = usbpci::health::Watcher::new(&target);
/// assert_eq!(watcher.look()?[0].event, "attached");
/// assert!(watcher.look()?.is_empty());
/// target.bridge()?.power_off()?;
/// assert_eq!(watcher.look()?[0].event, "link");
/// # Ok::<(), usbpci::Error>(())
/// ```
pub struct Watcher {
    target: Target,
    reader: Option<Reader>,
    /// Each part as it was last reported, or the event with which the dock was lost.
    known: Option<Result<Reading, &'static str>>,
}

impl Watcher {
    /// Opens nothing yet.
    pub fn new(target: &Target) -> Self {
        Self { target: target.clone(), reader: None, known: None }
    }

    /// Looks once, and returns the changes since the last look. The first look gives the whole
    /// state, and is the only one that can fail: for a dock that is there but cannot be read.
    pub fn look(&mut self) -> Result<Vec<Change>> {
        let now = match self.read() {
            Ok(now) => now,
            Err(error) => return self.lose(error),
        };
        let known = self.known.take().and_then(Result::ok);
        let has_changed = |differs: fn(&Reading, &Reading) -> bool| {
            known.as_ref().is_none_or(|known| differs(known, &now))
        };
        let has_supply_changed = has_changed(supply_differs);
        let events = [
            (
                "attached",
                known.is_none(),
                format!("{} ({})", now.bridge.location, now.bridge.product),
            ),
            (
                "speed",
                has_changed(|a, b| a.bridge.speed != b.bridge.speed),
                now.bridge.speed.to_string(),
            ),
            ("link", has_changed(link_differs), now.link.to_string()),
            ("supply", has_supply_changed, now.describe_supply()),
        ];
        let supply = known.filter(|_| !has_supply_changed).map_or(now.supply, |it| it.supply);
        self.known = Some(Ok(Reading { supply, ..now.clone() }));
        let events = events.into_iter().filter(|&(_, has_changed, _)| has_changed);
        Ok(events
            .map(|(event, _, summary)| Change { event, summary, status: Some(now.clone()) })
            .collect())
    }

    fn read(&mut self) -> Result<Reading> {
        let mut reader = self.reader.take().map_or_else(|| Reader::open(&self.target), Ok)?;
        let reading = reader.read()?;
        self.reader = Some(reader);
        Ok(reading)
    }

    fn lose(&mut self, error: Error) -> Result<Vec<Change>> {
        let event = match error.kind() {
            ErrorKind::NotFound | ErrorKind::Disconnected => "detached",
            _ if self.known.is_none() => return Err(error),
            _ => "silent",
        };
        let is_news = self.known.replace(Err(event)).and_then(Result::err) != Some(event);
        let change = Change { event, summary: error.message().into(), status: None };
        Ok(Vec::from_iter(is_news.then_some(change)))
    }
}

/// The state machine's raw state flickers while the link is down.
fn link_differs(a: &Reading, b: &Reading) -> bool {
    let [a, b] = [a.link, b.link].map(|link| (link.state, link.generation, link.width));
    a != b
}

fn supply_differs(old: &Reading, new: &Reading) -> bool {
    let [was, is] = [old, new].map(|it| it.supply.map_or(0, |supply| supply.millivolts));
    let [verdict, now] = [old, new].map(|it| vitals::power(&new.link, it.supply).code);
    was.abs_diff(is) >= SUPPLY_STEP_MILLIVOLTS || verdict != now
}
