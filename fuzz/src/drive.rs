//! Calls that make the driver read replies. Each goes on after an error, as a program may.

use std::ops::ControlFlow;
use std::time::Duration;

use arbitrary::Unstructured;
use usbpci::asm24::{Bank, Bridge, Monitor, Options};
use usbpci::device::{Batch, Reset, Space};
use usbpci::dma::{Copier, CopyOptions, SimulatedEngine};
use usbpci::flash::{self, Flasher, Image, Job};
use usbpci::usb::Transport;
use usbpci::{Caching, DmaRequest, DmaUse, PciDevice, PciDeviceExt, Result, nvme};

/// Which calls to make, in order.
pub type Calls = [u8; 6];

pub fn calls(input: &mut Unstructured) -> Calls {
    input.arbitrary().unwrap_or_default()
}

/// Options that touch no file, and spend little time on a link that stays down.
pub fn options() -> Options {
    let mut options = Options::default();
    options.layout_cache = None;
    options.link_timeout = Duration::from_secs(1);
    options
}

/// Opens `transport` in the way that the first call picks, and makes the others.
pub fn transport(transport: Box<dyn Transport>, [opener, calls @ ..]: Calls) -> Result<()> {
    match opener {
        0xff => {
            let mut monitor = Monitor::open(transport)?;
            let _ = monitor.link();
            let _ = monitor.firmware_counters();
            monitor.telemetry().map(drop)
        }
        0xfe => flasher(Flasher::open(transport, &options())?),
        _ => {
            let mut options = options();
            (options.may_reset, options.self_rearm) = (opener & 1 != 0, opener & 2 != 0);
            let bridge = Bridge::open(transport, options)?;
            calls.into_iter().for_each(|call| _ = bridge_call(&bridge, call));
            Ok(())
        }
    }
}

fn flasher(mut flasher: Flasher) -> Result<()> {
    // All that can differ has come up long before the end of the flash.
    let mut events = 0..24;
    let observer =
        &mut |_| events.next().map_or(ControlFlow::Break(()), |_| ControlFlow::Continue(()));
    let directory = tempfile::tempdir().unwrap();
    let mut options = flash::Options::default();
    options.directory = Some(directory.path().into());
    options.accept_brick_risk = true;
    options.without_config = true;
    let plan = flasher.plan(Job::Flash(&Image::pack(&[0x80, 0xfe])?), &options, observer)?;
    flasher.apply(plan, observer).map(drop)
}

fn bridge_call(bridge: &Bridge, call: u8) -> Result<()> {
    match call % 32 {
        0 => bridge.link().map(drop),
        1 => bridge.telemetry().map(drop),
        2 => bridge.read_xdata(Bank::Main, 0x5000, &mut [0; 300]),
        3 => bridge.write_xdata(Bank::Main, 0x5000, &[1; 5]),
        4 => bridge.read_sram(0, &mut [0; 1024]),
        5 => bridge.write_sram(16 << 10, &[1; 1024]),
        6 => bridge.read_config(Default::default(), 0).map(drop),
        7 => bridge.power_off(),
        8 => bridge.up().map(drop),
        9 => bridge.running_layout().map(drop),
        other => device_call(&*bridge.device(None)?, other),
    }
}

pub fn device_call(device: &dyn PciDevice, call: u8) -> Result<()> {
    match call % 11 {
        0 => device.set_bus_master(true),
        1 => device.is_bar_small(0).map(drop),
        2 => device.map_bar(0, Caching::Uncached)?.read(1, &mut [0; 200]),
        3 => {
            let region = device.map_bar(0, Caching::WriteCombining)?;
            region.write(1, &[1; 200]).and(region.flush())
        }
        4 => {
            let mut batch = Batch::new();
            batch.write_u32(Space::Bar(0), 0, 1);
            batch.read(Space::Config, 0, 8);
            batch.read(Space::Bar(0), 0, 64);
            batch.poll(Space::Bar(0), 0, 1, 1, Duration::from_micros(200));
            device.run(&mut batch)
        }
        5 => {
            let buffer = device.alloc_dma(DmaRequest::new(8192, DmaUse::Bidirectional))?;
            buffer.bus_address_at(8191)?;
            buffer.write(0, &[1; 8192]).and(buffer.read(0, &mut [0; 64]))
        }
        6 => device.reset(Reset::Function),
        7 => device.reset(Reset::Bus),
        8 => device.resize_bar(0, 256 << 20),
        // These wait for the card, which in real time would only slow the search.
        _ if !device.clock().is_modelled() => device.flush(),
        9 => nvme::Disk::open(device)?.read(0, &mut [0; 4096]),
        _ => {
            let Some(engine) = SimulatedEngine::open(device)? else { return Ok(()) };
            let mut copier = Copier::new(device, engine, CopyOptions::default())?;
            copier.write(0, &[1; 20_000]).and(copier.read(0, &mut [0; 20_000]))
        }
    }
}
