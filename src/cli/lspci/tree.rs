//! The bus tree, drawn as pciutils draws it.

use std::collections::BTreeMap;

use super::entry::{Entry, device_label};

/// A domain and a bus number.
type Bus = (u32, u8);

/// Draws every entry once, whatever the bridges claim. A bus that none leads to is a root.
pub fn draw(entries: &[Entry], labels: Option<u8>) -> Vec<String> {
    let mut buses = BTreeMap::<Bus, Vec<&Entry>>::new();
    for entry in entries {
        let at = entry.address();
        buses.entry((at.domain.unwrap_or(0), at.bus)).or_default().push(entry);
    }
    let mut tree = Tree { buses, labels };
    let mut roots = Vec::new();
    while let Some(&(domain, bus)) = tree.buses.keys().next() {
        roots.push(prefixed(&format!("[{domain:04x}:{bus:02x}]-"), tree.bus((domain, bus))));
    }
    match roots.len() {
        1 => prefixed("-", roots.remove(0)),
        _ => prefixed("-", branches(roots)),
    }
}

struct Tree<'a> {
    /// The buses that are still to be drawn.
    buses: BTreeMap<Bus, Vec<&'a Entry>>,
    /// If endpoints are named, the count of `-n`.
    labels: Option<u8>,
}

impl Tree<'_> {
    fn bus(&mut self, bus: Bus) -> Vec<String> {
        let entries = self.buses.remove(&bus).unwrap_or_default();
        branches(entries.into_iter().map(|entry| self.function(entry, bus.0)).collect())
    }

    fn function(&mut self, entry: &Entry, domain: u32) -> Vec<String> {
        let (at, config) = (entry.address(), &entry.config);
        let label = format!("{:02x}.{}", at.device, at.function);
        match config.forwarding().map(|bridge| (bridge.secondary, bridge.subordinate)) {
            Some((0, _)) => vec![format!("{label}--")],
            Some((first, last)) => {
                let last = if last == first { String::new() } else { format!("-{last:02x}") };
                prefixed(&format!("{label}-[{first:02x}{last}]--"), self.bus((domain, first)))
            }
            None => match self.labels {
                Some(numeric) => vec![format!("{label}  {}", device_label(config, numeric))],
                None => vec![label],
            },
        }
    }
}

/// Joins drawings one below the other.
fn branches(drawings: Vec<Vec<String>>) -> Vec<String> {
    let count = drawings.len();
    let branch = |(position, lines)| match position + 1 {
        _ if count == 1 => hung("--", "  ", lines),
        n if n == count => hung("\\-", "  ", lines),
        _ => hung("+-", "| ", lines),
    };
    drawings.into_iter().enumerate().flat_map(branch).collect()
}

fn prefixed(prefix: &str, lines: Vec<String>) -> Vec<String> {
    if lines.is_empty() {
        return vec![prefix.to_owned()];
    }
    hung(prefix, &" ".repeat(prefix.len()), lines)
}

fn hung(first: &str, others: &str, mut lines: Vec<String>) -> Vec<String> {
    for (position, line) in lines.iter_mut().enumerate() {
        line.insert_str(0, if position == 0 { first } else { others });
    }
    lines
}
