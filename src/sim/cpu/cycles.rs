//! What each instruction costs, in clocks.

use crate::sim::tlp::Nanos;

/// MOVX takes 2 to 5 clocks on the chip, and nobody knows which where. Only the top of that range
/// reproduces the published speed of stream writes, which touch both buffers and registers, so
/// every region is charged that: no firmware can look fast here by leaning on a guess.
const X: u8 = 5;

/// Assumed: the hardware's call to a vector costs what LCALL does.
pub(super) const INTERRUPT_ENTRY: u64 = 4;

/// By opcode, as on the STC15's STC-Y5 core. A branch costs the same taken or not.
#[rustfmt::skip]
pub(super) static CLOCKS: [u8; 256] = [
//  0  1  2  3  4  5  6  7  8  9  A  B  C  D  E  F
    1, 3, 4, 1, 1, 3, 3, 3, 2, 2, 2, 2, 2, 2, 2, 2, // 0: INC
    5, 4, 4, 1, 1, 3, 3, 3, 2, 2, 2, 2, 2, 2, 2, 2, // 1: DEC
    5, 3, 4, 1, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, // 2: ADD
    5, 4, 4, 1, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, // 3: ADDC
    3, 3, 3, 3, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, // 4: ORL
    3, 4, 3, 3, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, // 5: ANL
    4, 3, 3, 3, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, // 6: XRL
    4, 4, 2, 5, 2, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, // 7: MOV x, #n
    3, 3, 2, 4, 6, 3, 3, 3, 2, 2, 2, 2, 2, 2, 2, 2, // 8: MOV direct, x
    3, 4, 3, 5, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, // 9: SUBB
    2, 3, 2, 1, 2, 1, 3, 3, 3, 3, 3, 3, 3, 3, 3, 3, // A: MOV x, direct
    2, 4, 3, 1, 4, 5, 5, 5, 4, 4, 4, 4, 4, 4, 4, 4, // B: CJNE
    3, 3, 3, 1, 1, 3, 3, 3, 2, 2, 2, 2, 2, 2, 2, 2, // C: XCH
    2, 4, 3, 1, 3, 5, 3, 3, 4, 4, 4, 4, 4, 4, 4, 4, // D: DJNZ
    X, 3, X, X, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, // E: MOV A, x
    X, 4, X, X, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, // F: MOV x, A
];

/// The CPU runs at 800/7 MHz, so a clock lasts 35/4 ns.
pub(crate) fn nanos(clocks: u64) -> Nanos {
    clocks.saturating_mul(35) / 4
}

/// The first clock that is not before `time`.
pub(crate) fn clock_at(time: Nanos) -> u64 {
    time.saturating_mul(4).div_ceil(35)
}
