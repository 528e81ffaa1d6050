//! The instruction set.
//!
//! Tests run unoptimised, hence the forced inlining and the casts in place of `from`.

use super::core::{B, Bus, Cpu, ILLEGAL, P2, SP};
use super::cycles::CLOCKS;
use super::fault::Fault;

const CARRY: u8 = 0x80;
const AUX_CARRY: u8 = 0x40;
const REGISTER_BANK: u8 = 0x18;
const OVERFLOW: u8 = 0x04;

impl Cpu {
    /// Runs the instruction at PC. Its access to XDATA falls on its last clock.
    pub(super) fn execute(&mut self, bus: &mut impl Bus) {
        let opcode = self.fetch();
        self.clock += CLOCKS[opcode as usize] as u64;
        // Columns 6 to F of the opcode map are one operation a row, on @R0, @R1 and R0 to R7.
        match opcode & 0x0F {
            8.. => self.execute_on_ram(opcode, (self.state.psw & REGISTER_BANK) | (opcode & 7)),
            6.. => self.execute_on_ram(opcode, self.pointer(opcode)),
            1 => {
                let low = self.fetch() as u16;
                let target = (self.state.pc & 0xF800) | ((opcode as u16 & 0xE0) << 3) | low;
                if opcode & 0x10 == 0 { self.state.pc = target } else { self.call(target) }
            }
            4 | 5 => self.execute_on_byte(opcode),
            _ => self.execute_irregular(opcode, bus),
        }
    }

    #[inline(always)]
    fn execute_on_ram(&mut self, opcode: u8, address: u8) {
        let (cell, a) = (address as usize, self.state.a);
        let value = self.state.ram[cell];
        match opcode >> 4 {
            0x0 => self.state.ram[cell] = value.wrapping_add(1),
            0x1 => self.state.ram[cell] = value.wrapping_sub(1),
            0x7 => self.state.ram[cell] = self.fetch(),
            0x8 => {
                let to = self.fetch();
                self.set_direct(to, value);
            }
            0xA => self.state.ram[cell] = self.fetch_direct().1,
            0xB => {
                let other = self.fetch();
                self.compare_and_branch(value, other);
            }
            0xC => (self.state.a, self.state.ram[cell]) = (value, a),
            0xD if opcode < 0xD8 => {
                self.state.a = (a & 0xF0) | (value & 0x0F);
                self.state.ram[cell] = (value & 0xF0) | (a & 0x0F);
            }
            0xD => {
                self.state.ram[cell] = value.wrapping_sub(1);
                self.branch(value != 1);
            }
            0xE => self.state.a = value,
            0xF => self.state.ram[cell] = a,
            _ => self.accumulate(opcode, value),
        }
    }

    /// Columns 4 and 5: operations on A, an immediate byte or a direct address.
    #[inline(always)]
    fn execute_on_byte(&mut self, opcode: u8) {
        let a = self.state.a;
        match opcode {
            0x04 => self.state.a = a.wrapping_add(1),
            0x14 => self.state.a = a.wrapping_sub(1),
            0x05 | 0x15 => {
                let (address, value) = self.fetch_direct();
                self.set_direct(address, value.wrapping_add(if opcode == 0x05 { 1 } else { 0xFF }));
            }
            0x74 => self.state.a = self.fetch(),
            0x75 => {
                let (address, value) = (self.fetch(), self.fetch());
                self.set_direct(address, value);
            }
            0x84 => self.divide(),
            0x85 => {
                let (value, to) = (self.fetch_direct().1, self.fetch());
                self.set_direct(to, value);
            }
            0xA4 => self.multiply(),
            ILLEGAL => self.halt_on_illegal_opcode(),
            0xB4 | 0xB5 => {
                let other = self.fetch_operand(opcode);
                self.compare_and_branch(a, other);
            }
            0xC4 => self.state.a = a.rotate_left(4),
            0xC5 => {
                let (address, value) = self.fetch_direct();
                self.set_direct(address, a);
                self.state.a = value;
            }
            0xD4 => self.decimal_adjust(),
            0xD5 => {
                let (address, value) = self.fetch_direct();
                self.set_direct(address, value.wrapping_sub(1));
                self.branch(value != 1);
            }
            0xE4 => self.state.a = 0,
            0xE5 => self.state.a = self.fetch_direct().1,
            0xF4 => self.state.a = !a,
            0xF5 => {
                let address = self.fetch();
                self.set_direct(address, a);
            }
            _ => {
                let value = self.fetch_operand(opcode);
                self.accumulate(opcode, value);
            }
        }
    }

