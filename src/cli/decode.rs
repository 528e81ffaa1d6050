//! `usbpci decode`

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context as _, Result};
use usbpci::trace::{DecodeOptions, Decoder, TraceWriter};

use crate::context::{Context, number};
use crate::files::Output;
use crate::output;

/// Show a USB capture of a dock as config and BAR accesses
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci --capture run.pcap run -- python model.py
  usbpci decode run.pcap
  usbpci decode run.pcap -o run.trace
  sudo cat /sys/kernel/debug/usb/usbmon/2u | usbpci decode -

It reads pcap and pcapng files from Linux, Windows (USBPcap) and macOS, and usbmon's text.
Each may be gzipped. --json prints one object a line.")]
pub struct Args {
    /// The capture, or - for stdin
    #[arg(value_name = "FILE.pcap")]
    file: PathBuf,
    /// Write a trace for `replay` instead; - is stdout
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Have each read of that trace expect the value that was captured
    #[arg(long, requires = "output")]
    expect: bool,
    /// Where a BAR lay, if the capture starts after the card's set-up
    #[arg(long, value_name = "N=ADDRESS", value_parser = bar)]
    bar: Vec<(u8, u64)>,
    /// The dock's USB bus and address [default: the first dock in the capture]
    #[arg(long, value_name = "BUS.ADDRESS", value_parser = usb_device)]
    usb_device: Option<(u16, u8)>,
}

fn bar(text: &str) -> Result<(u8, u64), String> {
    let (index, address) = text.split_once('=').ok_or("write it like 0=0x800000000")?;
    let index = Some(number(index)?).filter(|&index| index < 6).ok_or("the BARs are 0 to 5")?;
    Ok((index, number(address)?))
}

fn usb_device(text: &str) -> Result<(u16, u8), String> {
    let (bus, address) = text.split_once(['.', ':']).ok_or("write it like 2.5")?;
    Ok((number(bus)?, number(address)?))
}

pub fn run(context: &Context, args: Args) -> Result<()> {
    let name = args.file.display();
    let in_file = |error: usbpci::Error| error.context(&name);
    let file: Box<dyn Read> = match args.file.as_os_str() == "-" {
        true => Box::new(io::stdin()),
        false => {
            Box::new(File::open(&args.file).with_context(|| format!("input: opening {name}"))?)
        }
    };
    let mut options = DecodeOptions::default();
    (options.device, options.bars) = (args.usb_device, args.bar);
    let mut decoder = Decoder::new(file, options).map_err(in_file)?;
    let create = |path| Output::create_like(path, "a trace", starts_like_trace);
    let mut trace = args.output.as_deref().map(create).transpose()?;
    let (mut writer, mut written, mut ending) = (TraceWriter::new(args.expect), 0, Ok(()));
    for event in &mut decoder {
        match (event, &mut trace) {
            (Err(error), _) => ending = Err(in_file(error)),
            (Ok(event), Some(trace)) => {
                let lines = writer.lines(&event).map_err(in_file)?;
                trace.append(lines.as_bytes())?;
                written += lines.len();
            }
            (Ok(event), None) if context.args.json => output::line(serde_json::to_string(&event)?)?,
            (Ok(event), None) => output::line(event)?,
        }
    }
    for (bus, address) in decoder.other_docks() {
        output::note(format_args!("there is another dock; pass --usb-device {bus}.{address}"));
    }
    match trace {
        // A capture that ends early still gives a trace of all that it holds.
        Some(trace) if written > 0 => trace.finish()?,
        Some(trace) if ending.is_ok() => {
            output::note("warning: the trace is empty, since the capture has no access to a BAR");
            trace.finish()?;
        }
        Some(_) => output::note("No trace was written."),
        None => {}
    }
    Ok(ending?)
}

fn starts_like_trace(start: &[u8]) -> bool {
    let text = String::from_utf8_lossy(start).to_ascii_lowercase();
    let mut lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']).map(str::trim);
    let step = lines.find(|line| !line.is_empty() && !line.starts_with('#'));
    let verb = step.and_then(|step| step.split_whitespace().next());
    matches!(verb, None | Some("read" | "write" | "wait" | "delay"))
}
