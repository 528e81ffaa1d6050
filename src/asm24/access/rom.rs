//! Reading an expansion ROM, with all other traffic held off.

use super::traffic::Traffic;
use crate::Result;
use crate::asm24::link::config::Root;
use crate::asm24::link::memory;
use crate::asm24::protocol::in_pieces;
use crate::asm24::recovery::{POLICY, not_up};
use crate::pci::{Address, RomMapping};

impl Traffic {
    pub fn read_rom(&mut self, function: Address) -> Result<Vec<u8>> {
        self.flush()?;
        self.slot.require_well()?;
        let layout = self.slot.layout.clone().ok_or_else(not_up)?;
        let rom = self.slot.ask_card(|protocol| {
            let mut mapping = RomMapping::default();
            let mapped = mapping.map(&mut Root::new(protocol), &layout, function, &POLICY);
            let rom = mapped.and_then(|range| {
                let mut rom = vec![0; (range.end - range.start) as usize];
                // A stream reports no errors, but the single reads around it do.
                memory::read(protocol, range.start, &mut rom[..4])?;
                in_pieces(protocol, range.start, rom.len(), |protocol, piece| {
                    crate::clock::check_stop()?;
                    memory::read(protocol, range.start + piece.start as u64, &mut rom[piece])
                })?;
                memory::read(protocol, range.start, &mut rom[..4]).map(|()| rom)
            });
            let unmapped = mapping.unmap(&mut Root::new(protocol), &POLICY);
            rom.and_then(|rom| unmapped.map(|()| rom))
        });
        self.slot.decoding.in_doubt |= rom.is_err();
        let rom = rom?;
        self.slot.check_alive(function).map(|()| rom)
    }
}
