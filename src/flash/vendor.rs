//! Reading and writing the flash by ASMedia's SCSI commands, which the boot ROM and stock firmware
//! take. The device does the erasing itself.

use std::time::Duration;

use super::Config;
use super::config::{BLOCK, BlockState};
use super::layout::{IMAGE_END, IMAGE_START};
use super::progress::{Event, Observer, Phase, announce, checkpoint, require_equal, retry};
use crate::Result;
use crate::asm24::protocol::scsi::{Data, QUICK_COMMAND, Scsi, is_refusal};

const READ_CONFIG: u8 = 0xe0;
const WRITE_CONFIG: u8 = 0xe1;
const READ_FLASH: u8 = 0xe2;
const WRITE_FLASH: u8 = 0xe3;
const END_WRITING: [u8; 2] = [0xe8, 0x51];
/// A command's second byte, which chooses the flash from 0x100 or from 0x1_0000.
const LOWER: u8 = 0x50;
const UPPER: u8 = 0xd0;
const LOWER_LENGTH: usize = 0x1_0000 - IMAGE_START;
const AREA_LENGTH: usize = IMAGE_END - IMAGE_START;

const SLOW_COMMAND: Duration = Duration::from_secs(30);
/// The only tool that is known to read the flash this way waits so long after each read.
const REST_AFTER_READ: Duration = Duration::from_secs(1);
const REREADS: u32 = 4;
const ASMEDIA: u16 = 0x174c;

/// Both configuration blocks, or `None` if the device will not give them. The command is known only
/// from disassembly, and its answer is later written to the flash. So an answer that does not look
/// like a configuration counts as none.
pub(super) fn read_config(scsi: &mut Scsi, observer: Observer) -> Result<Option<Config>> {
    Ok(read_blocks(scsi, observer)?.filter(|config| is_plausible(config, scsi)))
}

fn is_plausible(config: &Config, scsi: &mut Scsi) -> bool {
    match config.states() {
        [BlockState::Valid, BlockState::Valid | BlockState::Blank] => true,
        // A device with blank blocks has ASMedia's vendor ID. Any other shows that the answer is
        // wrong.
        [BlockState::Blank, BlockState::Blank] => scsi.port().info().vendor_id == ASMEDIA,
        _ => false,
    }
}

/// What the device gives as its configuration, once two reads agree.
fn read_blocks(scsi: &mut Scsi, observer: Observer) -> Result<Option<Config>> {
    let mut read = || -> Result<_> {
        let mut bytes = [0; IMAGE_START];
        for (block, index) in bytes.chunks_mut(BLOCK).zip(0..) {
            let cdb = [READ_CONFIG, LOWER, index, 0, 0, 0];
            match scsi.command(&cdb, Data::In(block), QUICK_COMMAND) {
                Err(error) if is_refusal(&error) => return Ok(None),
                other => other?,
            }
        }
        Ok(Some(Config::new(&bytes)))
    };
    retry(observer, REREADS, |_| {
        let Some(config) = read()? else { return Ok(None) };
        let Some(again) = read()? else { return Ok(None) };
        require_equal(0, again.bytes(), config.bytes()).map(|()| Some(config))
    })
}

/// Everything from the image's start to 128 KiB, once two reads agree.
pub(super) fn read_area(scsi: &mut Scsi, observer: Observer) -> Result<Vec<u8>> {
    checkpoint(observer, Phase::Reading, 0, 2 * AREA_LENGTH)?;
    let mut area = retry(observer, 0, |_| read_once(scsi, AREA_LENGTH))?;
    retry(observer, REREADS, |observer| {
        checkpoint(observer, Phase::Reading, AREA_LENGTH, 2 * AREA_LENGTH)?;
        let before = std::mem::replace(&mut area, read_once(scsi, AREA_LENGTH)?);
        require_equal(IMAGE_START, &area, &before).map_err(|error| {
            error.context("repeated reads disagree").advise("try another cable or port")
        })
    })?;
    checkpoint(observer, Phase::Reading, 2 * AREA_LENGTH, 2 * AREA_LENGTH)?;
    Ok(area)
}

/// Writes `area` from the image's start. There is no safe point at which to stop.
pub(super) fn write(
    scsi: &mut Scsi,
    config: Option<&Config>,
    area: &[u8],
    observer: Observer,
) -> Result<()> {
    let progress = |done| Event::Progress { phase: Phase::Writing, done, total: area.len() };
    for (block, index) in config.iter().flat_map(|config| config.bytes().chunks(BLOCK)).zip(0..) {
        scsi.command(&padded(&[WRITE_CONFIG, LOWER, index]), Data::Out(block), SLOW_COMMAND)?;
    }
    let (lower, upper) = area.split_at(area.len().min(LOWER_LENGTH));
    for (selector, part, done) in [(LOWER, lower, lower.len()), (UPPER, upper, area.len())] {
        if !part.is_empty() {
            scsi.command(&sized(WRITE_FLASH, selector, part.len()), Data::Out(part), SLOW_COMMAND)?;
            announce(observer, progress(done));
        }
    }
    scsi.command(&padded(&END_WRITING), Data::None, SLOW_COMMAND)
}

/// Reads back what [`write()`] wrote, which only stock firmware can. `gave_config` says that
/// reading the configuration worked before the write. An implausible answer then counts as a bad
/// write, and not as a command that this firmware lacks.
pub(super) fn verify(
    scsi: &mut Scsi,
    config: Option<&Config>,
    gave_config: bool,
    area: &[u8],
    observer: Observer,
) -> Result<()> {
    let progress = |done| Event::Progress { phase: Phase::Verifying, done, total: area.len() };
    announce(observer, progress(0));
    retry(observer, 1, |_| require_equal(IMAGE_START, &read_once(scsi, area.len())?, area))?;
    if let Some(wanted) = config
        && let Some(found) = read_blocks(scsi, observer)?
        && (gave_config || is_plausible(&found, scsi))
    {
        require_equal(0, found.bytes(), wanted.bytes())?;
    }
    announce(observer, progress(area.len()));
    Ok(())
}

/// At least `length` bytes from the image's start, in the two sizes known to work.
fn read_once(scsi: &mut Scsi, length: usize) -> Result<Vec<u8>> {
    let mut area = vec![0; if length <= LOWER_LENGTH { LOWER_LENGTH } else { AREA_LENGTH }];
    let (lower, upper) = area.split_at_mut(LOWER_LENGTH);
    for (selector, part) in [(LOWER, lower), (UPPER, upper)] {
        if !part.is_empty() {
            scsi.command(&sized(READ_FLASH, selector, part.len()), Data::In(part), SLOW_COMMAND)?;
            scsi.port().clock().sleep(REST_AFTER_READ);
        }
    }
    Ok(area)
}

fn sized(opcode: u8, selector: u8, length: usize) -> [u8; 6] {
    let [a, b, c, d] = (length as u32).to_be_bytes();
    [opcode, selector, a, b, c, d]
}

fn padded(start: &[u8]) -> [u8; 15] {
    std::array::from_fn(|index| start.get(index).copied().unwrap_or(0))
}
