//! Runs every opcode from random states on our core and on SDCC's `s51`, and compares.

use std::fmt::Write as _;
use std::io::Write;
use std::process::Command;

use fastrand::Rng;

use super::core::{ACC, B, Cpu, DPH, DPL, ILLEGAL, P2, PSW, SP};
use super::tests::Ram;

const CASES_PER_OPCODE: usize = 8;
/// Arithmetic and decimal adjustment have many more corners than the rest.
const CASES_PER_ARITHMETIC_OPCODE: usize = 100;
const ARITHMETIC: [u8; 6] = [0x24, 0x34, 0x94, 0x84, 0xA4, 0xD4];
/// The SFRs that mean the same on both. ACC is last: `s51` takes the parity from it.
const SFRS: [u8; 6] = [SP, DPL, DPH, B, PSW, ACC];
/// Where PSW lies in a dump of internal RAM followed by those.
const PSW_PLACE: usize = 256 + 4;

/// Half the bytes lie where carries and signs change.
fn byte(rng: &mut Rng) -> u8 {
    const EDGES: [u8; 12] = [0, 1, 9, 0x0A, 0x0F, 0x10, 0x7F, 0x80, 0x99, 0x9A, 0xFA, 0xFF];
    if rng.bool() { rng.u8(..) } else { EDGES[rng.usize(..EDGES.len())] }
}

fn direct(rng: &mut Rng) -> u8 {
    if rng.bool() { rng.u8(..0x80) } else { SFRS[rng.usize(..SFRS.len())] }
}

fn bit(rng: &mut Rng) -> u8 {
    // Not the parity bit, which hardware keeps and `s51` lets a program overwrite.
    [rng.u8(..0x80), rng.u8(..0x80), ACC + rng.u8(..8), B + rng.u8(..8), PSW + rng.u8(1..8)]
        [rng.usize(..5)]
}

fn instruction(opcode: u8, rng: &mut Rng) -> [u8; 3] {
    let first = match opcode {
        0x10 | 0x20 | 0x30 | 0x72 | 0x82 | 0x92 | 0xA0 | 0xA2 | 0xB0 | 0xB2 | 0xC2 | 0xD2 => {
            bit(rng)
        }
        0x42 | 0x43 | 0x52 | 0x53 | 0x62 | 0x63 | 0xC0 | 0xD0 => direct(rng),
        0x86..=0x8F | 0xA6..=0xAF => direct(rng),
        _ if opcode & 0x0F == 5 => direct(rng),
        _ => byte(rng),
    };
    [opcode, first, if opcode == 0x85 { direct(rng) } else { byte(rng) }]
}

fn set(script: &mut String, memory: &str, address: usize, bytes: &[u8]) {
    write!(script, "set memory {memory} {address}").unwrap();
    bytes.iter().for_each(|byte| write!(script, " {byte}").unwrap());
    script.push('\n');
}

