//! The 8051's state, address spaces and interrupts, and the loop that runs it.

use super::cycles::INTERRUPT_ENTRY;
use super::fault::Fault;

/// Code RAM: 32 KiB in common, then two banks of 32 KiB.
pub(super) const CODE_SIZE: usize = 0x1_8000;
pub(super) const BANK_SIZE: usize = 0x8000;
/// The one opcode that means nothing. Unloaded code RAM is filled with it to catch wild jumps.
pub(super) const ILLEGAL: u8 = 0xA5;

pub(super) const SP: u8 = 0x81;
pub(super) const DPL: u8 = 0x82;
pub(super) const DPH: u8 = 0x83;
pub(super) const PCON: u8 = 0x87;
pub(super) const TCON: u8 = 0x88;
pub(super) const XBANK: u8 = 0x93;
pub(super) const CBANK: u8 = 0x96;
pub(super) const SCON: u8 = 0x98;
pub(super) const P2: u8 = 0xA0;
pub(super) const IE: u8 = 0xA8;
pub(super) const IP: u8 = 0xB8;
pub(super) const PSW: u8 = 0xD0;
pub(super) const ACC: u8 = 0xE0;
pub(super) const B: u8 = 0xF0;

const PCON_CODE_WRITE: u8 = 0x10;
const PCON_SLEEP: u8 = 0x03;
const TCON_INT0_EDGE: u8 = 0x01;
const TCON_INT0: u8 = 0x02;
const TCON_INT1_EDGE: u8 = 0x04;
const TCON_INT1: u8 = 0x08;
const TCON_TIMER0: u8 = 0x20;
const TCON_TIMER1: u8 = 0x80;
const TCON_RUN_TIMERS: u8 = 0x50;
const IE_ALL: u8 = 0x80;
const LOW_PRIORITY: u8 = 1;
const HIGH_PRIORITY: u8 = 2;

/// Instructions after a store before the search for an idle loop starts.
const FIRST_MARK: u64 = 8;

/// What a store did, which decides whether the CPU may run on and whether it can be idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Effect {
    None,
    /// Memory changed, and nothing else.
    Memory,
    /// The interrupt line or the time of the next event may have changed.
    Hardware,
}

/// XDATA. Between two [`Effect::Hardware`] stores in one [`Cpu::run`], only stores change it.
pub(crate) trait Bus {
    fn read(&mut self, clock: u64, bank: u8, address: u16) -> u8;
    fn write(&mut self, clock: u64, bank: u8, address: u16, value: u8) -> Effect;
}

/// All that decides what the program does next, apart from code and XDATA.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct State {
    pub pc: u16,
    pub a: u8,
    /// Without the parity bit, which is worked out when it is read.
    pub psw: u8,
    pub dptr: u16,
    /// The priorities whose routines have been entered and have not returned.
    in_service: u8,
    /// One more instruction runs after RETI or a write to IE or IP.
    hold_interrupts: bool,
    pub ram: [u8; 256],
    /// By address, except those above.
    pub sfr: [u8; 256],
}

pub(crate) struct Cpu {
    pub state: State,
    pub code: Box<[u8; CODE_SIZE]>,
    /// Clocks since the simulator was created.
    pub clock: u64,
    /// Those of them that were skipped in idle loops.
    pub skipped: u64,
    pub instructions: u64,
    pub halted: bool,
    pub loads_follow_code_write: bool,
    /// The fault that ended the last run, with the address of its instruction.
    pub fault: Option<(Fault, u16)>,
    /// The address of the instruction that is running.
    pub(super) at: u16,
    /// What CBANK adds to code addresses from 8000 up.
    bank_offset: usize,
    loaded: usize,
    int0: bool,
    /// Whether a request is flagged and enabled, so that the run loop tests only this.
    requested: bool,
    effect: Effect,
}

impl Cpu {
    /// A CPU just out of reset. `code` is the common area and bank 0, then bank 1.
    pub fn new(code: &[u8], clock: u64) -> Self {
        let loaded = code.len().min(CODE_SIZE);
        let mut memory = Box::new([ILLEGAL; CODE_SIZE]);
        memory[..loaded].copy_from_slice(&code[..loaded]);
        Self {
            state: State::after_reset([0; 256]),
            code: memory,
            clock,
            skipped: 0,
            instructions: 0,
            halted: false,
            loads_follow_code_write: false,
            fault: None,
            at: 0,
            bank_offset: 0,
            loaded,
            int0: false,
            requested: false,
            effect: Effect::None,
        }
    }

