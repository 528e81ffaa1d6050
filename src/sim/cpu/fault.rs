//! What a program can do wrong inside the CPU.

use std::fmt;

/// Something that the program did whose effect on the chip is harmful or unknown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// Halts the CPU.
    IllegalOpcode,
    /// Halts the CPU.
    WildJump,
    StackOverflow,
    UnknownSfr(u8),
    PagedMovx,
    InterruptWhileBanked,
}

impl Fault {
    pub fn rule(self) -> &'static str {
        match self {
            Self::IllegalOpcode => "illegal-opcode",
            Self::WildJump => "wild-jump",
            Self::StackOverflow => "stack-overflow",
            Self::UnknownSfr(_) => "unknown-sfr",
            Self::PagedMovx => "paged-movx",
            Self::InterruptWhileBanked => "interrupt-while-banked",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IllegalOpcode => f.write_str("opcode A5 is not an instruction"),
            Self::WildJump => f.write_str("the program ran outside its image"),
            Self::StackOverflow => f.write_str("the stack wrapped round internal RAM"),
            Self::UnknownSfr(sfr) => write!(f, "this use of SFR {sfr:02X} is unknown on the chip"),
            Self::PagedMovx => f.write_str("the page that MOVX @Ri reaches on the chip is unknown"),
            Self::InterruptWhileBanked => {
                f.write_str("an interrupt can arrive while XBANK or CODE_WRITE redirects MOVX")
            }
        }
    }
}