/// Adds one case to the script, and returns the bytes that `s51` should dump and its final PC.
fn case(cpu: &mut Cpu, code: [u8; 3], rng: &mut Rng, script: &mut String) -> (Vec<u8>, u16) {
    // Internal RAM carries over from the last case, with new registers and a new stretch.
    for start in [0, rng.usize(0x20..=0xE0)] {
        cpu.state.ram[start..start + 0x20].fill_with(|| byte(rng));
        set(script, "iram", start, &cpu.state.ram[start..start + 0x20]);
    }
    for sfr in SFRS.into_iter().chain([P2]) {
        // `s51` stops at a stack that wraps.
        cpu.set_direct(sfr, if sfr == SP { rng.u8(2..0xFE) } else { byte(rng) });
    }
    // MOVC in `s51` reads 0 beyond FFFF where a 16-bit address wraps, so tables lie lower.
    if code[0] == 0x93 {
        cpu.state.dptr = cpu.state.dptr.min(0xFF00);
    }
    for sfr in SFRS.into_iter().chain([P2]) {
        set(script, "sfr", sfr.into(), &[cpu.direct(sfr)]);
    }
    // Half of the instructions straddle a 2 KiB page, which matters to AJMP and ACALL.
    let pc = if rng.bool() { rng.u16(..0xFF00) } else { 0x800 * rng.u16(1..32) - rng.u16(1..4) };
    let table = if code[0] == 0x83 { pc + 1 } else { cpu.state.dptr };
    let entry = usize::from(table.wrapping_add(cpu.state.a.into()));
    for (address, bytes) in [(entry, &[rng.u8(..)][..]), (pc.into(), &code)] {
        cpu.code[address..address + bytes.len()].copy_from_slice(bytes);
        set(script, "rom", address, bytes);
    }
    let pointer = cpu.state.ram[usize::from((cpu.state.psw & 0x18) | (code[0] & 1))];
    let paged = u16::from_be_bytes([cpu.direct(P2), pointer]);
    let xdata = usize::from(if code[0] & 2 == 0 { cpu.state.dptr } else { paged });
    let mut ram = Ram::default();
    ram.bytes[xdata] = rng.u8(..);
    set(script, "xram", xdata, &[ram.bytes[xdata]]);

    cpu.state.pc = pc;
    cpu.step(&mut ram);

    writeln!(script, "pc {pc}\nstep\ndump /h iram 0 255 32").unwrap();
    let mut expected = cpu.state.ram.to_vec();
    for sfr in SFRS {
        writeln!(script, "dump /h sfr {sfr} {sfr}").unwrap();
        expected.push(cpu.direct(sfr));
    }
    writeln!(script, "dump /h xram {xdata} {xdata}").unwrap();
    expected.push(ram.bytes[xdata]);
    (expected, cpu.state.pc)
}

/// The PC and the dumped bytes in what `s51` printed for one step.
fn outcome(printed: &str) -> (Vec<u8>, u16) {
    let pc = u16::from_str_radix(&printed[2..6], 16).unwrap();
    let mut bytes = Vec::new();
    let lines = printed.lines().skip_while(|line| !line.starts_with("dump"));
    let mut dump = lines.filter(|line| line.starts_with("0x"));
    for width in [32; 8].into_iter().chain([1; SFRS.len() + 1]) {
        let fields = dump.next().unwrap().split_whitespace().skip(1).take(width);
        bytes.extend(fields.map(|field| u8::from_str_radix(field, 16).expect(printed)));
    }
    (bytes, pc)
}

#[test]
#[ignore = "needs sdcc-ucsim"]
fn every_opcode_agrees_with_s51() {
    let mut rng = Rng::with_seed(8051);
    let mut cpu = Cpu::new(&[], 0);
    let mut script = String::new();
    for start in (0..256).step_by(32) {
        set(&mut script, "iram", start, &[0; 32]);
    }
    let mut cases = Vec::new();
    for opcode in (0..=255).filter(|opcode| *opcode != ILLEGAL) {
        let arithmetic = ARITHMETIC.contains(&opcode);
        for _ in 0..if arithmetic { CASES_PER_ARITHMETIC_OPCODE } else { CASES_PER_OPCODE } {
            let code = instruction(opcode, &mut rng);
            cases.push((code, case(&mut cpu, code, &mut rng, &mut script)));
        }
    }
    let mut commands = tempfile::NamedTempFile::new().unwrap();
    writeln!(commands, "{script}quit").unwrap();
    let output =
        Command::new("s51").args(["-t", "8052", "-b", "-C"]).arg(commands.path()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    let steps: Vec<_> = printed.split("Stop at 0x").skip(1).collect();
    assert_eq!(steps.len(), cases.len());

    let mut differences = Vec::new();
    for ((code, (ours, our_pc)), step) in cases.iter().zip(steps) {
        let (mut theirs, their_pc) = outcome(step);
        // Hardware keeps the parity bit whatever is stored in PSW; `s51` stores it.
        if code[if code[0] == 0x85 { 2 } else { 1 }] == PSW {
            theirs[PSW_PLACE] = (theirs[PSW_PLACE] & !1) | (ours[PSW_PLACE] & 1);
        }
        let place = ours.iter().zip(&theirs).position(|(ours, theirs)| ours != theirs);
        if place.is_some() || *our_pc != their_pc {
            let byte = place.map(|place| (place, ours[place], theirs[place]));
            differences.push(format!("{code:02X?}: PC {our_pc:X}/{their_pc:X}, byte {byte:X?}"));
        }
    }
    assert!(differences.is_empty(), "ours/theirs:\n{}", differences.join("\n"));
}
