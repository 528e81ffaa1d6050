//! Numbered frames of mixed sizes, sent through the card and checked when they come back.

use std::time::Duration;

use usbpci::Result;

use super::driver::{LONGEST_FRAME, Net};
use super::virtio::fault;

const SHORTEST_FRAME: usize = 60;
/// To everybody, from a local address, with the type that is kept for experiments.
const ETHERNET_HEADER: [u8; 14] = *b"\xff\xff\xff\xff\xff\xff\x02usbpc\x88\xb5";
pub const PATIENCE: Duration = Duration::from_secs(20);

pub fn frame(number: u64) -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(number);
    let mut frame = vec![0; random.usize(SHORTEST_FRAME..=LONGEST_FRAME)];
    random.fill(&mut frame);
    frame[..ETHERNET_HEADER.len()].copy_from_slice(&ETHERNET_HEADER);
    frame
}

/// Sends `count` frames, with up to `window` on their way, and checks that each comes back.
/// Before each wait, `pause` hears how many have been sent.
pub fn exchange(net: &mut Net, count: u64, window: u64, mut pause: impl FnMut(u64)) -> Result<()> {
    let (mut sent, mut received) = (0, 0);
    while received < count {
        while sent < count.min(received + window) && net.send(&frame(sent))? {
            sent += 1;
        }
        net.flush()?;
        pause(sent);
        let frames = net.receive(PATIENCE)?;
        for back in frames.ok_or_else(|| fault(format!("frame {received} has not come back")))? {
            if back != frame(received) {
                return Err(fault(format!("frame {received} has come back changed")));
            }
            received += 1;
        }
    }
    Ok(())
}
