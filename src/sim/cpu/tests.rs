//! What `s51` cannot check: interrupts, the chip's SFRs, clocks, idle loops and faults.

use super::core::{Bus, CODE_SIZE, Cpu, Effect};
use super::fault::Fault;

const SPIN: [u8; 2] = [0x80, 0xFE];
const RETI: u8 = 0x32;

/// Two banks of plain XDATA.
pub(super) struct Ram {
    pub bytes: Vec<u8>,
}

impl Default for Ram {
    fn default() -> Self {
        Self { bytes: vec![0; 0x2_0000] }
    }
}

impl Bus for Ram {
    fn read(&mut self, _: u64, bank: u8, address: u16) -> u8 {
        self.bytes[usize::from(bank & 1) << 16 | usize::from(address)]
    }

    fn write(&mut self, _: u64, bank: u8, address: u16, value: u8) -> Effect {
        self.bytes[usize::from(bank & 1) << 16 | usize::from(address)] = value;
        Effect::Memory
    }
}

/// A CPU whose main program is at 0040, with more code at the given addresses.
fn program(main: &[u8], others: &[(usize, &[u8])]) -> Cpu {
    let mut code = vec![0; CODE_SIZE];
    for (address, bytes) in [(0, &[0x02, 0x00, 0x40][..]), (0x40, main)].iter().chain(others) {
        code[*address..address + bytes.len()].copy_from_slice(bytes);
    }
    code[0x40 + main.len()..][..2].copy_from_slice(&SPIN);
    Cpu::new(&code, 0)
}

fn run_for(cpu: &mut Cpu, ram: &mut Ram, clocks: u64) -> bool {
    cpu.run(ram, cpu.clock + clocks, 1_000_000)
}

#[test]
fn a_level_interrupt_is_entered_until_it_is_released_and_starves_nobody() {
    // Main: IE = 81; loop { R1 += 1 }. Routine: R0 += 1.
    let mut cpu = program(&[0x75, 0xA8, 0x81, 0x09, 0x80, 0xFD], &[(3, &[0x08, RETI])]);
    let ram = &mut Ram::default();
    cpu.set_int0(true);
    run_for(&mut cpu, ram, 7 + 10 * 25);
    // A round is two entries (4 + 2 + 4 clocks each), one INC (2) and one SJMP (3).
    assert_eq!(cpu.state.ram[..2], [20, 10]);
    cpu.set_int0(false);
    run_for(&mut cpu, ram, 100);
    assert_eq!(cpu.state.ram[..2], [20, 30]);
}

#[test]
fn an_edge_interrupt_is_entered_once_for_each_edge() {
    let mut cpu = program(&[0xD2, 0x88, 0x75, 0xA8, 0x81], &[(3, &[0x08, RETI])]);
    for level in [false, true, true, false, true] {
        cpu.set_int0(level);
        run_for(&mut cpu, &mut Ram::default(), 100);
    }
    assert_eq!(cpu.state.ram[0], 2);
}

#[test]
fn only_a_higher_priority_interrupts_a_routine() {
    // Timer 0's routine flags timer 1 and then copies R0, which timer 1's routine increments.
    let timer0: &[u8] = &[0xD2, 0x8F, 0x00, 0x88, 0x30, RETI];
    for (priorities, nested) in [(0x00, 0), (0x08, 1), (0x0A, 0), (0x02, 0)] {
        let main = [0x75, 0xB8, priorities, 0x75, 0xA8, 0x8A, 0xD2, 0x8D];
        let mut cpu = program(&main, &[(0x0B, timer0), (0x1B, &[0x08, RETI])]);
        run_for(&mut cpu, &mut Ram::default(), 200);
        assert_eq!([cpu.state.ram[0x30], cpu.state.ram[0]], [nested, 1], "IP {priorities:02X}");
    }
}

#[test]
fn simultaneous_requests_go_by_priority_and_then_by_vector() {
    for (priorities, last) in [(0x00, 0x1B), (0x08, 0x0B)] {
        let main = [0x75, 0xB8, priorities, 0x75, 0x88, 0xA0, 0x75, 0xA8, 0x8A];
        let mut cpu = program(&main, &[(0x0B, &[0x78, 0x0B, RETI]), (0x1B, &[0x78, 0x1B, RETI])]);
        run_for(&mut cpu, &mut Ram::default(), 200);
        assert_eq!(cpu.state.ram[0], last);
    }
}

