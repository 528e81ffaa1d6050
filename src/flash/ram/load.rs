//! Loading firmware into RAM, and going back to the flash's. Neither writes the flash.
//!
//! The host *stages* the payload, which is the firmware to run, in XDATA. It leaves a *ticket* that
//! asks for the load, and restarts the CPU. The hook's stub then runs first, copies the payload to
//! code RAM, and leaves a *receipt*. The restart drops the USB connection, so the host learns what
//! happened only from the ticket and the receipt, once the dock is back:
//!
//! | The host finds | So | It then |
//! |---|---|---|
//! | the ticket, unused | the stub has not run | tries again, and at last withdraws it and fails |
//! | USB 2 in place of USB 3 | the link has fallen back | tries again, and at last accepts that |
//! | a receipt | the stub has copied or refused | succeeds or fails accordingly |
//! | neither, and a new name | the payload has overwritten them | succeeds |

use super::mailbox::{self, Mailbox, Origin, Verdict};
use super::payload::Payload;
use super::restart::{self, Connect};
use super::state::{FirmwareState, has_mailbox};
use crate::asm24::protocol::{self, Connection, Field, Protocol};
use crate::asm24::{Firmware, Options};
use crate::flash::progress::{Observer, Phase, checkpoint};
use crate::flash::spi::Spi;
use crate::flash::{Image, sectors};
use crate::usb::{DeviceInfo, Port};
use crate::{Clock, Error, ErrorKind, Layer, Result};

/// Where in XDATA the stub looks for the payload.
const STAGE: u16 = 0x1000;
const STAGING_PASSES: usize = 3;
/// A restart sometimes ends at USB 2, so it is tried this often. tinygrad's flasher does the same.
const RESTARTS: usize = 3;
const CYCLE_POWER: &str = "the flash is untouched: remove all power from the dock, its own supply \
                           included, and it starts its own firmware";

/// Runs `payload` on a hooked dock until its power is removed, and returns the dock as it has come
/// back on USB. The card is reset. Nothing of this has run on a real chip, but whatever goes wrong
/// ends with a power cycle.
///
/// ```no_run
/// # use std::ops::ControlFlow;
/// use usbpci::flash::{self, Payload};
///
/// let dock = usbpci::Target::new("usb")?.follow()?;
/// let observer = &mut |_| ControlFlow::Continue(());
/// flash::load(&|| dock.transport(), &Payload::builtin(), &dock.options, observer)?;
/// # Ok::<(), usbpci::Error>(())
/// ```
pub fn load(
    connect: Connect,
    payload: &Payload,
    options: &Options,
    observer: Observer,
) -> Result<DeviceInfo> {
    let (device, state) = read_state(connect)?;
    let Some(state) = state.filter(|state| state.is_hooked) else {
        let message = format!("{} is not hooked, so it cannot load firmware", device.location);
        return Err(Error::unsupported(Layer::Flash, message).advise(match has_mailbox(&device) {
            true => "run `usbpci firmware hook` once",
            false => "run `usbpci firmware switch field`, and then `usbpci firmware hook`",
        }));
    };
    let mut bridge = claim(connect, options)?;
    mailbox::write_note(&mut bridge, true, state.in_flash.as_deref())?;
    stage_and_restart(bridge, connect, options, (payload, Origin::Host), observer)
}

/// Goes back from loaded firmware to the one in flash, which resets the card. Returns the dock as
/// it has come back on USB, or `None` if nothing was loaded.
pub fn unload(
    connect: Connect,
    options: &Options,
    observer: Observer,
) -> Result<Option<DeviceInfo>> {
    let (device, state) = read_state(connect)?;
    if !state.is_some_and(|state| state.is_from_ram) {
        return Ok(None);
    }
    let mut bridge = claim(connect, options)?;
    let image = Spi::with(&mut bridge, sectors::read_image)?;
    // After a plain restart the field firmware may stay off USB. So the flash's own image is loaded
    // as a payload, which runs code that rejoins USB first. Any other is left to the ROM.
    let is_copied = |image: &Image| image.is_hooked() || image.firmware() == Some(Firmware::Field);
    if let Some(Ok(own)) = image.filter(is_copied).as_ref().map(Payload::lay_out) {
        return stage_and_restart(bridge, connect, options, (&own, Origin::Flash), observer)
            .map(Some);
    }
    let clock = bridge.port().clock().clone();
    restart::rest_slot(&mut bridge)?;
    restart::through_rom(&mut bridge)?;
    drop(bridge);
    match find_again(connect, &clock, &device)? {
        (_, Some(mailbox)) if matches!(mailbox.receipt(), Some((Origin::Host, _))) => {
            Err(failed(&device, "has restarted without loading its flash", CYCLE_POWER))
        }
        (back, _) => Ok(Some(back)),
    }
}

fn read_state(connect: Connect) -> Result<(DeviceInfo, Option<FirmwareState>)> {
    let transport = connect()?;
    Ok((transport.info().clone(), FirmwareState::read(transport)?))
}

/// Claims the dock for plain field requests, even under our firmware. Its command lists may use the
/// RAM in which the payload is staged.
fn claim(connect: Connect, options: &Options) -> Result<Field> {
    let port = Port::new(connect()?);
    protocol::firmware_at(&port)?;
    Field::claim(port, options)
}

