//! `usbpci config`, `bar`, `xdata` and `sram`: reads and writes of the four address spaces.

mod access;
mod config;
mod config_operands;
mod spaces;
mod watch;

use access::{ReadArgs, WriteArgs};
use anyhow::Result;
pub use config::{ConfigArgs, run_config};
use spaces::Space;
use usbpci::Caching;
use usbpci::asm24::Bank;
use watch::{WaitArgs, WatchArgs};

use crate::context::{Context, number};

#[derive(clap::Subcommand)]
enum Access {
    /// Show a value or a dump, or save bytes to a file
    Read(ReadArgs),
    /// Write a value or a file
    Write(WriteArgs),
}

impl Access {
    fn run(self, context: &Context, space: &Space) -> Result<()> {
        match self {
            Self::Read(args) => access::read(context, space, args),
            Self::Write(args) => access::write(context, space, args),
        }
    }
}

/// Read or write a BAR
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci bar read 5 0x378c 4
  usbpci bar read 0 0 1MiB -o vram.bin
  usbpci bar write 0 0x1000 0xdeadbeef
  usbpci bar write 0 0 -i vram.bin
  usbpci bar read 5 0x378c 16 --watch
  usbpci bar wait 5 0x378c 0x80:0xc0 --timeout 2s")]
pub struct BarArgs {
    #[command(subcommand)]
    access: BarAccess,
}

#[derive(clap::Subcommand)]
enum BarAccess {
    /// Show a value or a dump, or save bytes to a file
    Read {
        #[command(flatten)]
        range: InBar<ReadArgs>,
        #[command(flatten)]
        watch: WatchArgs,
    },
    /// Write a value or a file
    Write(InBar<WriteArgs>),
    /// Read a register until it has a value, or fail at a deadline
    Wait(InBar<WaitArgs>),
}

#[derive(clap::Args)]
struct InBar<A: clap::Args> {
    /// The BAR's index, 0 to 5
    #[arg(value_parser = number::<u8>)]
    bar: u8,
    #[command(flatten)]
    args: A,
}

pub fn run_bar(context: &Context, args: BarArgs) -> Result<()> {
    let device = context.device()?;
    let map = |bar| device.map_bar(bar, Caching::Uncached);
    match args.access {
        BarAccess::Read { range: InBar { bar, args }, watch } if watch.watch => {
            watch::watch(context, &map(bar)?, args, watch)
        }
        BarAccess::Read { range: InBar { bar, args }, .. } => {
            access::read(context, &Space::Bar(map(bar)?), args)
        }
        BarAccess::Write(InBar { bar, args }) => {
            access::write(context, &Space::Bar(map(bar)?), args)
        }
        BarAccess::Wait(InBar { bar, args }) => {
            watch::wait(context, &map(bar)?, &device.clock(), args)
        }
    }
}

/// Read or write the bridge chip's own memory and registers
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci xdata read 0xb450
  usbpci xdata read 0x4092 --bank 1

A write to the wrong register can hang the bridge until its power is cycled.")]
pub struct XdataArgs {
    /// 0 for memory and most registers, 1 for the PCIe switch and PHY
    #[arg(long, global = true, default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=1))]
    bank: u8,
    #[command(subcommand)]
    access: Access,
}

pub fn run_xdata(context: &Context, args: XdataArgs) -> Result<()> {
    let bank = if args.bank == 0 { Bank::Main } else { Bank::Switch };
    args.access.run(context, &Space::Xdata(context.bridge()?, bank))
}

/// Read or write the bridge's 512 KiB of DMA memory
#[derive(clap::Args)]
#[command(after_help = "Examples:
  usbpci sram read 0 64
  usbpci sram write 16KiB -i commands.bin

Without the card's help the host can read only the first 4 KiB. A write that reaches
past them must start at a multiple of 16 KiB, and is padded with zeros to 512 bytes.")]
pub struct SramArgs {
    #[command(subcommand)]
    access: Access,
}

pub fn run_sram(context: &Context, args: SramArgs) -> Result<()> {
    args.access.run(context, &Space::Sram(context.bridge()?))
}