    /// Columns 0, 2 and 3: jumps, bits, rotations, the stack, code and XDATA.
    #[inline(always)]
    fn execute_irregular(&mut self, opcode: u8, bus: &mut impl Bus) {
        let (a, carry) = (self.state.a, self.state.psw & CARRY != 0);
        match opcode {
            0x02 => self.state.pc = self.fetch_word(),
            0x12 => {
                let target = self.fetch_word();
                self.call(target);
            }
            0x22 | 0x32 => {
                self.state.pc = (self.pop() as u16) << 8 | self.pop() as u16;
                if opcode == 0x32 {
                    self.leave_interrupt();
                }
            }
            0x73 => self.state.pc = self.state.dptr.wrapping_add(a as u16),
            0x80 => self.branch(true),
            0x40 => self.branch(carry),
            0x50 => self.branch(!carry),
            0x60 => self.branch(a == 0),
            0x70 => self.branch(a != 0),
            0x10 | 0x20 | 0x30 => {
                let (bit, set) = self.fetch_bit();
                if opcode == 0x10 && set {
                    self.set_bit(bit, false);
                }
                self.branch(set != (opcode == 0x30));
            }

            0x72 | 0x82 | 0xA0 | 0xA2 | 0xB0 => {
                let set = self.fetch_bit().1;
                let result = match opcode {
                    0x72 => carry | set,
                    0x82 => carry & set,
                    0xA0 => carry | !set,
                    0xB0 => carry & !set,
                    _ => set,
                };
                self.set_flag(CARRY, result);
            }
            0x92 | 0xB2 | 0xC2 | 0xD2 => {
                let (bit, set) = self.fetch_bit();
                let result = match opcode {
                    0x92 => carry,
                    0xB2 => !set,
                    _ => opcode == 0xD2,
                };
                self.set_bit(bit, result);
            }
            0xB3 => self.state.psw ^= CARRY,
            0xC3 => self.state.psw &= !CARRY,
            0xD3 => self.state.psw |= CARRY,

            0x03 => self.state.a = a.rotate_right(1),
            0x23 => self.state.a = a.rotate_left(1),
            0x13 => {
                self.state.a = a >> 1 | (carry as u8) << 7;
                self.set_flag(CARRY, a & 0x01 != 0);
            }
            0x33 => {
                self.state.a = a << 1 | carry as u8;
                self.set_flag(CARRY, a & 0x80 != 0);
            }
            0x42 | 0x43 | 0x52 | 0x53 | 0x62 | 0x63 => {
                let (address, value) = self.fetch_direct();
                let other = if opcode & 1 == 0 { a } else { self.fetch() };
                self.set_direct(address, logic(opcode, value, other));
            }

            0xC0 => {
                // SP moves first, which shows when it is itself the operand.
                let address = self.fetch();
                let value = self.direct(address).wrapping_add((address == SP) as u8);
                self.push(value);
            }
            0xD0 => {
                let (address, value) = (self.fetch(), self.pop());
                self.set_direct(address, value);
            }

            0x90 => self.state.dptr = self.fetch_word(),
            0xA3 => self.state.dptr = self.state.dptr.wrapping_add(1),
            0x83 | 0x93 => {
                let base = if opcode == 0x83 { self.state.pc } else { self.state.dptr };
                self.state.a = self.code[self.code_index(base.wrapping_add(a as u16))];
            }
            0xE0 => self.load(bus, self.state.dptr),
            0xF0 => self.store(bus, self.state.dptr),
            0xE2 | 0xE3 | 0xF2 | 0xF3 => {
                let address =
                    (self.state.sfr[P2 as usize] as u16) << 8 | self.pointer(opcode) as u16;
                self.raise(Fault::PagedMovx);
                if opcode < 0xF0 { self.load(bus, address) } else { self.store(bus, address) }
            }
            _ => debug_assert_eq!(opcode, 0x00, "only NOP is left"),
        }
    }

    /// ADD, ADDC, SUBB, ORL, ANL or XRL into A, by the opcode's row.
    fn accumulate(&mut self, opcode: u8, value: u8) {
        let (a, b, carry) = (self.state.a as u16, value as u16, (self.state.psw >> 7) as u16);
        let result = match opcode >> 4 {
            0x2 => a + b,
            0x3 => a + b + carry,
            0x9 => a.wrapping_sub(b + carry),
            _ => return self.state.a = logic(opcode, self.state.a, value),
        };
        // Each bit of this is the carry or borrow into that bit of the result.
        let carries = a ^ b ^ result;
        self.set_flag(CARRY, carries & 0x100 != 0);
        self.set_flag(AUX_CARRY, carries & 0x10 != 0);
        self.set_flag(OVERFLOW, (carries ^ (carries >> 1)) & 0x80 != 0);
        self.state.a = result as u8;
    }

