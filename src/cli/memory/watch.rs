//! `usbpci bar read --watch` and `bar wait`

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use usbpci::bringup::{self, Change, Watch};
use usbpci::{Clock, Region};

use super::access::{self, ReadArgs};
use crate::context::{Context, number, seconds};
use crate::output;

#[derive(clap::Args)]
pub struct WatchArgs {
    /// Keep reading, and print each register that changes; JSON comes as one line each
    #[arg(long, conflicts_with_all = ["output", "bare"])]
    pub watch: bool,
    /// The pause between readings
    #[arg(long, requires = "watch", value_name = "TIME", default_value = "100ms", value_parser = seconds)]
    interval: Duration,
    /// Stop after this long [default: at Ctrl-C]
    #[arg(long, requires = "watch", value_name = "TIME", value_parser = seconds)]
    duration: Option<Duration>,
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// Where the register is
    #[arg(value_parser = number::<u64>)]
    offset: u64,
    /// The value to wait for, and the bits to compare [default: all]
    #[arg(value_name = "VALUE[:MASK]", value_parser = |text: &str| access::masked(text, number::<u64>))]
    value: (u64, Option<u64>),
    /// The register's size in bytes: 1, 2, 4 or 8
    #[arg(short, long, default_value_t = 4, value_parser = access::width)]
    width: u64,
    /// Fail after this long
    #[arg(short, long, value_name = "TIME", default_value = "10", value_parser = seconds)]
    timeout: Duration,
}

pub fn watch(context: &Context, region: &Region, range: ReadArgs, args: WatchArgs) -> Result<()> {
    let mut watch = Watch::new(region, range.offset, range.length.unwrap_or(4))?;
    // A person is watching, so this is never the simulator's time.
    let start = Instant::now();
    loop {
        let changes = watch.changes()?;
        let seconds = start.elapsed().as_secs_f64();
        for Change { offset, width, old, new, .. } in changes {
            let hex = |value: u64| format!("0x{value:0digits$x}", digits = 2 * usize::from(width));
            output::line(if context.args.json {
                json!({ "seconds": seconds, "offset": offset, "old": old, "new": new }).to_string()
            } else {
                let old = old.map(|old| format!("{} -> ", hex(old))).unwrap_or_default();
                format!("{seconds:.3}  {offset:#x}: {old}{}", hex(new))
            })?;
        }
        let left = args.duration.unwrap_or(Duration::MAX).saturating_sub(start.elapsed());
        if left.is_zero() {
            return Ok(());
        }
        std::thread::sleep(args.interval.min(left));
    }
}

pub fn wait(context: &Context, region: &Region, clock: &Clock, args: WaitArgs) -> Result<()> {
    let WaitArgs { offset, value: (value, mask), width, timeout } = args;
    let (start, wanted) = (clock.now(), (value, mask.unwrap_or(u64::MAX)));
    let value = bringup::wait_for(region, (offset, width as u8), wanted, clock, timeout)?;
    let key = if clock.is_modelled() { "modelled_us" } else { "measured_us" };
    let json = json!({ "offset": offset, "value": value, key: (clock.now() - start).as_micros() });
    context.print(&json, format_args!("0x{value:0digits$x}", digits = 2 * width as usize))
}
