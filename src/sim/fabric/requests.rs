//! Checking and carrying out the host's requests.

use super::access_log::{CardAccess, LONGEST_LOG};
use super::config_space as reg;
use super::engine::Card;
use super::function::{ROM, Reset};
use super::memory::CAPACITY;
use super::rom;
use super::spec::Position;
use super::state::{Absent, Fabric};
use super::tree::{CHIP_DOWNSTREAM, CHIP_UPSTREAM, FIRST_ON_CARD, Miss, Target};
use crate::sim::tlp::{Answer, Nanos, Tlp, Upstream};
use crate::text::Size;

const HAS_DATA: u8 = 0x40;
const FOUR_DWORD_HEADER: u8 = 0x20;
const SHORTEST_BUS_RESET: Nanos = 1_000_000;
/// What a read returns in the byte lanes that it did not ask for.
const JUNK: u32 = 0xa5a5_a5a5;
const UNSUPPORTED: Answer = Answer::Completion { status: 1, byte_count: 4, data: None };
const RETRY: Answer = Answer::Completion { status: 2, byte_count: 4, data: None };

/// The data bits that byte enables select.
fn lanes(byte_enables: u8) -> u32 {
    let lane = |n: u8| if byte_enables >> n & 1 != 0 { 0xff } else { 0 };
    u32::from_le_bytes([lane(0), lane(1), lane(2), lane(3)])
}

impl Fabric {
    /// Delivers one request from the TLP engine.
    pub fn send(&mut self, at: Nanos, tlp: Tlp, upstream: &mut dyn Upstream) -> Answer {
        if let (Some(peer), 0x44 | 0x45) = (&mut self.peer, tlp.format_type) {
            // DMA done so far must be judged by the routes from before this write.
            peer.hurry();
        }
        self.advance(at, upstream);
        let tlp = self.check_header(tlp);
        let answer = match tlp.format_type {
            0x40 | 0x60 => return self.memory_request(at, tlp, upstream),
            0x00 | 0x20 => self.memory_request(at, tlp, upstream),
            0x04 | 0x05 | 0x44 | 0x45 => self.config_request(at, tlp, upstream),
            other => {
                let detail = format_args!("format and type {other:#04x} is untried on this chip");
                self.rules.forbidden("request-type", detail);
                let is_message = other & !HAS_DATA & !7 == 0x30;
                return if is_message { Answer::Posted } else { UNSUPPORTED };
            }
        };
        // A completion never overtakes the card's earlier DMA writes.
        if let Some(peer) = self.peer.as_mut().filter(|peer| !peer.is_lockstep()) {
            peer.collect_dma(at, &self.tree, &self.rules, upstream);
        }
        answer
    }

    /// Records what is wrong with a header, and returns what of it goes on the wire.
    fn check_header(&self, mut tlp: Tlp) -> Tlp {
        let Tlp { address, byte_enables, .. } = tlp;
        // PCIe allows gaps and empty accesses too, but no host has sent them through this chip.
        if !matches!(byte_enables, 1 | 2 | 4 | 8 | 3 | 6 | 12 | 7 | 14 | 15) {
            let detail = format_args!("{byte_enables:#04x} at {address:#x}");
            self.rules.forbidden("byte-enables", detail);
            tlp.byte_enables &= 0xf;
        }
        if address & 3 != 0 {
            self.rules.forbidden("unaligned-address", format_args!("request at {address:#x}"));
            tlp.address &= !3;
        }
        match (tlp.format_type & FOUR_DWORD_HEADER != 0, address >> 32 != 0) {
            (true, false) => {
                self.rules.tolerated("long-header", format_args!("4DW header for {address:#x}"));
            }
            (false, true) => {
                self.rules.forbidden("short-header", format_args!("3DW header for {address:#x}"));
                tlp.address &= 0xffff_ffff;
            }
            _ => {}
        }
        tlp
    }