    fn multiply(&mut self) {
        let product = self.state.a as u16 * self.state.sfr[B as usize] as u16;
        [self.state.a, self.state.sfr[B as usize]] = product.to_le_bytes();
        self.set_flag(CARRY, false);
        self.set_flag(OVERFLOW, product > 0xFF);
    }

    fn divide(&mut self) {
        let (a, b) = (self.state.a, self.state.sfr[B as usize]);
        if let Some(quotient) = a.checked_div(b) {
            (self.state.a, self.state.sfr[B as usize]) = (quotient, a % b);
        }
        self.set_flag(CARRY, false);
        self.set_flag(OVERFLOW, b == 0);
    }

    fn decimal_adjust(&mut self) {
        let mut value = self.state.a as u16;
        if value & 0x0F > 9 || self.state.psw & AUX_CARRY != 0 {
            value += 0x06;
        }
        if value > 0x9F || self.state.psw & CARRY != 0 {
            value += 0x60;
            self.state.psw |= CARRY;
        }
        self.state.a = value as u8;
    }

    #[inline(always)]
    fn set_flag(&mut self, flag: u8, set: bool) {
        if set { self.state.psw |= flag } else { self.state.psw &= !flag }
    }

    /// R0 or R1, as the opcode's lowest bit says.
    #[inline(always)]
    fn pointer(&self, opcode: u8) -> u8 {
        self.state.ram[((self.state.psw & REGISTER_BANK) | (opcode & 1)) as usize]
    }

    #[inline(always)]
    fn fetch(&mut self) -> u8 {
        let pc = self.state.pc;
        self.state.pc = pc.wrapping_add(1);
        self.code[self.code_index(pc)]
    }

    #[inline(always)]
    fn fetch_word(&mut self) -> u16 {
        (self.fetch() as u16) << 8 | self.fetch() as u16
    }

    /// A direct address and what it holds.
    #[inline(always)]
    fn fetch_direct(&mut self) -> (u8, u8) {
        let address = self.fetch();
        (address, self.direct(address))
    }

    /// The immediate byte of column 4, or the direct one of column 5.
    #[inline(always)]
    fn fetch_operand(&mut self, opcode: u8) -> u8 {
        if opcode & 1 == 0 { self.fetch() } else { self.fetch_direct().1 }
    }

    /// A bit address and whether that bit is set.
    fn fetch_bit(&mut self) -> (u8, bool) {
        let bit = self.fetch();
        (bit, self.direct(byte_of(bit)) & (1 << (bit & 7)) != 0)
    }

    fn set_bit(&mut self, bit: u8, set: bool) {
        let (address, mask) = (byte_of(bit), 1 << (bit & 7));
        let value = self.direct(address);
        self.set_direct(address, if set { value | mask } else { value & !mask });
    }

    #[inline(always)]
    fn branch(&mut self, taken: bool) {
        let offset = self.fetch() as i8;
        if taken {
            self.state.pc = self.state.pc.wrapping_add(offset as u16);
        }
    }

    fn compare_and_branch(&mut self, left: u8, right: u8) {
        self.set_flag(CARRY, left < right);
        self.branch(left != right);
    }

    pub(super) fn call(&mut self, target: u16) {
        self.push(self.state.pc as u8);
        self.push((self.state.pc >> 8) as u8);
        self.state.pc = target;
    }

    fn push(&mut self, value: u8) {
        let top = self.state.sfr[SP as usize].wrapping_add(1);
        if top == 0 {
            self.raise(Fault::StackOverflow);
        }
        self.state.sfr[SP as usize] = top;
        self.state.ram[top as usize] = value;
    }

    fn pop(&mut self) -> u8 {
        let top = self.state.sfr[SP as usize];
        self.state.sfr[SP as usize] = top.wrapping_sub(1);
        self.state.ram[top as usize]
    }
}

/// ORL, ANL or XRL, by the opcode's row.
#[inline(always)]
fn logic(opcode: u8, left: u8, right: u8) -> u8 {
    match opcode >> 4 {
        0x4 => left | right,
        0x5 => left & right,
        _ => left ^ right,
    }
}

/// The direct address of the byte that holds a bit.
fn byte_of(bit: u8) -> u8 {
    if bit < 0x80 { 0x20 + (bit >> 3) } else { bit & 0xF8 }
}