    /// Starts again from address 0, keeping code and internal RAM.
    pub fn restart(&mut self) {
        self.state = State::after_reset(self.state.ram);
        (self.bank_offset, self.halted, self.int0, self.requested) = (0, false, false, false);
    }

    /// Drives the input of external interrupt 0.
    pub fn set_int0(&mut self, asserted: bool) {
        if asserted != self.int0 {
            self.int0 = asserted;
            if asserted {
                self.state.sfr[TCON as usize] |= TCON_INT0;
            }
            self.update_requests();
        }
    }

    /// Runs until the clock reaches `limit`, a store reaches hardware or a fault occurs, but for
    /// no more than `budget` instructions. Returns whether the program was found idle: it will do
    /// nothing new until XDATA or the interrupt line changes.
    ///
    /// A loop is idle when the whole state recurs with no store in between. Brent's method finds
    /// that for any period, and whole periods are skipped, so the timing stays exact.
    pub fn run(&mut self, bus: &mut impl Bus, limit: u64, budget: u64) -> bool {
        let last = self.instructions + budget;
        let mut mark: Option<(State, u64)> = None;
        let (mut window, mut next_mark) = (FIRST_MARK, self.instructions + FIRST_MARK);
        let mut idle = false;
        while self.clock < limit && self.instructions < last && !self.halted {
            self.step(bus);
            match self.effect {
                Effect::None => {}
                Effect::Memory => {
                    (mark, window, next_mark) = (None, FIRST_MARK, self.instructions + FIRST_MARK);
                    self.effect = Effect::None;
                }
                Effect::Hardware => break,
            }
            if let Some((state, clock)) = &mark
                && state.pc == self.state.pc
                && *state == self.state
            {
                let period = self.clock - clock;
                self.skip(limit.saturating_sub(self.clock) / period * period);
                (mark, next_mark, idle) = (None, u64::MAX, true);
            } else if self.instructions >= next_mark {
                mark = Some((self.state.clone(), self.clock));
                next_mark = self.instructions + window;
                window *= 2;
            }
        }
        self.effect = Effect::None;
        if self.halted && self.fault.is_none() {
            self.skip(limit.saturating_sub(self.clock));
        }
        idle || self.halted
    }

    fn skip(&mut self, clocks: u64) {
        self.clock += clocks;
        self.skipped += clocks;
    }

    /// Enters an interrupt routine or runs one instruction.
    #[inline(always)]
    pub fn step(&mut self, bus: &mut impl Bus) {
        self.instructions += 1;
        self.at = self.state.pc;
        if self.state.hold_interrupts {
            self.state.hold_interrupts = false;
        } else if self.requested && self.enter_interrupt() {
            return;
        }
        self.execute(bus);
    }

    /// The sources that are flagged and enabled, as bits of IE.
    fn requests(&self) -> u8 {
        let sfr = &self.state.sfr;
        let (tcon, enabled) = (sfr[TCON as usize], sfr[IE as usize]);
        let flagged = (tcon & TCON_INT0) >> 1
            | (tcon & TCON_TIMER0) >> 4
            | (tcon & TCON_INT1) >> 1
            | (tcon & TCON_TIMER1) >> 4
            | u8::from(sfr[SCON as usize] & 3 != 0) << 4;
        if enabled & IE_ALL == 0 { 0 } else { flagged & enabled }
    }

    /// Those of `sources` that outrank every routine in service.
    fn admitted(&self, sources: u8) -> u8 {
        match self.state.in_service {
            0 => sources,
            LOW_PRIORITY => sources & self.state.sfr[IP as usize],
            _ => 0,
        }
    }

    fn update_requests(&mut self) {
        // A level-triggered flag follows its input. Nothing drives INT1.
        let tcon = &mut self.state.sfr[TCON as usize];
        if *tcon & TCON_INT0_EDGE == 0 {
            *tcon = *tcon & !TCON_INT0 | if self.int0 { TCON_INT0 } else { 0 };
        }
        if *tcon & TCON_INT1_EDGE == 0 {
            *tcon &= !TCON_INT1;
        }
        self.requested = self.admitted(self.requests()) != 0;
    }

    fn enter_interrupt(&mut self) -> bool {
        let waiting = self.admitted(self.requests());
        let urgent = waiting & self.state.sfr[IP as usize];
        let (sources, priority) =
            if urgent != 0 { (urgent, HIGH_PRIORITY) } else { (waiting, LOW_PRIORITY) };
        let source = sources.trailing_zeros() as usize;
        let Some(flag) = [TCON_INT0, TCON_TIMER0, TCON_INT1, TCON_TIMER1, 0].get(source) else {
            return false;
        };
        self.state.sfr[TCON as usize] &= !flag;
        self.state.in_service |= priority;
        self.update_requests();
        self.call(3 + 8 * source as u16);
        self.clock += INTERRUPT_ENTRY;
        true
    }