    fn config_request(&mut self, at: Nanos, tlp: Tlp, upstream: &mut dyn Upstream) -> Answer {
        let [_, _, slot, bus] = (tlp.address as u32).to_le_bytes();
        let position = Position { device: slot >> 3, function: slot & 7 };
        let offset = tlp.address as u16 & 0xffc;
        let is_write = tlp.format_type & HAS_DATA != 0;
        self.config_writes += u64::from(is_write);
        if tlp.address & 0xf000 != 0 {
            let detail = format_args!("configuration address {:#010x}", tlp.address);
            self.rules.forbidden("reserved-address-bits", detail);
        }
        let index =
            match self.tree.route_config(tlp.format_type & 1 != 0, bus, position, &self.rules) {
                Ok(index) => index,
                Err(miss) => return self.answer_for(miss),
            };
        self.check_quiet_time(at, index);
        if index >= FIRST_ON_CARD
            && let Some(answer) = self.upset_answer(at, false, is_write)
        {
            return answer;
        }
        if at < self.tree.functions[index].retry_until {
            return RETRY;
        }
        self.rules.host_is_unaware &= !(is_write && index >= FIRST_ON_CARD);
        let outcome = match is_write {
            _ if self.is_stunned && index >= FIRST_ON_CARD => Some((!is_write).then_some(!0)),
            true => self
                .write_config(at, index, offset, tlp.data, lanes(tlp.byte_enables))
                .map(|()| None),
            false => self.read_config(index, offset).map(Some),
        };
        if is_write && offset == reg::MSI_X {
            Card { tree: &mut self.tree, function: index, rules: &self.rules, upstream }
                .send_pending_messages(at);
        }
        outcome.map_or(Answer::Lost, |data| Answer::Completion { status: 0, byte_count: 4, data })
    }

    /// Hardware gives both answers for an absent target, and nobody has recorded which one where.
    fn answer_for(&self, miss: Miss) -> Answer {
        match (self.absent, miss) {
            (Absent::Unsupported, _) => UNSUPPORTED,
            (Absent::Lost, _) | (Absent::Mixed, Miss::Link) => Answer::Lost,
            (Absent::Mixed, Miss::Device(bridge)) if bridge != CHIP_UPSTREAM => Answer::Lost,
            (Absent::Mixed, _) => UNSUPPORTED,
        }
    }

    fn check_quiet_time(&self, at: Nanos, index: usize) {
        let function = &self.tree.functions[index];
        if at < function.quiet_until {
            let early = (function.quiet_until - at).div_ceil(1_000_000);
            let detail = format_args!("request to {function} {early} ms before its 100 ms are up");
            self.rules.forbidden("too-soon-after-reset", detail);
        }
    }

    /// Like the other accesses, this gives `None` only if a qtest peer has failed.
    fn read_config(&mut self, index: usize, offset: u16) -> Option<u32> {
        if let Some(peer) = self.peer.as_mut().filter(|_| index >= FIRST_ON_CARD) {
            return peer.read_config(&self.tree, index, offset, &self.rules);
        }
        let function = &self.tree.functions[index];
        let is_link = offset == function.spec.link_control();
        Some(if is_link { self.link_registers(index) } else { function.config.read(offset) })
    }

    fn write_config(
        &mut self,
        at: Nanos,
        index: usize,
        offset: u16,
        data: u32,
        lanes: u32,
    ) -> Option<()> {
        let mut ours = Some(offset);
        if let Some(peer) = self.peer.as_mut().filter(|_| index >= FIRST_ON_CARD) {
            peer.write_config(&self.tree, index, offset, (data, lanes), &self.rules)?;
            ours = peer.mirror_of(&self.tree.functions[index], index, offset);
        }
        if let Some(offset) = ours {
            self.apply_config(at, index, offset, data, lanes);
        }
        Some(())
    }

    fn apply_config(&mut self, at: Nanos, index: usize, offset: u16, data: u32, lanes: u32) {
        self.last_decode = None;
        let function = &mut self.tree.functions[index];
        let was_resetting = function.is_resetting_bus();
        function.write_config(offset, data, lanes, &self.rules);
        if offset == function.spec.device_control() && data & lanes & reg::START_FLR != 0 {
            if function.spec.flr {
                self.reset(at, index..=index, Reset::Host);
            } else {
                let detail = format_args!("{function} has no function-level reset");
                self.rules.forbidden("unsupported-reset", detail);
            }
        } else if offset == function.spec.link_control() {
            self.control_link(at, index, data & lanes);
        } else if offset == reg::COPY_ENGINE_ENABLE {
            self.switch_copy_engine(index);
        } else if function.is_resetting_bus() != was_resetting {
            if !was_resetting {
                function.resetting_since = at;
            } else if at.saturating_sub(function.resetting_since) < SHORTEST_BUS_RESET {
                let detail = format_args!("{function} reset its bus for less than 1 ms");
                self.rules.forbidden("short-reset", detail);
            }
            self.reset_below(at, index, Reset::Host);
        }
    }