#[test]
fn xbank_and_code_write_redirect_stores() {
    let main = [
        0x90, 0x12, 0x34, 0x74, 0x11, 0xF0, // XDATA
        0x75, 0x93, 0x01, 0x04, 0xF0, 0x75, 0x93, 0x00, // bank 1
        0x43, 0x87, 0x10, 0x04, 0xF0, // code
    ];
    let (mut cpu, mut ram) = (program(&main, &[]), Ram::default());
    run_for(&mut cpu, &mut ram, 200);
    assert_eq!([ram.bytes[0x1234], ram.bytes[0x1_1234], cpu.code[0x1234]], [0x11, 0x12, 0x13]);
    assert_eq!(cpu.fault, None);
}

#[test]
fn cbank_selects_the_upper_half_of_code() {
    let main = [0x12, 0x80, 0x00, 0x75, 0x96, 0x01, 0x12, 0x80, 0x00];
    let mut cpu = program(&main, &[(0x8000, &[0x78, 1, 0x22]), (0x1_0000, &[0x79, 2, 0x22])]);
    run_for(&mut cpu, &mut Ram::default(), 200);
    assert_eq!(cpu.state.ram[..2], [1, 2]);
}

#[test]
fn skipping_an_idle_loop_changes_neither_state_nor_timing() {
    let poll: &[u8] = &[0x90, 0xCC, 0x11, 0xE0, 0x30, 0xE1, 0xF9];
    let counting: &[u8] = &[0x08, 0x80, 0xFD];
    for main in [&SPIN, poll, counting] {
        let (mut skipping, mut stepping) = (program(main, &[]), program(main, &[]));
        let ram = &mut Ram::default();
        assert!(run_for(&mut skipping, ram, 100_001));
        while stepping.clock < 100_001 {
            stepping.step(ram);
        }
        assert_eq!((skipping.clock, &skipping.state), (stepping.clock, &stepping.state));
        assert!(run_for(&mut skipping, ram, 1 << 40));
        assert!(skipping.instructions < 5_000);
    }
}

#[test]
fn a_loop_that_stores_is_not_idle() {
    let mut cpu = program(&[0xF0, 0x80, 0xFD], &[]);
    assert!(!run_for(&mut cpu, &mut Ram::default(), 10_000));
    assert_eq!(cpu.skipped, 0);
}

#[test]
fn faults_name_their_instruction() {
    let cases: [(&[u8], Fault, u16); 7] = [
        (&[0x00, 0xA5], Fault::IllegalOpcode, 1),
        (&[0x02, 0x40, 0x00], Fault::WildJump, 0x4000),
        (&[0x12, 0x00, 0x00], Fault::StackOverflow, 0),
        (&[0x00, 0x05, 0x86], Fault::UnknownSfr(0x86), 1),
        (&[0xD2, 0x8C], Fault::UnknownSfr(0x88), 0),
        (&[0xF2], Fault::PagedMovx, 0),
        (&[0x75, 0xA8, 0x81, 0x75, 0x93, 0x01], Fault::InterruptWhileBanked, 3),
    ];
    for (code, fault, address) in cases {
        let mut cpu = Cpu::new(code, 0);
        run_for(&mut cpu, &mut Ram::default(), 10_000);
        assert_eq!(cpu.fault, Some((fault, address)));
    }
}

#[test]
fn random_code_runs_to_the_end_of_its_time() {
    let mut rng = fastrand::Rng::with_seed(51);
    let mut code = vec![0; CODE_SIZE];
    for _ in 0..20 {
        rng.fill(&mut code);
        let (mut cpu, mut ram) = (Cpu::new(&code, 0), Ram::default());
        while cpu.clock < 20_000 {
            cpu.set_int0(rng.bool());
            (cpu.fault, cpu.halted) = (None, false);
            cpu.run(&mut ram, 20_000, 100);
        }
        assert!(cpu.instructions > 0);
    }
}