    pub(super) fn leave_interrupt(&mut self) {
        let in_service = &mut self.state.in_service;
        *in_service &= if *in_service & HIGH_PRIORITY != 0 { LOW_PRIORITY } else { 0 };
        self.interrupts_changed();
    }

    fn interrupts_changed(&mut self) {
        self.state.hold_interrupts = true;
        self.update_requests();
        self.check_redirection();
    }

    /// Nothing saves XBANK or CODE_WRITE on entry, so a routine would store to the wrong place.
    fn check_redirection(&mut self) {
        let sfr = &self.state.sfr;
        let redirected = sfr[XBANK as usize] != 0 || sfr[PCON as usize] & PCON_CODE_WRITE != 0;
        let enabled = sfr[IE as usize];
        if redirected && enabled & IE_ALL != 0 && self.admitted(enabled & 1) != 0 {
            self.raise(Fault::InterruptWhileBanked);
        }
    }

    pub(super) fn raise(&mut self, fault: Fault) {
        self.fault = Some((fault, self.at));
        self.effect = Effect::Hardware;
    }

    pub(super) fn halt_on_illegal_opcode(&mut self) {
        let wild = self.code_index(self.at) >= self.loaded;
        self.raise(if wild { Fault::WildJump } else { Fault::IllegalOpcode });
        self.halted = true;
    }

    #[inline(always)]
    pub(super) fn code_index(&self, address: u16) -> usize {
        address as usize + if address >= 0x8000 { self.bank_offset } else { 0 }
    }

    #[inline(always)]
    pub(super) fn load(&mut self, bus: &mut impl Bus, address: u16) {
        let sfr = &self.state.sfr;
        self.state.a = if self.loads_follow_code_write && sfr[PCON as usize] & PCON_CODE_WRITE != 0
        {
            self.code[self.code_index(address)]
        } else {
            bus.read(self.clock, sfr[XBANK as usize], address)
        };
    }

    pub(super) fn store(&mut self, bus: &mut impl Bus, address: u16) {
        let effect = if self.state.sfr[PCON as usize] & PCON_CODE_WRITE == 0 {
            bus.write(self.clock, self.state.sfr[XBANK as usize], address, self.state.a)
        } else {
            self.code[self.code_index(address)] = self.state.a;
            Effect::Memory
        };
        if self.fault.is_none() {
            self.effect = effect;
        }
    }

    /// Reads by direct address: the lower half of internal RAM, or an SFR.
    pub(super) fn direct(&mut self, address: u8) -> u8 {
        let state = &self.state;
        match address {
            ..=0x7F => state.ram[address as usize],
            DPL => state.dptr as u8,
            DPH => (state.dptr >> 8) as u8,
            ACC => state.a,
            PSW => state.psw | (state.a.count_ones() & 1) as u8,
            SP | B | PCON | TCON | XBANK | CBANK | IE | IP => state.sfr[address as usize],
            _ => {
                self.raise(Fault::UnknownSfr(address));
                self.state.sfr[address as usize]
            }
        }
    }

    pub(super) fn set_direct(&mut self, address: u8, value: u8) {
        let state = &mut self.state;
        match address {
            ..=0x7F => state.ram[address as usize] = value,
            DPL => state.dptr = state.dptr & 0xFF00 | value as u16,
            DPH => state.dptr = state.dptr & 0x00FF | (value as u16) << 8,
            ACC => state.a = value,
            PSW => state.psw = value & !1,
            SP | B => state.sfr[address as usize] = value,
            _ => self.set_control_register(address, value),
        }
    }

    fn set_control_register(&mut self, address: u8, value: u8) {
        self.state.sfr[address as usize] = value;
        match address {
            IE | IP => self.interrupts_changed(),
            CBANK => self.bank_offset = usize::from(value & 1) * BANK_SIZE,
            XBANK => self.check_redirection(),
            PCON if value & PCON_SLEEP == 0 => self.check_redirection(),
            TCON if value & TCON_RUN_TIMERS == 0 => self.update_requests(),
            _ => {
                self.update_requests();
                self.raise(Fault::UnknownSfr(address));
            }
        }
    }
}

impl State {
    fn after_reset(ram: [u8; 256]) -> Self {
        let mut sfr = [0; 256];
        sfr[SP as usize] = 7;
        sfr[P2 as usize] = 0xFF;
        Self { pc: 0, a: 0, psw: 0, dptr: 0, in_service: 0, hold_interrupts: false, ram, sfr }
    }
}