    fn memory_request(&mut self, at: Nanos, tlp: Tlp, upstream: &mut dyn Upstream) -> Answer {
        let is_write = tlp.format_type & HAS_DATA != 0;
        let target = match self.decode(tlp.address) {
            Ok(target) => target,
            Err(_) if is_write => return Answer::Posted,
            Err(answer) => return answer,
        };
        self.check_quiet_time(at, target.function);
        if let Some(answer) = self.upset_answer(at, true, is_write) {
            return answer;
        }
        let offset = tlp.address - target.start;
        let lanes = lanes(tlp.byte_enables);
        let data = if self.is_stunned {
            lanes
        } else if is_write {
            self.write_bar(at, target, offset, tlp.data, lanes, upstream);
            tlp.data & lanes
        } else {
            let Some(data) = self.read_bar(at, target, offset, lanes) else { return Answer::Lost };
            data & lanes
        };
        if let Some(log) = self.accesses.as_mut().filter(|log| log.len() < LONGEST_LOG)
            && !self.is_stunned
        {
            let Tlp { address, byte_enables, .. } = tlp;
            log.push(CardAccess { is_write, address, bar: target.bar, offset, byte_enables, data });
        }
        if is_write {
            return Answer::Posted;
        }
        let unused = (lanes.leading_zeros() + lanes.trailing_zeros()) / 8;
        let byte_count = 4 - unused.min(3) as u16;
        Answer::Completion { status: 0, byte_count, data: Some(data | JUNK & !lanes) }
    }

    /// The BAR at `address`, or what a read of it gets instead.
    fn decode(&mut self, address: u64) -> Result<Target, Answer> {
        let decode = match &self.last_decode {
            Some(decode) if decode.span.contains(&address) => decode,
            _ => self.last_decode.insert(self.tree.route_memory(address)),
        };
        let functions = &self.tree.functions;
        if let Some((first, second)) = decode.overlap {
            let (first, second) = (&functions[first], &functions[second]);
            let detail = format_args!("{first} and {second} both decode {address:#x}");
            self.rules.tolerated("overlap", detail);
        }
        if let Some(target) = decode.target {
            return Ok(target);
        }
        if decode.reached == Some(CHIP_DOWNSTREAM) && !self.tree.link_up {
            // The host cannot know that the link has gone until it tries.
            return Err(self.answer_for(Miss::Link));
        }
        let place = match decode.reached {
            Some(bridge) => format!("below {}", functions[bridge]),
            None => format!("at {}", functions[CHIP_UPSTREAM]),
        };
        self.rules
            .forbidden("unclaimed-address", format_args!("nothing {place} decodes {address:#x}"));
        let refuser = &mut self.tree.functions[decode.reached.unwrap_or(CHIP_UPSTREAM)];
        refuser.config.set(refuser.spec.device_control(), reg::UNSUPPORTED_REQUEST_SEEN, !0);
        Err(UNSUPPORTED)
    }

    fn read_bar(&mut self, at: Nanos, target: Target, offset: u64, lanes: u32) -> Option<u32> {
        if let Some(peer) = &mut self.peer {
            return peer.read_bar(&self.tree, target, offset, lanes, &self.rules);
        }
        let engine = self.engines.get_mut(&target.function);
        if let Some(value) = engine.and_then(|engine| engine.read(at, target.bar, offset)) {
            return Some(value);
        }
        if target.bar == ROM {
            return Some(rom::read(&self.tree.functions[target.function].spec, offset));
        }
        let mut bytes = [0; 4];
        self.tree.functions[target.function].memory[usize::from(target.bar)]
            .read(offset, &mut bytes);
        Some(u32::from_le_bytes(bytes))
    }

    fn write_bar(
        &mut self,
        at: Nanos,
        target: Target,
        offset: u64,
        mut data: u32,
        lanes: u32,
        upstream: &mut dyn Upstream,
    ) {
        if let Some(peer) = &mut self.peer {
            return peer.write_bar(&self.tree, target, offset, (data, lanes), &self.rules);
        }
        let Target { function, bar, .. } = target;
        let Some(memory) = self.tree.functions[function].memory.get_mut(usize::from(bar)) else {
            return self
                .rules
                .forbidden("rom-write", format_args!("write at ROM offset {offset:#x}"));
        };
        if lanes != !0 {
            let mut old = [0; 4];
            memory.read(offset, &mut old);
            data = u32::from_le_bytes(old) & !lanes | data & lanes;
        }
        if !memory.write(offset, &data.to_le_bytes()) {
            let detail = format_args!("BAR {bar} already holds {}", Size(CAPACITY));
            self.rules.forbidden("simulator-limit", detail);
        }
        let mut card = Card { tree: &mut self.tree, function, rules: &self.rules, upstream };
        if bar == 0 && offset >> 12 == reg::MSI_X_TABLE >> 12 {
            card.send_pending_messages(at);
        }
        if let Some(engine) = self.engines.get_mut(&function) {
            engine.written(at, bar, offset, &mut card);
        }
    }
}