fn stage_and_restart(
    mut bridge: Field,
    connect: Connect,
    options: &Options,
    (payload, origin): (&Payload, Origin),
    observer: Observer,
) -> Result<DeviceInfo> {
    let (before, clock) = (bridge.port().info().clone(), bridge.port().clock().clone());
    let mut restarts_left = RESTARTS;
    loop {
        let has_stub = Mailbox::read(&mut bridge)?.receipt().is_some();
        stage(&mut bridge, payload.code(), observer)
            .and_then(|()| match payload.starts_warm() {
                true => Ok(()),
                false => restart::rest_slot(&mut bridge),
            })
            .and_then(|()| mailbox::write_ticket(&mut bridge, payload.code(), origin))
            .map_err(|error| error.context("nothing was loaded, and the flash is untouched"))?;
        // With no receipt, the hook was flashed after the dock was powered. It is then not in code
        // RAM yet, and the ROM must load it.
        if has_stub { bridge.restart() } else { restart::through_rom(&mut bridge) }?;
        drop(bridge);
        restarts_left -= 1;

        let (back, mailbox) = find_again(connect, &clock, &before)?;
        let has_not_restarted = mailbox.as_ref().is_some_and(Mailbox::has_ticket);
        let has_slowed = before.speed.is_super() && !back.speed.is_super() && mailbox.is_some();
        if restarts_left == 0 || !(has_not_restarted || has_slowed) {
            if has_not_restarted {
                // Otherwise some later restart would load the payload unasked.
                mailbox::clear_ticket(&mut claim(connect, options)?)?;
            }
            return check_receipt(&before, &back, mailbox.as_ref(), origin).map(|()| back);
        }
        bridge = claim(connect, options)?;
    }
}

/// Writes `code` to the chip's RAM until it reads back right. Each byte costs a transfer, so those
/// that are right already are skipped.
fn stage(bridge: &mut Field, code: &[u8], observer: Observer) -> Result<()> {
    mailbox::clear_ticket(bridge)?;
    let mut staged = vec![0; code.len()];
    mailbox::peek(bridge, STAGE, &mut staged)?;
    for _ in 0..STAGING_PASSES {
        for (offset, (&byte, &found)) in code.iter().zip(&staged).enumerate() {
            if offset.is_multiple_of(0x100) {
                checkpoint(observer, Phase::Loading, offset, code.len())?;
            }
            if byte != found {
                mailbox::poke(bridge, STAGE + offset as u16, &[byte])?;
            }
        }
        mailbox::peek(bridge, STAGE, &mut staged)?;
        if staged == code {
            return checkpoint(observer, Phase::Loading, code.len(), code.len());
        }
    }
    let why = format!("does not keep what is written to its RAM from {STAGE:#x}");
    Err(failed(bridge.port().info(), &why, "try another cable, or its firmware uses that RAM"))
}

/// The dock once it answers again, with its mailbox if its firmware gives that.
fn find_again(
    connect: Connect,
    clock: &Clock,
    before: &DeviceInfo,
) -> Result<(DeviceInfo, Option<Mailbox>)> {
    let found = restart::await_return(connect, clock, |transport| {
        let back = transport.info().clone();
        if !has_mailbox(&back) {
            return Some((back, None));
        }
        match Mailbox::read(&mut Field::observe(Port::new(transport))) {
            Ok(mailbox) => Some((back, Some(mailbox))),
            // A payload need not know the request that reads XDATA.
            Err(error) if error.kind() == ErrorKind::Device && back.product != before.product => {
                Some((back, None))
            }
            Err(_) => None,
        }
    })?;
    found.ok_or_else(|| {
        let why = "has not come back on USB after its restart, so its firmware hangs or cannot \
                   start USB again";
        failed(before, why, CYCLE_POWER).with_kind(ErrorKind::Timeout)
    })
}

/// Fails, with the reason, unless the dock that has come `back` runs the payload.
fn check_receipt(
    before: &DeviceInfo,
    back: &DeviceInfo,
    mailbox: Option<&Mailbox>,
    origin: Origin,
) -> Result<()> {
    const AGAIN: &str = "the flash is untouched: load again, and if this recurs, please report it";
    let is_disk = !has_mailbox(back) && Firmware::of(back).is_some();
    let (why, advice) = match mailbox.and_then(Mailbox::receipt) {
        _ if mailbox.is_some_and(Mailbox::has_ticket) => {
            ("does not run the hook when it restarts", "remove all its power once, and load again")
        }
        Some((found, Verdict::Copied)) if found == origin => return Ok(()),
        // The stub stores the origin in code RAM, so a wrong one shows that its stores are lost.
        Some((_, Verdict::Copied)) => {
            ("does not let its code RAM be written", "it can run only what is in its flash")
        }
        Some((_, Verdict::Refused)) => ("found a wrong checksum in what was staged", AGAIN),
        // A payload may overwrite the mailbox, or refuse to read it. Its new name then shows that
        // it runs.
        None if back.product != before.product && !is_disk => return Ok(()),
        _ => ("has lost its power or its RAM while it restarted", AGAIN),
    };
    Err(failed(back, why, advice))
}

fn failed(device: &DeviceInfo, why: &str, advice: &str) -> Error {
    Error::new(Layer::Flash, ErrorKind::Device, format!("{} {why}", device.location)).advise(advice)
}
